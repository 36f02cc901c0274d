//! Saving the files of a stopped cluster's nodes, and putting them back.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use skiff_spec::export;

use crate::NodeFile;

/// Takes what a program prints.
pub type Drain<'a> = &'a mut dyn FnMut(&mut dyn Read) -> Result<()>;

pub(crate) fn request_file(request: &export::Request) -> Result<NodeFile> {
    Ok(NodeFile { path: export::REQUEST.into(), mode: 0o600, contents: serde_json::to_vec(request)? })
}

pub trait Snapshots {
    /// Saves the files of all nodes, which are stopped, under the new directory `to`.
    fn save(&self, to: &Path) -> Result<()>;

    /// As [`Snapshots::save`], for nodes that a restore will replace before they run again: nothing need be copied.
    fn save_for_undo(&self, to: &Path) -> Result<()>;

    /// Turns what either kind of saving kept into a snapshot that shares nothing mutable with any node.
    fn make_independent(&self, saved: &Path) -> Result<()>;

    /// Copies the nodes saved under `from` to beside the present ones, which may be stopping meanwhile. What was
    /// staged earlier must have been unstaged.
    fn stage(&self, from: &Path) -> Result<()>;

    /// Removes what has been staged, finished or not.
    fn unstage(&self) -> Result<()>;

    /// Replaces all nodes, which are stopped, with those that were staged from `from`, each on the image that it had
    /// then. On failure they stay as they were.
    fn swap_in(&self, from: &Path) -> Result<()>;

    /// Runs `skiff node export` in a throw-away copy of one node under `saved`, with no network and none of the
    /// user's mounts, and hands what it prints to `read`.
    fn export(&self, saved: &Path, node: &str, request: &export::Request, read: Drain<'_>) -> Result<()>;

    /// Removes what either kind of saving kept, finished or not.
    fn discard(&self, saved: &Path) -> Result<()>;
}

/// The error for nodes that a restore set aside, and that the user has removed from the engine since.
#[derive(Debug, thiserror::Error)]
#[error("the nodes that were set aside have been removed")]
pub struct NodesGone;
