//! The user's writable copies of add-ons.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use similar::TextDiff;

use super::{BY_PATH, Catalog};
use crate::addon::Addon;

impl Catalog {
    pub(super) fn copy_path(&self, addon: &Addon) -> PathBuf {
        self.dir.join("edits").join(&addon.repository).join(&addon.name)
    }

    /// The folder of the user's copy of `addon`, which is made unless it exists.
    pub fn edit(&self, addon: &Addon) -> Result<PathBuf> {
        if let Some(own) = addon.folder.on_disk().filter(|_| addon.repository == BY_PATH) {
            return Ok(own.to_owned());
        }
        let copy = self.copy_path(addon);
        if !copy.is_dir() {
            let staging = self.staging(&copy)?;
            addon.folder.copy_to(staging.path())?;
            fs_err::rename(staging.path(), &copy)?;
        }
        Ok(copy)
    }

    /// Removes the user's copy of `addon`; false if there was none.
    pub fn reset(&self, addon: &Addon) -> Result<bool> {
        Ok(addon.edited_copy().map(fs_err::remove_dir_all).transpose()?.is_some())
    }

    /// An empty folder that can be renamed to `target` once it is complete.
    pub(super) fn staging(&self, target: &Path) -> Result<tempfile::TempDir> {
        fs_err::create_dir_all(target.parent().unwrap_or(&self.dir))?;
        tempfile::tempdir_in(&self.dir).with_context(|| format!("cannot write to {}", self.dir.display()))
    }
}

impl Addon {
    /// What the user's copy changes, as a unified diff.
    pub fn diff(&self) -> Result<String> {
        let Some(original) = &self.original else { return Ok(String::new()) };
        let (old, new) = (original.contents()?, self.folder.contents()?);
        let files: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let changed = files.into_iter().filter(|file| old.get(*file) != new.get(*file));
        let diff = |file: &PathBuf| {
            let name = format!("{}/{}", self.name, file.display());
            diff_file(&name, old.get(file).map(Vec::as_slice), new.get(file).map(Vec::as_slice))
        };
        Ok(changed.map(diff).collect())
    }
}

/// A side is `None` where the file does not exist.
fn diff_file(name: &str, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    let label = |side, exists| if exists { format!("{side}/{name}") } else { "/dev/null".to_owned() };
    let (old_name, new_name) = (label("a", old.is_some()), label("b", new.is_some()));
    match (str::from_utf8(old.unwrap_or_default()), str::from_utf8(new.unwrap_or_default())) {
        (Ok(old), Ok(new)) => {
            TextDiff::from_lines(old, new).unified_diff().header(&old_name, &new_name).to_string()
        }
        _ => format!("Binary files {old_name} and {new_name} differ\n"),
    }
}
