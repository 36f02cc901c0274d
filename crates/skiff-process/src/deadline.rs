//! The bound that `--wait`, `--timeout` or `SKIFF_TIMEOUT` puts on the whole command.
//!
//! There is one for the process. Whatever blocks shortens its own time limit with [`cap`], and whatever repeats
//! calls [`check`]. Where no bound was set, as in nodes, neither changes anything.

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

static DEADLINE: Mutex<Option<Deadline>> = Mutex::new(None);

#[derive(Clone, Copy)]
struct Deadline {
    end: Instant,
    bound: Bound,
}

/// What the user allowed. As an error, it says that this time is up.
#[derive(Debug, Clone, Copy)]
pub struct Bound {
    pub limit: Duration,
    /// The flag or variable that set it.
    pub source: &'static str,
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gave up after {} ({} allows more)", humantime::format_duration(self.limit), self.source)
    }
}

impl std::error::Error for Bound {}

fn current() -> Option<Deadline> {
    *DEADLINE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the clock. A limit too long for the clock to count is no limit.
pub fn set(bound: Bound) {
    let end = Instant::now().checked_add(bound.limit);
    *DEADLINE.lock().unwrap_or_else(PoisonError::into_inner) = end.map(|end| Deadline { end, bound });
}

pub fn bound() -> Option<Bound> {
    current().map(|deadline| deadline.bound)
}

/// When the time is up.
pub fn end() -> Option<Instant> {
    current().map(|deadline| deadline.end)
}

pub fn remaining() -> Option<Duration> {
    end().map(|end| end.saturating_duration_since(Instant::now()))
}

/// The shorter of `patience` and the time that is left. It is never zero, which sockets refuse.
pub fn cap(patience: Duration) -> Duration {
    remaining().map_or(patience, |left| left.max(Duration::from_millis(1)).min(patience))
}

/// Fails once the time is up.
pub fn check() -> Result<(), Bound> {
    match current() {
        Some(deadline) if Instant::now() >= deadline.end => Err(deadline.bound),
        _ => Ok(()),
    }
}

/// Leaves at least `time` from now, for saving logs or undoing work that has failed.
pub fn allow_cleanup(time: Duration) {
    let mut deadline = DEADLINE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((deadline, end)) = deadline.as_mut().zip(Instant::now().checked_add(time)) {
        deadline.end = deadline.end.max(end);
    }
}
