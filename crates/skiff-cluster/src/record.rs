//! What is known about a cluster. It is written before the things that it names are made.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use skiff_provider::NodeImage;
use skiff_spec::plan::{Plan, PortMapping, ProviderKind};

#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    pub plan: Plan,
    pub provider: ProviderKind,
    pub phase: Phase,
    /// In RFC 3339.
    pub created: String,
    /// The first control plane's image, which nodes that are added later get too.
    pub image: NodeImage,
    /// The ids of all images that nodes have been made from.
    pub image_ids: BTreeSet<String>,
    /// The version of the first control plane, once it has started.
    pub kubernetes_version: Option<String>,
    /// What shows that the cluster's DNS works; absent where it is not expected to.
    pub dns: Option<DnsProbe>,
    /// The file that the cluster's context was merged into.
    pub kubeconfig: Option<PathBuf>,
    pub added_ports: Vec<AddedPort>,
    pub host_access: Option<Ipv4Addr>,
    /// Settings that nodes keep from the cluster's creation, whatever the environment of a later command.
    pub proxies: BTreeMap<String, String>,
    pub snapshotter: Option<String>,
    pub restoring: Option<Restoring>,
    /// An upgrade that has begun. The next command finishes it, or undoes it.
    pub upgrade: Option<Upgrade>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Creating,
    Created,
    /// Its creation failed, and it was kept on request.
    Retained,
    Deleting,
}

/// How far an unfinished restore has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restoring {
    /// The nodes are being replaced, and none has run since. The next command undoes this.
    Replacing,
    /// The restored nodes may have run. Only a record of format 1 says this.
    MayHaveRun,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DnsProbe {
    pub server: IpAddr,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddedPort {
    pub node: String,
    pub mapping: PortMapping,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Upgrade {
    /// In the order in which they are made.
    pub steps: Vec<NodeUpgrade>,
    /// How many of them are complete.
    pub done: usize,
    /// The next step has drained its node, and may have changed it.
    pub has_drained: bool,
    /// The image that each node had before.
    pub previous_images: BTreeMap<String, NodeImage>,
    /// The nodes that the user had cordoned, and that stay so.
    pub cordoned: Vec<String>,
    /// The image that the user named, if any.
    pub reference: Option<String>,
    /// Why it is being undone.
    pub failure: Option<String>,
}

/// One node's move to one image.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeUpgrade {
    pub node: String,
    pub version: String,
    pub image: NodeImage,
    /// This control plane is the first to get the image, and so runs `kubeadm upgrade apply`.
    pub applies: bool,
}

impl Upgrade {
    /// The step whose node is being changed.
    pub fn current(&self) -> Option<&NodeUpgrade> {
        self.steps.get(self.done).filter(|_| self.has_drained && self.failure.is_none())
    }

    /// The steps that have changed a node, or may have.
    pub fn begun(&self) -> impl Iterator<Item = &NodeUpgrade> {
        self.steps.iter().take(self.done + usize::from(self.has_drained))
    }

    /// The image that `node` is to have now, if the upgrade has reached it.
    pub fn image_of(&self, node: &str) -> Option<&NodeImage> {
        let latest = self.begun().filter(|step| step.node == node).last()?;
        if self.failure.is_some() { self.previous_images.get(node) } else { Some(&latest.image) }
    }
}

/// The time, in RFC 3339 as records and Kubernetes write it.
pub(crate) fn now() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}
