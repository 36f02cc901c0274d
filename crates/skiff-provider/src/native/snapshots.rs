//! A snapshot is a copy of the directory of nodes, whose records name their images.

use std::path::Path;

use anyhow::Result;

use super::{Native, exchange, task};
use crate::Snapshots;

impl Snapshots for Native {
    fn save(&self, to: &Path) -> Result<()> {
        task::copy(&self.dir.nodes_dir(), to)
    }

    fn save_for_undo(&self, to: &Path) -> Result<()> {
        task::link(&self.dir.nodes_dir(), to)
    }

    fn make_independent(&self, saved: &Path) -> Result<()> {
        replace_with_copy(saved, saved)
    }

    fn restore(&self, from: &Path) -> Result<()> {
        replace_with_copy(&self.dir.nodes_dir(), from)
    }

    fn discard(&self, saved: &Path) -> Result<()> {
        task::remove(saved)
    }
}

/// Replaces the directory of stopped nodes `target`, in one step, with a copy of `source`.
fn replace_with_copy(target: &Path, source: &Path) -> Result<()> {
    let staged = target.with_extension("other");
    exchange(target, &staged, || task::copy(source, &staged))
}
