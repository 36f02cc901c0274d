//! What the parts of one build share: a limit on downloads and on threads, and a line of progress.
//!
//! A build runs on one thread, which downloads and checks packages. Each package is unpacked on another thread as
//! soon as it has passed its check.

use std::num::NonZero;

use anyhow::Result;
use skiff_oci::download::{Downloader, Expected};
use skiff_oci::http::block_on;
use skiff_process::Reporter;
use tokio::sync::Semaphore;
use url::Url;

use crate::download::progress;

const DOWNLOADS_AT_ONCE: usize = 8;

pub struct Job<'a> {
    pub reporter: &'a dyn Reporter,
    pub progress: Box<dyn Fn(u64) + 'a>,
    downloads: Semaphore,
    threads: Semaphore,
}

impl<'a> Job<'a> {
    /// Blocks until `work` is done or the user interrupts.
    pub fn run<T>(reporter: &'a dyn Reporter, work: impl AsyncFnOnce(&Self) -> Result<T>) -> Result<T> {
        let job = Self {
            reporter,
            progress: Box::new(progress("packages", reporter)),
            downloads: Semaphore::new(DOWNLOADS_AT_ONCE),
            threads: Semaphore::new(std::thread::available_parallelism().map_or(2, NonZero::get)),
        };
        block_on(reporter, work(&job))
    }

    /// The contents of `url`. They stay in memory, so a failed build leaves no download behind.
    pub async fn download(
        &self,
        downloader: &Downloader,
        url: &Url,
        expected: Expected<'_>,
    ) -> Result<Vec<u8>> {
        let _turn = self.downloads.acquire().await?;
        let mut bytes = Vec::new();
        downloader.fetch(url, expected, &mut bytes, &self.progress).await?;
        Ok(bytes)
    }

    /// Runs `work` on another thread, once a processor is free.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.threads.acquire().await?;
        tokio::task::spawn_blocking(work).await?
    }
}

/// The address of `path` below `folder`.
pub fn url_below(folder: &Url, path: &str) -> Url {
    let mut url = folder.clone();
    url.set_path(&format!("{}/{path}", folder.path().trim_end_matches('/')));
    url
}
