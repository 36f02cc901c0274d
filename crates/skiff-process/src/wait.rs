//! Looking again and again until something is so, with a deadline.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::deadline::{self, Bound};
use crate::{Interrupted, Reporter};

/// What one look found.
pub enum Look<T> {
    Done(T),
    /// What is still awaited, worded to follow "waiting for". The first line is shown as progress.
    Pending(String),
}

/// The time ran out.
#[derive(Debug, thiserror::Error)]
#[error("{}, waiting for {pending}", match .flag {
    Some(source) => Bound { limit: *.limit, source }.to_string(),
    None => format!("gave up after {}", humantime::format_duration(*.limit)),
})]
pub struct TimedOut {
    limit: Duration,
    flag: Option<&'static str>,
    /// What the last look found.
    pub pending: String,
}

/// One or more waits that share a time limit. Each also ends when the user interrupts, or the command's
/// [`deadline`] passes.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    reporter: &'a dyn Reporter,
    start: Instant,
    limit: Duration,
    flag: Option<&'static str>,
    shortest_pause: Duration,
}

const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl<'a> Wait<'a> {
    /// Starts the clock.
    pub fn new(reporter: &'a dyn Reporter, limit: Duration) -> Self {
        Self { reporter, start: Instant::now(), limit, flag: None, shortest_pause: Duration::from_millis(2) }
    }

    /// Names the flag that raises the limit, for the error.
    #[must_use]
    pub fn raised_by(self, flag: &'static str) -> Self {
        Self { flag: Some(flag), ..self }
    }

    /// Pauses at least this long between looks, for those that are costly.
    #[must_use]
    pub fn every(self, shortest_pause: Duration) -> Self {
        Self { shortest_pause, ..self }
    }

    #[must_use]
    pub fn restarted(self) -> Self {
        Self { start: Instant::now(), ..self }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Calls `look` until it is done. An error from it ends the wait.
    pub fn poll<T>(&self, mut look: impl FnMut() -> Result<Look<T>>) -> Result<T> {
        self.repeat(|| {
            Ok(match look()? {
                Look::Done(value) => Ok(value),
                Look::Pending(pending) => {
                    self.reporter.detail(&format!("waiting for {}", pending.lines().next().unwrap_or("")));
                    Err(pending)
                }
            })
        })
    }

    /// Repeats `attempt` until it succeeds. Its error says why `what` is not there yet.
    pub fn until<T>(&self, what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.until_unless(what, attempt, || Ok(()))
    }

    /// As [`Wait::until`], and runs `guard` after each failed attempt. An error from it ends the wait.
    pub fn until_unless<T>(
        &self,
        what: &str,
        mut attempt: impl FnMut() -> Result<T>,
        mut guard: impl FnMut() -> Result<()>,
    ) -> Result<T> {
        self.reporter.detail(&format!("waiting for {what}"));
        self.repeat(|| match attempt() {
            Ok(value) => Ok(Ok(value)),
            Err(error) => guard().map(|()| Err(format!("{what}: {error:#}"))),
        })
    }

    /// Waits until `is_done`, for conditions that have nothing more to say.
    pub fn until_true(&self, what: &str, mut is_done: impl FnMut() -> bool) -> Result<()> {
        self.poll(|| Ok(if is_done() { Look::Done(()) } else { Look::Pending(what.to_owned()) }))
    }

    fn repeat<T>(&self, mut look: impl FnMut() -> Result<Result<T, String>>) -> Result<T> {
        let begun = Instant::now();
        let mut earlier = None;
        loop {
            let looked = match look() {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(pending)) => Ok(pending),
                Err(error) => Err(error),
            };
            if self.reporter.interrupted() {
                return Err(Interrupted.into());
            }
            if let Err(Bound { limit, source }) = deadline::check() {
                // The deadline may have cut the last look short, so the one before it says more.
                let pending = earlier.map_or(looked, Ok)?;
                return Err(TimedOut { limit, flag: Some(source), pending }.into());
            }
            let pending = looked?;
            if self.start.elapsed() >= self.limit {
                return Err(TimedOut { limit: self.limit, flag: self.flag, pending }.into());
            }
            earlier = Some(pending);
            // The pause grows with the wait, to leave a slow machine its CPU time.
            let pause = (begun.elapsed() / 40).min(LONGEST_PAUSE).max(self.shortest_pause);
            std::thread::sleep(deadline::cap(pause));
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{anyhow, bail};

    use super::*;
    use crate::Silent;

    #[test]
    fn the_error_says_what_was_last_seen_and_which_flag_helps() {
        let wait = Wait::new(&Silent, Duration::ZERO).raised_by("--wait");
        let error = wait.until::<()>("the node", || bail!("it is NotReady")).unwrap_err();
        assert!(error.is::<TimedOut>());
        assert_eq!(
            error.to_string(),
            "gave up after 0s (--wait allows more), waiting for the node: it is NotReady"
        );
    }

    #[test]
    fn an_attempt_is_repeated_until_it_succeeds_or_the_guard_objects() {
        let wait = Wait::new(&Silent, Duration::from_secs(600));
        let mut answers = [Err(anyhow!("one")), Err(anyhow!("two")), Ok(3)].into_iter();
        assert_eq!(wait.until("three", || answers.next().unwrap()).unwrap(), 3);
        let guarded = wait.until_unless::<()>("nothing", || bail!("no"), || bail!("the node has died"));
        assert_eq!(guarded.unwrap_err().to_string(), "the node has died");
    }

    #[test]
    fn an_interrupt_ends_the_wait() {
        struct Impatient;
        impl Reporter for Impatient {
            fn interrupted(&self) -> bool {
                true
            }
        }
        let error =
            Wait::new(&Impatient, Duration::from_secs(600)).until_true("nothing", || false).unwrap_err();
        assert!(Interrupted::is_in(&error));
    }
}
