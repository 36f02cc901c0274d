//! The record of exactly which packages an image was made from.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skiff_oci::Digest;

/// Where an image keeps it.
pub const PATH: &str = "opt/skiff/packages.json";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub version: String,
    /// `conda-forge`, or `debian/` and a suite.
    pub source: String,
    /// That of the package's file.
    pub digest: Digest,
}

pub fn read(root: &Path) -> Result<Vec<Entry>> {
    serde_json::from_slice(&fs_err::read(root.join(PATH))?).context("the list of packages is damaged")
}

pub fn encode(entries: impl IntoIterator<Item = Entry>) -> Result<String> {
    let mut entries: Vec<_> = entries.into_iter().collect();
    entries.sort();
    Ok(serde_json::to_string_pretty(&entries)? + "\n")
}
