//! kubectl's lock convention: whoever creates `<file>.lock` may write `<file>`.
//!
//! skiff makes that name a symbolic link to a marker, which takes one atomic step, and only while it holds
//! `flock` on the file's directory. So a marker that the holder of the `flock` finds was left by a skiff that
//! was killed, and anything else under that name is another program's.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use skiff_process::Silent;
use skiff_process::wait::{Look, Wait};

pub const MARKER: &str = "held-by-skiff";
const PATIENCE: Duration = Duration::from_secs(if cfg!(test) { 2 } else { 10 });

pub struct Lock {
    names: Vec<PathBuf>,
    _directory: File,
}

impl Lock {
    /// Locks a file in `dir` under each of the `paths` that lead to it.
    pub fn acquire(dir: &Path, paths: [&Path; 2]) -> Result<Self> {
        let directory = fs_err::File::open(dir)?.into_file();
        Wait::new(&Silent, PATIENCE * 3).poll(|| match directory.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(Look::Pending(format!(
                "another process to unlock {}; try again when it is done",
                dir.display()
            ))),
            locked => Ok(Look::Done(locked?)),
        })?;
        let mut lock = Self { names: Vec::new(), _directory: directory };
        for path in paths {
            let name = path.with_added_extension("lock");
            let shown = name.display();
            Wait::new(&Silent, PATIENCE).poll(|| {
                if take(&name).with_context(|| format!("cannot create the lock {shown}"))? {
                    return Ok(Look::Done(()));
                }
                Ok(Look::Pending(format!(
                    "a lock: another program holds {shown}; remove that file if none is running"
                )))
            })?;
            lock.names.push(name);
        }
        Ok(lock)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Two paths may share one lock, which another program may take as soon as it is free.
        for name in self.names.iter().filter(|name| is_ours(name)) {
            let _ = fs_err::remove_file(name);
        }
    }
}

fn is_ours(name: &Path) -> bool {
    name.read_link().is_ok_and(|target| target == Path::new(MARKER))
}

fn take(name: &Path) -> io::Result<bool> {
    match std::os::unix::fs::symlink(MARKER, name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(is_ours(name)),
        other => other.map(|()| true),
    }
}
