//! Nodes as sets of namespaces over an overlay of the node image, with no engine.
//!
//! Each of the provider's traits is implemented in the file of its name.

mod control;
mod files;
mod images;
mod machine;
mod networking;
mod nodes;
mod snapshots;
mod state;
mod supervisor;
mod task;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::fs::{CWD, RenameFlags};

pub(crate) use self::machine::NativeMachine;
use self::state::{ClusterDir, Node, NodeDir};
pub(crate) use self::task::remove as remove_tree;
use crate::ClusterRef;

/// Runs `skiff native ...`: the supervisor, and the tasks that need a process of their own.
pub fn main(args: Vec<OsString>) -> ExitCode {
    task::dispatch(&args).unwrap_or_else(|error| {
        eprintln!("{error:#}");
        ExitCode::FAILURE
    })
}

struct Native {
    cluster: ClusterRef,
    dir: ClusterDir,
}

impl Native {
    fn node(&self, name: &str) -> Result<(NodeDir, Node)> {
        let found = self.dir.nodes()?.into_iter().find(|(_, node)| node.plan.name == name);
        found.with_context(|| format!("cluster {:?} has no node {name:?}", self.cluster.name))
    }
}

/// Replaces the directory `target`, in one step, with the one that `build` makes at `staged`.
fn exchange(target: &Path, staged: &Path, build: impl FnOnce() -> Result<()>) -> Result<()> {
    task::remove(staged)?;
    build().inspect_err(|_| drop(task::remove(staged)))?;
    swap(target, staged)
}

/// Replaces the directory `target`, in one step, with `staged`.
fn swap(target: &Path, staged: &Path) -> Result<()> {
    let swapped = rustix::fs::renameat_with(CWD, staged, CWD, target, RenameFlags::EXCHANGE)
        .map_err(std::io::Error::from)
        .and_then(|()| crate::stored::sync_parent(target));
    // If what is left cannot be removed now, that is done before anything is staged there again.
    let _ = task::remove(staged);
    Ok(swapped?)
}
