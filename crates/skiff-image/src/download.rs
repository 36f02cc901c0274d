//! Downloads for callers that block, and their progress.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Context, Result};
use skiff_oci::Digest;
use skiff_oci::download::{Downloader, Expected};
use skiff_oci::http::{Route, block_on, parse_url};
use skiff_process::Reporter;

const TEXT_LIMIT: u64 = 1 << 20;
/// No program or release that skiff fetches comes near this.
pub(crate) const FILE_LIMIT: u64 = 4 << 30;
const REPORT_EVERY: u64 = 4 << 20;

/// Saves `url` as the file `to`. If this fails, what is in the file is not to be used.
pub fn download_file(url: &str, digest: Option<&Digest>, to: &Path, reporter: &dyn Reporter) -> Result<()> {
    let (url, expected) = (parse_url(url)?, Expected { digest, limit: FILE_LIMIT });
    let name = url.path_segments().and_then(Iterator::last).unwrap_or_default();
    let (file, progress) = (fs_err::File::create(to)?, progress(name, reporter));
    block_on(reporter, Downloader::new(&Route::Environment)?.fetch(&url, expected, file, &progress))
}

/// The text at `url`, of at most 1 MiB.
pub fn download_text(url: &str, reporter: &dyn Reporter) -> Result<String> {
    let (url, expected, mut bytes) =
        (parse_url(url)?, Expected { digest: None, limit: TEXT_LIMIT }, Vec::new());
    block_on(reporter, Downloader::new(&Route::Environment)?.fetch(&url, expected, &mut bytes, &|_| ()))?;
    String::from_utf8(bytes).context("the server sent no text")
}

/// Adds up the sizes that it is given, and reports the sum now and then.
pub(crate) fn progress<'a>(subject: &'a str, reporter: &'a dyn Reporter) -> impl Fn(u64) + 'a {
    let done = Cell::new(0);
    move |more| {
        let before = done.replace(done.get() + more);
        if before == 0 || before / REPORT_EVERY < done.get() / REPORT_EVERY {
            reporter.detail(&format!("downloading {subject}: {} MiB", done.get() >> 20));
        }
    }
}
