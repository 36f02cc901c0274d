//! Waiting with a deadline, saying what for.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use skiff_process::{Reporter, Silent, deadline};

const PAUSE: Duration = Duration::from_millis(400);
/// What cleaning up may take beyond the command's deadline.
const CLEANUP: Duration = Duration::from_secs(15);

/// What is still awaited, worded to follow "waiting for"; `None` when nothing is.
pub(super) type Pending = Option<String>;

pub(super) struct Deadline<'a> {
    reporter: &'a dyn Reporter,
    start: Instant,
    timeout: Duration,
}

impl<'a> Deadline<'a> {
    pub(super) fn new(reporter: &'a dyn Reporter, timeout: Duration) -> Self {
        Self { reporter, start: Instant::now(), timeout }
    }

    /// For cleaning up, which goes on when the user has interrupted the work.
    pub(super) fn uninterrupted(timeout: Duration) -> Self {
        deadline::allow_cleanup(timeout.min(CLEANUP));
        Self::new(&Silent, timeout)
    }

    /// Calls `look` until nothing is pending. An error from it ends the wait.
    pub(super) fn until(&self, mut look: impl FnMut() -> Result<Pending>) -> Result<()> {
        let mut seen = look()?;
        while let Some(pending) = seen {
            ensure!(!self.reporter.interrupted(), "interrupted while waiting for {pending}");
            ensure!(
                self.start.elapsed() < self.timeout,
                "gave up after {} (--timeout allows more) waiting for {pending}",
                humantime::format_duration(self.timeout)
            );
            self.reporter.detail(&format!("waiting for {}", pending.lines().next().unwrap_or_default()));
            sleep(deadline::cap(PAUSE));
            seen = match look() {
                Ok(None) => None,
                looked => {
                    deadline::check().map_err(|bound| anyhow!("{bound} waiting for {pending}"))?;
                    looked?
                }
            };
        }
        Ok(())
    }
}

/// The first thing that `look` finds pending among `items`.
pub(super) fn first_pending<T>(
    items: impl IntoIterator<Item = T>,
    mut look: impl FnMut(T) -> Result<Pending>,
) -> Result<Pending> {
    items.into_iter().find_map(|item| look(item).transpose()).transpose()
}
