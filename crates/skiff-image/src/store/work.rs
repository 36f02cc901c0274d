//! The exclusive right to make one thing in the store, with a scratch folder to make it in.

use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use skiff_process::wait::{Look, Wait};
use skiff_process::{Reporter, step};
use tempfile::TempDir;

use super::Store;
use crate::tree::{self, children, name_of};

const PATIENCE: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_millis(100);

pub struct Work {
    // Declared first, so that it is removed while the lock is still held.
    scratch: TempDir,
    _lock: fs_err::File,
}

impl Work {
    /// Waits for whoever else is making `key`, which people know as `subject`.
    pub fn begin(store: &Store, key: &str, subject: &str, reporter: &dyn Reporter) -> Result<Self> {
        let try_begin = || Self::try_begin(store, key);
        if let Some(work) = try_begin()? {
            return Ok(work);
        }
        step(reporter, &format!("Waiting for another skiff to finish {subject}"), || {
            let pending = || Look::Pending(format!("another skiff to finish {subject}"));
            Wait::new(reporter, PATIENCE)
                .every(POLL)
                .poll(|| Ok(try_begin()?.map_or_else(pending, Look::Done)))
        })
    }

    /// The scratch folders whose holders were killed.
    pub fn abandoned(store: &Store) -> Result<Vec<PathBuf>> {
        let folder = store.folder("work")?;
        let is_free = |key: &str| try_lock(&folder, key).is_ok_and(|lock| lock.is_some());
        let mut found = children(&folder)?;
        found.retain(|path| name_of(path).split_once('+').is_some_and(|(key, _)| is_free(key)));
        Ok(found)
    }

    /// Takes the lock if it is free, and clears what a holder who was killed left behind.
    fn try_begin(store: &Store, key: &str) -> Result<Option<Self>> {
        let folder = store.folder("work")?;
        let Some(lock) = try_lock(&folder, key)? else { return Ok(None) };
        let prefix = format!("{key}+");
        for left in children(&folder)?.iter().filter(|path| name_of(path).starts_with(&prefix)) {
            // The dead holder's children may still be writing there; the next holder tries again.
            let _ = tree::remove(left);
        }
        let scratch = TempDir::with_prefix_in(prefix, std::path::absolute(folder)?)?;
        Ok(Some(Self { scratch, _lock: lock }))
    }

    pub fn path(&self) -> &Path {
        self.scratch.path()
    }

    /// Where to put the tree that [`Store::commit`] takes.
    pub fn rootfs(&self) -> Result<PathBuf> {
        let rootfs = self.path().join("image/rootfs");
        fs_err::create_dir_all(&rootfs)?;
        tree::set_mode(&rootfs, 0o755)?;
        Ok(rootfs)
    }

    /// Gets what was written onto the disk, so that a crash cannot leave a finished name on unfinished files.
    pub fn flush(&self) -> Result<()> {
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(fs_err::File::open(self.path())?)?;
        #[cfg(not(target_os = "linux"))]
        rustix::fs::sync();
        Ok(())
    }

    /// Flushes what was written before `work`, while that keeps the processors busy.
    pub fn flush_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        std::thread::scope(|scope| {
            let flush = scope.spawn(|| self.flush());
            let done = work();
            skiff_process::parallel::join(flush).and(done)
        })
    }
}

fn try_lock(folder: &Path, key: &str) -> Result<Option<fs_err::File>> {
    let lock = fs_err::File::create(folder.join(format!("{key}.lock")))?;
    match lock.file().try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => {
            Err(error).context(format!("cannot lock {}", lock.path().display()))
        }
    }
}
