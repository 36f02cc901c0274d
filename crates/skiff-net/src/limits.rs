//! Bounds on what clients can make a process hold, so that it always has descriptors left for its own work.

use std::sync::{Arc, LazyLock};

use skiff_linux::process::raise_file_limit;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The most connections, flows and queries of one process, however high its limit on open files is.
const MOST_CLIENTS: u64 = 32 << 10;

/// Each client takes up to two descriptors, and a third of all stay free.
static CLIENTS: LazyLock<u32> = LazyLock::new(|| (raise_file_limit() / 3).min(MOST_CLIENTS) as u32);
static PROCESS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(*CLIENTS as usize)));

/// One listener's or one name server's part of the process's clients. A flood on it leaves room for the others.
pub struct Quota {
    free: Arc<Semaphore>,
    size: u32,
}

/// Counts one client until it is dropped.
pub struct Permit {
    _held: [OwnedSemaphorePermit; 2],
}

impl Quota {
    pub fn for_connections() -> Self {
        Self::of(*CLIENTS / 2)
    }

    /// For UDP, where one sender can pose as any number of clients at no cost.
    pub fn for_datagrams() -> Self {
        Self::of(*CLIENTS / 8)
    }

    fn of(size: u32) -> Self {
        Self { free: Arc::new(Semaphore::new(size as usize)), size }
    }

    pub fn take(&self) -> Option<Permit> {
        let own = Arc::clone(&self.free).try_acquire_owned().ok()?;
        Some(Permit { _held: [own, Arc::clone(&PROCESS).try_acquire_owned().ok()?] })
    }

    pub fn is_unused(&self) -> bool {
        self.free.available_permits() == self.size as usize
    }

    pub async fn until_unused(&self) {
        drop(self.free.acquire_many(self.size).await);
    }
}
