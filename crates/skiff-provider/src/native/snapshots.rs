//! A snapshot is a copy of the directory of nodes, whose records name their images.

use std::path::{Path, PathBuf};

use anyhow::Result;
use skiff_image::{Store, host_architecture};
use skiff_spec::export;

use super::state::{Node, NodeDir};
use super::{Native, exchange, swap, task};
use crate::provider::request_file;
use crate::stored::{Stored, subdirectories};
use crate::{Drain, NodeBinary, Snapshots};

impl Snapshots for Native {
    fn save(&self, to: &Path) -> Result<()> {
        task::copy(&self.dir.nodes_dir(), to)
    }

    fn save_for_undo(&self, to: &Path) -> Result<()> {
        task::link(&self.dir.nodes_dir(), to)
    }

    fn make_independent(&self, saved: &Path) -> Result<()> {
        let staged = staged_beside(saved);
        exchange(saved, &staged, || task::copy(saved, &staged))
    }

    fn stage(&self, from: &Path) -> Result<()> {
        // Nodes that cannot be listed could not be stopped either, and so not be swapped back.
        subdirectories(from)?.into_iter().try_for_each(|dir| Node::load(&NodeDir(dir).record()).map(drop))?;
        let staged = staged_beside(&self.dir.nodes_dir());
        task::remove(&staged)?;
        task::copy(from, &staged)
    }

    fn unstage(&self) -> Result<()> {
        // What cannot be removed hinders only the next restore, which says why.
        let _ = task::remove(&staged_beside(&self.dir.nodes_dir()));
        Ok(())
    }

    fn swap_in(&self, _: &Path) -> Result<()> {
        let nodes = self.dir.nodes_dir();
        swap(&nodes, &staged_beside(&nodes))
    }

    fn export(&self, saved: &Path, node: &str, request: &export::Request, read: Drain<'_>) -> Result<()> {
        let (copy, cache) = (self.dir.exported_node(), &self.cluster.cache);
        task::remove(&copy.0)?;
        let mut export = || {
            task::copy_node(saved, node, &copy)?;
            NodeBinary::for_architecture(host_architecture(), cache)?.place_at(&copy.binary())?;
            task::write(&copy, &[request_file(request)?])?;
            task::export(&copy, Store::new(cache).registry_cache().ok().as_deref(), read)
        };
        let exported = export();
        exported.and(task::remove(&copy.0))
    }

    fn discard(&self, saved: &Path) -> Result<()> {
        task::remove(saved)
    }
}

fn staged_beside(nodes: &Path) -> PathBuf {
    nodes.with_extension("other")
}
