//! Lets new nodes, which have booted and wait for a bootstrap token, run `kubeadm join`.

use anyhow::{Context, Result};
use serde_json::json;
use skiff_kube::Client;
use skiff_process::parallel::in_parallel;
use skiff_provider::NodeFile;
use skiff_spec::plan::{NodePlan, Role};
use skiff_spec::{layout, yaml};

use crate::Cluster;
use crate::etcd::Etcd;
use crate::wait::Waiter;

/// The token is deleted as soon as the nodes have joined. This is for one that a killed command leaves.
const TOKEN_LIFETIME: &str = "--ttl=2h";

impl Cluster {
    /// Returns when `nodes` have joined. `helper` is a running control plane.
    pub(crate) fn join(
        &self,
        waiter: &mut Waiter,
        client: &Client,
        helper: &str,
        nodes: &[&NodePlan],
    ) -> Result<()> {
        let create = ["kubeadm", "token", "create", TOKEN_LIFETIME, "--description=For new nodes of skiff's"];
        let token = waiter.until("a bootstrap token", || self.run(helper, &create))?;
        let (id, _) = token.trim().split_once('.').context("kubeadm printed no token")?;
        let joined = self.join_with(waiter, token.trim(), nodes);
        let deleted = client.delete(&format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{id}"));
        // It also runs out by itself.
        deleted.unwrap_or_else(|error| waiter.reporter.debug(1, &format!("{error:#}")));
        joined
    }

    /// Workers join all at once. etcd takes one new member at a time.
    fn join_with(&self, waiter: &mut Waiter, token: &str, nodes: &[&NodePlan]) -> Result<()> {
        let mut kubeconfig = self.credentials(true)?.to_kubeconfig(self.name(), "joining", "joining");
        kubeconfig["users"][0]["user"] = json!({"token": token});
        let contents = yaml::to_string(&kubeconfig)?.into();
        let discovery = [NodeFile { path: layout::DISCOVERY_KUBECONFIG.into(), mode: 0o600, contents }];
        let invite = |node: &NodePlan| self.provider().write_files(&node.name, &discovery);

        let (control_planes, workers): (Vec<&NodePlan>, Vec<_>) =
            nodes.iter().partition(|node| node.role == Role::ControlPlane);
        in_parallel(&workers, |node| invite(node))?;
        for node in control_planes {
            invite(node)?;
            waiter.booted(&node.name)?;
            self.advertise_etcd_by_name(waiter, &node.name)?;
        }
        workers.iter().try_for_each(|node| waiter.booted(&node.name).map(drop))
    }

    pub(crate) fn advertise_etcd_by_name(&self, waiter: &mut Waiter, node: &str) -> Result<()> {
        waiter.until(&format!("the etcd of {node} to go by its name"), || {
            Etcd::in_node(self, node)?.map_or(Ok(()), |etcd| etcd.advertise_by_name())
        })
    }
}
