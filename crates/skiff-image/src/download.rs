//! Downloads that are checked, reported and tried again.

use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skiff_process::Reporter;

use crate::digest::{Digest, Hashing};
use crate::http::Response;

const ATTEMPTS: u32 = 3;
const REPORT_EVERY: u64 = 4 << 20;

/// Saves what `request` answers as the file `to`, which has the digest `expected` if this succeeds.
pub fn download(
    subject: &str,
    request: impl Fn() -> Result<Response>,
    expected: &Digest,
    to: &Path,
    reporter: &dyn Reporter,
) -> Result<()> {
    let once = || {
        let body = request()?.into_body();
        let total = body.content_length().map(|total| format!(" of {}", total >> 20)).unwrap_or_default();
        let mut next_report = 0;
        copy_checked(body.into_reader(), fs_err::File::create(to)?, expected, |done| {
            if done >= next_report {
                next_report = done + REPORT_EVERY;
                reporter.detail(&format!("downloading {subject}: {}{total} MiB", done >> 20));
            }
            reporter.check_interrupt()?;
            Ok(())
        })
    };
    for attempt in 1..ATTEMPTS {
        let Err(error) = once() else { return Ok(()) };
        reporter.check_interrupt()?;
        reporter.debug(1, &format!("retrying {subject}: {error:#}"));
        std::thread::sleep(Duration::from_millis(300) * attempt);
    }
    once()
}

/// The contents were read to their end, and are not what their digest says.
#[derive(Debug)]
pub struct Mismatch {
    expected: Digest,
    actual: Digest,
}

impl std::fmt::Display for Mismatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "checksum mismatch: expected {}, found {}", self.expected, self.actual)
    }
}

impl std::error::Error for Mismatch {}

/// Copies `from` to `to`, and fails with a [`Mismatch`] unless it has the digest `expected`.
///
/// `progress` hears the bytes so far, and stops the copy by failing.
pub fn copy_checked(
    mut from: impl Read,
    to: impl Write,
    expected: &Digest,
    mut progress: impl FnMut(u64) -> Result<()>,
) -> Result<()> {
    let mut to = Hashing::new(to);
    let mut buffer = vec![0; 1 << 18];
    let mut done = 0;
    loop {
        let count = match from.read(&mut buffer) {
            Ok(0) => break,
            Err(error) if error.kind() == ErrorKind::Interrupted => 0,
            read => read.with_context(|| format!("the transfer broke after {done} bytes"))?,
        };
        to.write_all(&buffer[..count])?;
        done += count as u64;
        progress(done)?;
    }
    let (actual, _) = to.finish();
    ensure!(actual == *expected, Mismatch { expected: expected.clone(), actual });
    Ok(())
}
