//! kubeadm's documents for a node: the generated ones, with the user's patches applied as kind applies them.

mod args;
mod base;
mod check;
mod local;
mod patch;
mod repair;
mod version;
mod watch_cache;

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub use self::check::check;
pub(crate) use self::patch::read_merge;
use self::version::Version;
use crate::node::{Facts, NodeSpec};
use crate::plan::{NodePlan, Plan, ProviderKind};
use crate::yaml;

/// What kubeadm's documents come to for one node.
#[derive(Debug, Clone, PartialEq)]
pub struct Rendered {
    /// All of this node's patched documents, for `/kind/kubeadm.conf`.
    pub kind_conf: String,
    /// The `--config` of the `kubeadm init` that runs the local phases on this node. It has no `skipPhases`.
    pub local: String,
    /// The ClusterConfiguration for the `kubeadm-config` ConfigMap.
    pub cluster: Value,
    /// The KubeletConfiguration that all nodes share, for the `kubelet-config` ConfigMap.
    pub kubelet: Value,
    /// The complete KubeProxyConfiguration; absent when the cluster is to have no kube-proxy.
    pub kube_proxy: Option<Value>,
    /// Phases of `kubeadm init` on the first control plane, and of `kubeadm join` on any other node.
    pub skip_phases: Vec<String>,
    /// The taints that this node's kubelet registers with.
    pub taints: Vec<Value>,
}

/// Renders the documents of the node `spec.name`.
pub fn render(spec: &NodeSpec, facts: &Facts) -> Result<Rendered> {
    let node = spec.plan.node(&spec.name).with_context(|| format!("the plan has no node {}", spec.name))?;
    let target = Target::new(&spec.plan, node, spec.provider, facts)?;
    let (own, _) = target.documents()?;
    let (shared, _) = Target { node: target.first_control_plane, ..target }.documents()?;
    let setup = target.setup(&own);
    let taints = local::taints(target, setup);
    let local = [
        local::init(target, setup, &taints)?,
        local::cluster(target, &shared.cluster, spec.joins_etcd),
        local::kubelet(target, &shared.kubelet, &taints),
    ];
    Ok(Rendered {
        kind_conf: stream(own.all())?,
        local: stream(local.iter())?,
        kube_proxy: shared.kube_proxy(facts),
        skip_phases: skip_phases(setup).map(str::to_owned).collect(),
        cluster: shared.cluster,
        kubelet: shared.kubelet,
        taints,
    })
}

/// The node that documents are made for.
#[derive(Clone, Copy)]
struct Target<'a> {
    plan: &'a Plan,
    node: &'a NodePlan,
    first_control_plane: &'a NodePlan,
    provider: ProviderKind,
    facts: &'a Facts,
    version: Version,
}

impl<'a> Target<'a> {
    fn new(plan: &'a Plan, node: &'a NodePlan, provider: ProviderKind, facts: &'a Facts) -> Result<Self> {
        let first_control_plane = plan.control_planes().next().context("the plan has no control plane")?;
        let version = facts.kubernetes_version.parse()?;
        Ok(Self { plan, node, first_control_plane, provider, facts, version })
    }

    fn is_first(self) -> bool {
        self.node.name == self.first_control_plane.name
    }

    fn has_one_control_plane(self) -> bool {
        self.plan.control_planes().count() == 1
    }

    /// The generated documents after the cluster's patches and then the node's, and what had to be
    /// undone of the patches.
    fn documents(self) -> Result<(Documents, Vec<String>)> {
        let mut documents = base::documents(self)?;
        patch::apply(&mut documents, &self.plan.kubeadm_patches, self.version)?;
        patch::apply(&mut documents, &self.node.kubeadm_patches, self.version)
            .with_context(|| format!("in the patches of node {}", self.node.name))?;
        let warnings = repair::apply(self, &mut documents);
        Ok((documents, warnings))
    }

    /// The one of InitConfiguration and JoinConfiguration that this node follows.
    fn setup(self, documents: &Documents) -> &Value {
        if self.is_first() { &documents.init } else { &documents.join }
    }
}

/// Each is a JSON object, before and after patching.
struct Documents {
    cluster: Value,
    init: Value,
    join: Value,
    kubelet: Value,
    proxy: Option<Value>,
}

impl Documents {
    fn all(&self) -> impl Iterator<Item = &Value> {
        [&self.cluster, &self.init, &self.join, &self.kubelet].into_iter().chain(&self.proxy)
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        [&mut self.cluster, &mut self.init, &mut self.join, &mut self.kubelet]
            .into_iter()
            .chain(&mut self.proxy)
    }

    /// kube-proxy's config with what kubeadm's add-on phase would add, unless that phase is turned off.
    fn kube_proxy(&self, facts: &Facts) -> Option<Value> {
        let skipped = skip_phases(&self.init).any(|phase| phase == "addon" || phase == "addon/kube-proxy");
        let mut proxy =
            self.proxy.clone().filter(|_| !skipped && self.cluster["proxy"]["disabled"] != true)?;
        let ipv6 = facts.addresses.first().is_some_and(|address| address.is_ipv6());
        let defaults = json!({
            "bindAddress": if ipv6 { "::" } else { "0.0.0.0" },
            "clientConnection": { "kubeconfig": "/var/lib/kube-proxy/kubeconfig.conf" },
            "clusterCIDR": self.cluster["networking"]["podSubnet"],
            // Install guides edit these two lines with sed.
            "ipvs": { "strictARP": false },
            "metricsBindAddress": "",
        });
        patch::fill(&mut proxy, defaults);
        Some(proxy)
    }
}

fn skip_phases(setup: &Value) -> impl Iterator<Item = &str> {
    setup["skipPhases"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn stream<'a>(documents: impl Iterator<Item = &'a Value>) -> Result<String> {
    Ok(documents.map(yaml::to_string).collect::<Result<Vec<_>>>()?.join("---\n"))
}
