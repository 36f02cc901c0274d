//! Waiting for a lock on a file, but not for ever.

use std::fs::TryLockError;
use std::time::Duration;

use anyhow::{Context, Result};
use skiff_process::Silent;
use skiff_process::wait::{Look, Wait};

const LIMIT: Duration = Duration::from_secs(900);

/// Holds the lock until the file is closed.
pub fn take(file: &fs_err::File) -> Result<()> {
    let path = file.path().display();
    Wait::new(&Silent, LIMIT).poll(|| match file.file().try_lock() {
        Ok(()) => Ok(Look::Done(())),
        Err(TryLockError::WouldBlock) => {
            Ok(Look::Pending(format!("another skiff to release the lock on {path}")))
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {path}")),
    })
}
