//! The seam between a cluster's life cycle and whatever runs its nodes.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;
use skiff_process::Reporter;
use skiff_spec::plan::{Naming, NodePlan, Plan, PortMapping, Role};

/// The cluster that a provider is opened for.
#[derive(Debug, Clone)]
pub struct Site {
    pub name: String,
    pub naming: Naming,
    /// The cluster's own directory; the provider may keep files in it.
    pub dir: PathBuf,
    /// skiff's cache directory, shared by all clusters.
    pub cache: PathBuf,
}

/// Which node image is wanted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ImageRequest {
    /// An image that the user named.
    pub reference: Option<String>,
    /// Else skiff's own, for this version or the default one.
    pub kubernetes_version: Option<String>,
}

/// A node image that the provider can start at once.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct NodeImage {
    /// For people.
    pub name: String,
    /// Names these exact contents, to the provider.
    pub id: String,
}

/// A file to place in a node, owned by root. Missing directories are made.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct NodeFile {
    pub path: String,
    pub mode: u32,
    pub contents: Vec<u8>,
}

pub struct NewNode<'a> {
    pub plan: &'a NodePlan,
    pub image: &'a NodeImage,
    pub files: Vec<NodeFile>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Running,
    Paused,
    Stopped,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct NodeInfo {
    pub name: String,
    pub role: Role,
    pub state: NodeState,
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<PortMapping>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Terminal {
    None,
    /// The caller's standard streams are a terminal, and the command should see one.
    Attached,
}

/// A command to run in a node, as root, with `KUBECONFIG` set on control planes.
#[derive(Debug, Clone)]
pub struct Exec<'a> {
    pub argv: &'a [&'a str],
    pub terminal: Terminal,
}

/// The error for nodes that a restore set aside, and that the user has removed from the engine since.
#[derive(Debug)]
pub struct NodesGone;

impl std::fmt::Display for NodesGone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the nodes that were set aside have been removed")
    }
}

/// Runs the nodes of one cluster. Each node's first process is `/skiff/skiff node init`.
///
/// Every method may be repeated after an interruption, and the caller holds the cluster's lock for those that
/// change it.
pub trait Provider: Send + Sync {
    /// Builds, pulls or finds the image, for the architecture that the nodes will run on.
    fn ensure_image(&self, request: &ImageRequest, reporter: &dyn Reporter) -> Result<NodeImage>;

    /// Makes what the nodes share, and returns the ranges that their addresses come from.
    fn prepare(&self, plan: &Plan, reporter: &dyn Reporter) -> Result<Vec<IpNet>>;

    /// Whether the machine masquerades by destination alone, and so also what a node sends to another node's pods.
    fn has_masquerading_bridge(&self) -> bool {
        false
    }

    /// Makes a stopped node. Called for several nodes at once.
    fn create(&self, plan: &Plan, node: NewNode<'_>, reporter: &dyn Reporter) -> Result<()>;

    /// Starts those of `nodes` that are not running, with this build of skiff as their init.
    fn start(&self, plan: &Plan, nodes: &[&str], reporter: &dyn Reporter) -> Result<()>;

    /// Makes the cluster independent of the cache for the images of its nodes. `image` is the one that new nodes get.
    fn keep_images(&self, image: &NodeImage, reporter: &dyn Reporter) -> Result<()>;

    /// The images in skiff's cache that nodes may be running on.
    fn cached_images(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Stops every node and frees the published ports. Nodes keep their files. One that is still ending its pods
    /// after `grace` is killed a few seconds later.
    fn stop(&self, grace: Duration) -> Result<()>;

    /// Freezes or thaws every node.
    fn set_paused(&self, paused: bool) -> Result<()>;

    /// Removes one node with its files.
    fn remove(&self, node: &str) -> Result<()>;

    /// Removes every node and all else that was made for the cluster, outside [`Site::dir`] at least.
    fn delete(&self) -> Result<()>;

    fn list(&self) -> Result<Vec<NodeInfo>>;

    /// A host command that runs `exec` in a running node, passing on the standard streams and the exit code.
    fn command(&self, node: &str, exec: &Exec<'_>) -> Result<Command>;

    /// Writes files into a node, running or not.
    fn write_files(&self, node: &str, files: &[NodeFile]) -> Result<()>;

    /// Writes a tar of `path` in a node, running or not. Entries start with the last component of `path`.
    fn copy_out(&self, node: &str, path: &str, to: &mut dyn Write) -> Result<()>;

    /// Whether the nodes share a disk, so that [`Provider::link`] can work.
    fn can_link(&self) -> bool {
        false
    }

    /// Gives the node `to` the file at `path`, under `/var`, of the node `from`. Neither may write to it again.
    fn link(&self, _from: &str, _to: &str, _path: &str) -> Result<()> {
        anyhow::bail!("these nodes share no disk")
    }

    /// What the node's first process has printed.
    fn console(&self, node: &str) -> Result<String>;

    /// All that the provider knows about a node, as a JSON list of one.
    fn describe(&self, node: &NodeInfo) -> Result<String> {
        Ok(serde_json::to_string_pretty(&[node])?)
    }

    /// Publishes one more port of a running node, now and after every start.
    fn publish(&self, node: &str, port: &PortMapping) -> Result<()>;

    /// Undoes [`Provider::publish`]. A native node can also give up a port of its plan.
    fn unpublish(&self, node: &str, port: &PortMapping) -> Result<()>;

    /// Lets nodes and pods reach the host's services at `address`, now and after every start; `None` ends it.
    fn set_host_access(&self, address: Option<Ipv4Addr>) -> Result<()>;

    /// Routes the host's traffic for `ranges` to the nodes' network, now and after every start, in place of the
    /// ranges of any earlier call. False where the host cannot be given such routes.
    fn set_routes(&self, _ranges: &[IpNet]) -> Result<bool> {
        Ok(false)
    }

    /// Lets nodes reach one TCP service on the host's loopback, such as a proxy, now and after every start.
    /// Returns the `host:port` that they dial. Called after [`Provider::prepare`].
    fn relay_to_host(&self, service: SocketAddr) -> Result<String>;

    /// Undoes every [`Provider::relay_to_host`] of a stopped cluster.
    fn end_relays(&self) -> Result<()>;

    /// Saves the files of all nodes, which are stopped, under the new directory `to`.
    fn save(&self, to: &Path) -> Result<()>;

    /// As [`Provider::save`], for nodes that a restore will replace before they run again: nothing need be copied.
    fn save_for_undo(&self, to: &Path) -> Result<()>;

    /// Turns what either kind of saving kept into a snapshot that shares nothing mutable with any node.
    fn make_independent(&self, saved: &Path) -> Result<()>;

    /// Replaces all nodes, which are stopped, with those saved under `from`. On failure they stay as they were.
    fn restore(&self, from: &Path) -> Result<()>;

    /// Removes what either kind of saving kept, finished or not.
    fn discard(&self, saved: &Path) -> Result<()>;
}
