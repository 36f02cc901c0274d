//! Swapping restored containers for the present ones, and back. Each step can be interrupted and done again.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use skiff_process::parallel::in_parallel;

use super::Engine;
use super::container::Container;
use super::replace::NEXT;
use super::state::LatePort;
use crate::stored::Stored;

/// Ends the name of a container that a restore is still filling. No node's name has an underscore.
pub const STAGED: &str = "_restored";
/// Ends the name of a container that a restore has replaced, and can still go back to.
pub const REPLACED: &str = "_replaced";
pub const UNDO: &str = "undo.json";

/// What a restore can go back to. Nothing is copied: the containers stay.
#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    /// Their ids.
    pub containers: Vec<String>,
    pub ports: Vec<LatePort>,
}

impl Stored for Undo {
    const FORMAT: u64 = 1;
}

impl Undo {
    /// None for a snapshot.
    pub fn of(saved: &Path) -> Result<Option<Self>> {
        Self::load(&saved.join(UNDO))
    }
}

impl Engine {
    /// Makes the next restore set the present nodes aside.
    pub(super) fn keep_nodes(&self, saved: &Path) -> Result<()> {
        let present = self.containers()?;
        self.remove_replaced_among(&present)?;
        let containers = present.into_iter().filter(is_node).map(|node| node.id).collect();
        fs_err::create_dir_all(saved)?;
        Undo { containers, ports: self.state()?.ports }.store(&saved.join(UNDO))?;
        self.update_state(|state| state.keeps_replaced = true)
    }

    pub(super) fn go_back(&self, undo: Undo) -> Result<()> {
        self.settle()?;
        let (old, new): (Vec<_>, Vec<_>) =
            self.containers()?.into_iter().partition(|container| undo.containers.contains(&container.id));
        // After the engine's own `prune`, the restored nodes are the only whole cluster.
        if old.len() < undo.containers.len() {
            return Ok(());
        }
        self.client.remove(&new.iter().map(Container::name).collect::<Vec<_>>())?;
        self.rename(&marked(&old, REPLACED), REPLACED, "")?;
        self.update_state(|state| state.ports = undo.ports)
    }

    pub(super) fn remove_replaced(&self) -> Result<()> {
        self.remove_replaced_among(&self.containers()?)
    }

    fn remove_replaced_among(&self, containers: &[Container]) -> Result<()> {
        in_parallel(marked(containers, REPLACED), |node| self.client.remove(&[format!("{node}{REPLACED}")]))?;
        self.update_state(|state| state.keeps_replaced = false)
    }

    /// Ends a restore, also an interrupted one: swaps its nodes in if all were complete, and else discards them.
    /// Ends the move of a node to another image likewise.
    pub(super) fn settle(&self) -> Result<()> {
        self.settle_replacement()?;
        self.settle_restore(&self.containers()?).map(drop)
    }

    /// The nodes that remain after [`Engine::settle`].
    pub(super) fn settled_nodes(&self) -> Result<Vec<Container>> {
        self.settle_replacement()?;
        let containers = self.containers()?;
        let current = if self.settle_restore(&containers)? { self.containers()? } else { containers };
        Ok(current.into_iter().filter(is_node).collect())
    }

    /// Returns whether there was a restore to end, so that `containers` is out of date.
    fn settle_restore(&self, containers: &[Container]) -> Result<bool> {
        let (staged, state) = (marked(containers, STAGED), self.state()?);
        if staged.is_empty() && state.restored.is_none() {
            return Ok(false);
        }
        let Some(restored) = state.restored else {
            // An interrupted tar may still hold a volume.
            self.remove_tools()?;
            self.client.remove(&staged.iter().map(|node| format!("{node}{STAGED}")).collect::<Vec<_>>())?;
            return Ok(true);
        };
        let is_old = |name: &&str| staged.contains(name) || !restored.iter().any(|new| new == name);
        let nodes = containers.iter().filter(|container| is_node(container));
        let old: Vec<_> = nodes.map(Container::name).filter(is_old).collect();
        if state.keeps_replaced { self.rename(&old, "", REPLACED) } else { self.client.remove(&old) }?;
        self.rename(&staged, STAGED, "")?;
        self.update_state(|state| state.restored = None)?;
        Ok(true)
    }

    /// Changes the end of the names of the containers of `nodes`.
    fn rename(&self, nodes: &[&str], from: &str, to: &str) -> Result<()> {
        in_parallel(nodes, |node| {
            self.client.call(["rename", &format!("{node}{from}"), &format!("{node}{to}")]).run()
        })
    }
}

pub fn is_node(container: &Container) -> bool {
    ![STAGED, REPLACED, NEXT].iter().any(|mark| container.name().ends_with(mark))
}

/// The nodes that have a container whose name ends in `mark`.
fn marked<'a>(containers: &'a [Container], mark: &str) -> Vec<&'a str> {
    containers.iter().filter_map(|container| container.name().strip_suffix(mark)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_opens() {
        let undo: Undo =
            serde_json::from_str(r#"{"format": 1, "containers": ["0a1b"], "ports": []}"#).unwrap();
        assert_eq!(undo.containers, ["0a1b"]);
    }
}
