//! Trees of files, which may stand for another system's root.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};

const MAX_LINKS: usize = 40;

/// Where a path leads, relative to the root.
pub struct Resolved {
    pub path: PathBuf,
    /// The symbolic links on the way.
    pub links: Vec<PathBuf>,
}

/// Follows `path` as if `root` were `/`, so that no link or `..` leads outside. It need not exist.
pub fn resolve(root: &Path, path: &Path) -> Result<Resolved> {
    let mut resolved = Resolved { path: PathBuf::new(), links: Vec::new() };
    let mut pending: Vec<OsString> = steps(path).collect();
    while let Some(step) = pending.pop() {
        if step == ".." {
            resolved.path.pop();
            continue;
        }
        resolved.path.push(step);
        if let Ok(target) = std::fs::read_link(root.join(&resolved.path)) {
            ensure!(resolved.links.len() < MAX_LINKS, "the links in {} form a loop", path.display());
            resolved.links.push(resolved.path.clone());
            resolved.path.pop();
            if target.is_absolute() {
                resolved.path.clear();
            }
            pending.extend(steps(&target));
        }
    }
    Ok(resolved)
}

/// The names and `..` in `path`, last first.
fn steps(path: &Path) -> impl Iterator<Item = OsString> {
    let moves = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    moves.rev().map(|part| part.as_os_str().to_owned())
}

pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    Ok(fs_err::set_permissions(path, PermissionsExt::from_mode(mode))?)
}

/// Removes whatever is at `path`, if anything.
pub fn remove(path: &Path) -> Result<()> {
    match std::fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => Ok(fs_err::remove_dir_all(path)?),
        Ok(_) => Ok(fs_err::remove_file(path)?),
        Err(_) => Ok(()),
    }
}

/// The paths of what `folder` holds, in no order.
pub fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    fs_err::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// The last part of `path`, as text.
pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
