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
    const MIGRATIONS: &[skiff_provider::stored::Migration] =
        &[|file| crate::record::name_plan(file, "/plan")];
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

/// Version 1 stored the name of the tool that made a cluster, and version 2 stores what that stood for.
pub(crate) fn name_plan(file: &mut serde_json::Value, pointer: &str) -> anyhow::Result<()> {
    use anyhow::Context;
    let plan = file.pointer_mut(pointer).context("it has no plan")?;
    let (owner, name) = plan["flavor"].as_str().zip(plan["name"].as_str()).context("it has no name")?;
    let (is_kind, is_microk8s) = (owner == "kind", owner == "microk8s");
    let context = if is_microk8s && name == owner { name.to_owned() } else { format!("{owner}-{name}") };
    let labels = if is_kind { "io.x-k8s.kind" } else { "skiff" };
    plan["naming"] = serde_json::json!({
        "owner": owner,
        "context": context,
        "kubeconfigCluster": if is_microk8s { format!("{context}-cluster") } else { context.clone() },
        "clusterLabel": format!("{labels}.cluster"),
        "roleLabel": format!("{labels}.role"),
        "network": if is_kind { "kind" } else { "skiff" },
        "networkVariablePrefix": if is_kind { "KIND_EXPERIMENTAL" } else { "SKIFF" },
    });
    let networking = plan["networking"].as_object_mut().context("it has no networking")?;
    networking.insert("inDaemonSet".into(), is_kind.into());
    Ok(())
}
