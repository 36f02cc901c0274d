//! What is stored about a cluster. It is written before the things that it names are made.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skiff_provider::NodeImage;
use skiff_provider::stored::Stored;
use skiff_spec::plan::{Plan, PortMapping, ProviderKind};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub plan: Plan,
    pub provider: ProviderKind,
    pub phase: Phase,
    /// In RFC 3339.
    pub created: String,
    /// The first control plane's image, which nodes that are added later get too.
    pub image: NodeImage,
    /// The ids of all images that nodes were made from.
    pub image_ids: Vec<String>,
    /// Known once the first node has started.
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
    /// Set while a restore replaces the nodes; the next command undoes it.
    pub restoring: Option<String>,
}

impl Stored for Record {
    const FORMAT: u64 = 1;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Creating,
    Created,
    /// Its creation failed, and it was kept on request.
    Retained,
    Deleting,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DnsProbe {
    pub server: IpAddr,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddedPort {
    pub node: String,
    pub mapping: PortMapping,
}

/// The time, in RFC 3339 as records and Kubernetes write it.
pub(crate) fn now() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}
