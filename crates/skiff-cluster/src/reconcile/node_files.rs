//! The files that skiff puts in a node before it starts.

use std::collections::BTreeMap;

use anyhow::Result;
use skiff_process::Reporter;
use skiff_provider::NodeFile;
use skiff_spec::node::NodeSpec;
use skiff_spec::plan::{NodePlan, Role};
use skiff_spec::{layout, yaml};

use crate::pki::{Identity, Pki};
use crate::{Cluster, Phase, environment};

pub struct NodeFiles<'a> {
    cluster: &'a Cluster,
    pki: Pki,
    env: BTreeMap<String, String>,
    host_cas: String,
}

fn file(path: impl Into<String>, mode: u32, contents: impl Into<Vec<u8>>) -> NodeFile {
    NodeFile { path: path.into(), mode, contents: contents.into() }
}

impl<'a> NodeFiles<'a> {
    /// Also has the provider make what the nodes share, since their settings depend on it.
    pub fn prepare(cluster: &'a Cluster, reporter: &dyn Reporter) -> Result<Self> {
        let ranges = cluster.provider().prepare(&cluster.record.plan, reporter)?;
        let env = environment::for_nodes(cluster, &ranges, reporter)?;
        // The keys come last, since a new cluster's are still being made.
        Ok(Self { cluster, env, host_cas: environment::host_cas(), pki: cluster.pki()? })
    }

    /// All that a new node needs, but for the token that it joins with.
    pub fn for_new(&self, node: &NodePlan) -> Result<Vec<NodeFile>> {
        let pki = &self.pki;
        let in_pki =
            |name: &str, mode, contents: &str| file(format!("{}/{name}", layout::PKI_DIR), mode, contents);
        let mut files = self.settings(node)?;
        if node.role != Role::ControlPlane {
            return Ok(files);
        }
        for (name, ca) in
            [("ca", &pki.ca), ("front-proxy-ca", &pki.front_proxy_ca), ("etcd/ca", &pki.etcd_ca)]
        {
            files.extend([
                in_pki(&format!("{name}.crt"), 0o644, &ca.cert),
                in_pki(&format!("{name}.key"), 0o600, &ca.key),
            ]);
        }
        let serving = pki.server(layout::AGENT_SERVING_NAME)?;
        files.extend([
            in_pki("sa.key", 0o600, &pki.service_account_key),
            in_pki("sa.pub", 0o600, &pki.service_account_public_key),
            file(layout::AGENT_SERVING_CERT, 0o644, serving.cert),
            file(layout::AGENT_SERVING_KEY, 0o600, serving.key),
        ]);
        Ok(files)
    }

    /// What may have gone out of date while a node was stopped.
    pub fn for_restart(&self, node: &NodePlan) -> Result<Vec<NodeFile>> {
        let kubelet = self.pki.kubelet(&node.name)?;
        let mut files = self.settings(node)?;
        files.push(file(layout::KUBELET_IDENTITY, 0o600, kubelet.cert + &kubelet.key));
        Ok(files)
    }

    fn settings(&self, node: &NodePlan) -> Result<Vec<NodeFile>> {
        let spec = NodeSpec { env: self.env.clone(), ..node_spec(self.cluster, &node.name) };
        let agent = self.pki.service(&format!("skiff:agent:{}", node.name), Some(layout::AGENT_GROUP))?;
        let export =
            |(name, value): (&String, &String)| Ok(format!("export {name}={}\n", shlex::try_quote(value)?));
        Ok(vec![
            file(layout::ENVIRONMENT, 0o600, self.env.iter().map(export).collect::<Result<String>>()?),
            file(layout::NODE_SPEC, 0o600, serde_json::to_vec_pretty(&spec)?),
            file(layout::HOST_CAS, 0o644, self.host_cas.as_str()),
            self.kubeconfig(layout::AGENT_KUBECONFIG, &agent)?,
            self.kubeconfig(layout::CNI_KUBECONFIG, &self.pki.service(layout::CNI_USER, None)?)?,
        ])
    }

    fn kubeconfig(&self, path: &str, identity: &Identity) -> Result<NodeFile> {
        let credentials = self.pki.credentials(self.cluster.server(true)?, identity);
        Ok(file(path, 0o600, yaml::to_string(&credentials.to_kubeconfig("default", "default", "default"))?))
    }
}

pub(crate) fn node_spec(cluster: &Cluster, node: &str) -> NodeSpec {
    NodeSpec {
        format: NodeSpec::FORMAT,
        name: node.to_owned(),
        plan: cluster.record.plan.clone(),
        provider: cluster.record.provider,
        env: BTreeMap::new(),
        snapshotter: cluster.record.snapshotter.clone(),
        in_made_cluster: cluster.record.phase == Phase::Created,
        masquerading_bridge: cluster.provider().capabilities().masquerading_bridge,
        shared_network: cluster.provider().capabilities().shared_network,
    }
}
