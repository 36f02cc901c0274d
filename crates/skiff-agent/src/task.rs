//! Tasks on the agent's one thread, and blocking work off it.

use anyhow::Result;
use tokio::task::{self, JoinHandle};

/// A task that runs until it is dropped.
pub struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        let work: futures::future::LocalBoxFuture<'_, ()> = Box::pin(work);
        Self(task::spawn_local(work))
    }

    /// Returns once the task has released what it holds, such as a port.
    pub async fn stop(mut self) {
        self.0.abort();
        // The error only says that the task was aborted.
        let _ = (&mut self.0).await;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs `work` on tokio's pool, whose threads end when they are idle.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    // Boxed, so that tokio's task is compiled once for each `T` and not for each closure.
    let work: Box<dyn FnOnce() -> Result<T> + Send> = Box::new(work);
    task::spawn_blocking(work).await?
}
