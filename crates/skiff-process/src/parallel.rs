//! Doing the same thing to several nodes or files at once.

use anyhow::{Context, Result};

/// Does `work` for every item at once, waits for all, and returns the first error.
pub fn in_parallel<T: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    map_in_parallel(items, work).map(drop)
}

/// Like [`in_parallel`], and returns the results in the items' order.
pub fn map_in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let spawn = |item| {
            std::thread::Builder::new().spawn_scoped(scope, || work(item)).context("cannot start a thread")
        };
        let threads: Vec<_> = items.into_iter().map(spawn).collect();
        threads.into_iter().map(|thread| join(thread?)).collect()
    })
}

/// Waits for a thread, and passes its panic on.
pub fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
