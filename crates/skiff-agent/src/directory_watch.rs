//! Triggers a controller when the files in a directory change.

use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::Notify;

use crate::task::Task;

/// Watches from [`Self::start`] until [`Self::stop`].
#[derive(Default)]
pub struct DirectoryWatch(Option<Task>);

impl DirectoryWatch {
    /// Does nothing if it has been started. Makes `directory` if it is missing.
    pub fn start(&mut self, directory: &Path, trigger: &Rc<Notify>) -> Result<()> {
        if self.0.is_some() {
            return Ok(());
        }
        fs_err::create_dir_all(directory)?;
        let failed =
            || format!("cannot watch {}; is fs.inotify.max_user_instances too low?", directory.display());
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).with_context(failed)?;
        let changes = WatchFlags::CLOSE_WRITE | WatchFlags::MOVE | WatchFlags::DELETE;
        inotify::add_watch(&events, directory, changes).with_context(failed)?;
        // The descriptor is polled and read like a pipe's, and `AsyncFd` would need `unsafe`.
        let (events, trigger) = (Receiver::from_owned_fd_unchecked(events)?, Rc::clone(trigger));
        self.0 = Some(Task::spawn(async move {
            while events.readable().await.is_ok() {
                match events.try_read(&mut [0; 4096]) {
                    Ok(_) => trigger.notify_one(),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Err(error) => return tracing::warn!("cannot watch a directory any longer: {error}"),
                }
            }
        }));
        Ok(())
    }

    pub fn stop(&mut self) {
        self.0 = None;
    }
}
