//! Waiting for a lock on a file, but not for ever.

use std::fs::TryLockError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skiff_process::deadline;

const LIMIT: Duration = Duration::from_secs(900);

/// Holds the lock until the file is closed.
pub fn take(file: &fs_err::File) -> Result<()> {
    let (start, path) = (Instant::now(), file.path().display());
    loop {
        match file.file().try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error).context(format!("cannot lock {path}")),
        }
        deadline::check().with_context(|| format!("another skiff holds the lock on {path}"))?;
        ensure!(start.elapsed() < LIMIT, "another skiff has held the lock on {path} for {LIMIT:?}; end it");
        std::thread::sleep(Duration::from_millis(10));
    }
}
