//! kind's cluster config, `kind.x-k8s.io/v1alpha4`, as the user wrote it.
//!
//! [`parse`] checks each field by itself. [`crate::plan::Plan::new`] fills in defaults and checks the fields
//! against each other.

mod fields;
mod reader;
mod tree;

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, bail, ensure};
use ipnet::IpNet;

use self::reader::Reader;
use crate::plan::{ContainerdPatches, IpFamily, KubeadmPatches, Mount, Protocol, ProxyMode, Role};
use crate::problems::Located;

pub const API_VERSION: &str = "kind.x-k8s.io/v1alpha4";
/// The largest config that [`parse`] reads. A caller need not fetch more than one byte beyond it.
pub const MAX_BYTES: usize = 1 << 20;

/// A parsed config. The default is one that sets nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {
    pub(crate) source_name: String,
    pub(crate) warnings: Vec<String>,
    pub(crate) name: Option<Located<String>>,
    pub(crate) nodes: Vec<Located<NodeConfig>>,
    pub(crate) networking: NetworkConfig,
    pub(crate) feature_gates: BTreeMap<String, bool>,
    pub(crate) runtime_config: BTreeMap<String, String>,
    pub(crate) kubeadm_patches: KubeadmPatches,
    pub(crate) containerd_patches: ContainerdPatches,
}

impl Config {
    /// Where the config asks for each fixed host port, as `file:line`.
    pub fn port_sources(&self) -> BTreeMap<u16, String> {
        let api = &self.networking.api_server_port;
        let mapped = self.nodes.iter().flat_map(|node| &node.value.ports);
        let ports = mapped.map(|port| (port.value.host_port, port.line)).chain([(api.value, api.line)]);
        ports.filter_map(|(port, line)| Some((port, format!("{}:{}", self.source_name, line?)))).collect()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NodeConfig {
    pub role: Role,
    pub image: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// With paths as written.
    pub mounts: Vec<Located<Mount>>,
    pub ports: Vec<Located<PortConfig>>,
    pub kubeadm_patches: KubeadmPatches,
}

impl NodeConfig {
    pub fn new(role: Role) -> Self {
        Self {
            role,
            image: None,
            labels: BTreeMap::new(),
            mounts: Vec::new(),
            ports: Vec::new(),
            kubeadm_patches: KubeadmPatches::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct PortConfig {
    pub listen_address: Option<IpAddr>,
    pub host_port: u16,
    pub container_port: u16,
    pub protocol: Protocol,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct NetworkConfig {
    pub ip_family: IpFamily,
    pub api_server_address: Option<IpAddr>,
    pub api_server_port: Located<u16>,
    pub pod_subnets: Option<Located<Vec<IpNet>>>,
    pub service_subnets: Option<Located<Vec<IpNet>>>,
    pub disable_default_cni: bool,
    pub kube_proxy_mode: ProxyMode,
    pub dns_search: Option<Vec<String>>,
}

/// Reads a config. Every problem is reported, each with `source_name` and its line.
pub fn parse(bytes: &[u8], source_name: &str) -> Result<Config> {
    ensure!(
        bytes.len() <= MAX_BYTES,
        "{source_name} is larger than 1 MiB, the limit for a cluster config; check that it is the right file"
    );
    // This follows a byte-order mark. What is not text becomes U+FFFD, which is refused anywhere but in a comment.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let documents = tree::documents(&text, source_name)?;
    let Some(first) = documents.first() else {
        bail!(
            "{source_name} is empty; a config needs at least `kind: Cluster` and `apiVersion: {API_VERSION}`"
        );
    };
    let mut reader = Reader::new(&text, source_name);
    let mut config = fields::cluster(&mut reader, first);
    reader.problems.finish()?;
    config.source_name = source_name.to_owned();
    if documents.len() > 1 {
        config.warnings.push(format!("{source_name} holds several YAML documents; only the first is read"));
    }
    Ok(config)
}
