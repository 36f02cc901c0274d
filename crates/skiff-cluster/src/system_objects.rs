//! What skiff adds to the cluster that kubeadm made: its agents' rights, the default storage and the pod network.

use anyhow::Result;
use serde_json::{Value, json};
use skiff_kube::Client;
use skiff_kube::object::name;
use skiff_spec::node::Facts;
use skiff_spec::yaml;

use crate::Cluster;
use crate::wait::Waiter;

const FIELD_MANAGER: &str = "skiff";
const AGENT: &str = include_str!("../manifests/agent.yaml");
const KINDNET: &str = include_str!("../manifests/kindnet.yaml");
const NOT_FOR_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The kinds in [`AGENT`] that are the user's to change or delete once the cluster is made.
const USERS_KINDS: [&str; 2] = ["Namespace", "StorageClass"];

impl Cluster {
    /// For a new cluster, whose first control plane reported `facts`.
    pub(crate) fn install_system_objects(
        &self,
        waiter: &mut Waiter,
        client: &Client,
        facts: &Facts,
    ) -> Result<()> {
        let plan = &self.record.plan;
        // CoreDNS cannot start before the pod network is there, so it never reads the earlier Corefile.
        waiter
            .until("CoreDNS's configuration", || crate::dns::fit_corefile(client, &facts.images.coredns))?;
        let mut objects = yaml::parse_all(AGENT)?;
        if plan.networking.in_daemon_set && !plan.networking.disable_default_cni {
            let mut kindnet = yaml::parse(KINDNET)?;
            kindnet["spec"]["template"]["spec"]["containers"][0]["image"] =
                facts.images.pause.as_str().into();
            objects.push(kindnet);
        }
        apply(waiter, client, &objects)?;
        // As in kind, a lone node is where load balancers send their traffic.
        if let [lone] = plan.nodes.as_slice() {
            let patch = json!({"metadata": {"labels": {NOT_FOR_LOAD_BALANCERS: null}}});
            let path = format!("/api/v1/nodes/{}", lone.name);
            waiter.until("the node's labels", || client.merge_patch(&path, &patch))?;
        }
        Ok(())
    }

    /// For a cluster that an earlier skiff may have made: gives it what this one's nodes need.
    pub(crate) fn update_system_objects(&self, waiter: &mut Waiter, client: &Client) -> Result<()> {
        let mut objects = yaml::parse_all(AGENT)?;
        objects.retain(|object| !USERS_KINDS.iter().any(|kind| object["kind"] == *kind));
        apply(waiter, client, &objects)?;
        waiter.until("added nodes to take pods", || self.open_joined_nodes())?;
        waiter.until("kubeadm's objects to be complete", || self.migrate_objects(client))
    }
}

fn apply(waiter: &mut Waiter, client: &Client, objects: &[Value]) -> Result<()> {
    objects.iter().try_for_each(|object| {
        waiter.until(&format!("{} to be accepted", name(object)), || {
            client.apply(object, FIELD_MANAGER).map(drop)
        })
    })
}
