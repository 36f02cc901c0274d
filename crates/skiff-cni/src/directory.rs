//! Lists directories that need not exist.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// The paths in `directory`, sorted. There are none if it is missing.
pub fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs_err::read_dir(directory) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        entries => entries?,
    };
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
