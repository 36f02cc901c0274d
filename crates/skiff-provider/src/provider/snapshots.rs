//! Saving the files of a stopped cluster's nodes, and putting them back.

use std::path::Path;

use anyhow::Result;

pub trait Snapshots {
    /// Saves the files of all nodes, which are stopped, under the new directory `to`.
    fn save(&self, to: &Path) -> Result<()>;

    /// As [`Snapshots::save`], for nodes that a restore will replace before they run again: nothing need be copied.
    fn save_for_undo(&self, to: &Path) -> Result<()>;

    /// Turns what either kind of saving kept into a snapshot that shares nothing mutable with any node.
    fn make_independent(&self, saved: &Path) -> Result<()>;

    /// Replaces all nodes, which are stopped, with those saved under `from`, each on the image that it had then.
    /// On failure they stay as they were.
    fn restore(&self, from: &Path) -> Result<()>;

    /// Removes what either kind of saving kept, finished or not.
    fn discard(&self, saved: &Path) -> Result<()>;
}

/// The error for nodes that a restore set aside, and that the user has removed from the engine since.
#[derive(Debug, thiserror::Error)]
#[error("the nodes that were set aside have been removed")]
pub struct NodesGone;
