//! Removing nodes from a live cluster.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skiff_kube::object::{array, name, namespace, text};
use skiff_kube::{Client, url};
use skiff_process::{Reporter, deadline, step};
use skiff_provider::NodeState;
use skiff_spec::plan::{NodePlan, Role};

use crate::volumes::NodeVolume;
use crate::wait::{self, Waiter};
use crate::{Cluster, Grace};

const TIME_TO_UNCORDON: Duration = Duration::from_secs(5);

impl Cluster {
    /// Drains nodes, unless they are not running, and removes them. Nothing changes if one of them has volumes
    /// that are not to be deleted.
    pub fn remove_nodes(
        &mut self,
        names: &[String],
        delete_volumes: bool,
        reporter: &dyn Reporter,
    ) -> Result<()> {
        let _lock = self.lock(reporter)?;
        let mut nodes = Vec::new();
        for name in names {
            let node = self.record.plan.node(name).with_context(|| {
                format!("cluster {:?} has no node {name:?}; `skiff get nodes` lists them", self.name())
            })?;
            let is_last = node.role == Role::ControlPlane
                && self.record.plan.control_planes().all(|other| names.contains(&other.name));
            ensure!(
                node.role != Role::LoadBalancer && !is_last,
                "the cluster cannot run without {name}; to remove it all, run `skiff delete cluster`"
            );
            if !nodes.contains(node) {
                nodes.push(node.clone());
            }
        }
        self.running_control_plane(None)?;
        ensure!(!self.is_half_stopped(), "cluster {:?} is half stopped; run `skiff start`", self.name());
        let client = self.client()?;
        for node in &nodes {
            self.doomed_volumes(node, delete_volumes, &client)?;
        }
        nodes.iter().try_for_each(|node| self.remove_node(node, delete_volumes, &client, reporter))
    }

    /// The volumes on `node`; an error unless they may be deleted.
    fn doomed_volumes(&self, node: &NodePlan, may_delete: bool, client: &Client) -> Result<Vec<NodeVolume>> {
        let name = &node.name;
        let volumes = self
            .volumes_on(node, client)
            .with_context(|| format!("cannot tell which volumes are on {name}"))?;
        let listed: String = volumes.iter().map(|volume| format!("\n  {volume}")).collect();
        ensure!(
            may_delete || volumes.is_empty(),
            "{name} was not deleted, because it holds the data of:{listed}\nCopy out what you need; --delete-volumes deletes them with the node"
        );
        Ok(volumes)
    }

    fn remove_node(
        &mut self,
        node: &NodePlan,
        delete_volumes: bool,
        client: &Client,
        reporter: &dyn Reporter,
    ) -> Result<()> {
        let name = node.name.as_str();
        let helper = self.running_control_plane(Some(name))?;
        let runs = self.nodes_in(NodeState::Running)?.contains(&node);
        let bare = bare_pods(client, name)?;
        let empty = || {
            if runs {
                let drain = [
                    "kubectl",
                    "drain",
                    name,
                    "--ignore-daemonsets",
                    "--delete-emptydir-data",
                    "--force",
                    "--timeout=120s",
                ];
                step(reporter, &format!("Draining {name}"), || self.run(&helper, &drain))
                    .context("the node was left in the cluster")?;
            }
            // A volume may have been made since the first look.
            self.doomed_volumes(node, delete_volumes, client)
        };
        let volumes = empty().inspect_err(|_| {
            deadline::allow_cleanup(TIME_TO_UNCORDON);
            drop(self.run(&helper, &["kubectl", "uncordon", name]));
        })?;
        // The claims go first, so that no kill can leave one bound to data that is gone.
        volumes.iter().try_for_each(|volume| volume.delete(client))?;
        self.update(|record| {
            record.plan.nodes.retain(|other| other.name != name);
            record.added_ports.retain(|port| port.node != name);
        })?;
        self.follow_control_planes(node.role, reporter)?;
        step(reporter, &format!("Removing {name}"), || {
            // DaemonSets' pods are left after a drain. A control plane's may be needed until it has left etcd.
            if runs && node.role == Role::Worker {
                self.end_pods(&[node], Grace::default(), reporter)?;
            }
            self.evict(&mut Waiter::new(self, wait::limit(None)?, reporter), name, node.role)
        })?;
        Waiter::new(self, wait::limit(None)?, reporter).until("the node's pods and volumes to go", || {
            // The garbage collector would take a minute, and until then they hold their claims.
            for pod in pods_on(client, name)? {
                let path =
                    format!("/api/v1/namespaces/{}/pods/{}", namespace(&pod), skiff_kube::object::name(&pod));
                client.delete(&url::with_query(&path, &[("gracePeriodSeconds", "0")]))?;
            }
            for volume in &volumes {
                ensure!(volume.is_gone(client)?, "{volume} is still there");
            }
            Ok(())
        })?;
        volumes.iter().for_each(|volume| reporter.note(&format!("Deleted the data of {volume}")));
        bare.iter()
            .for_each(|pod| reporter.note(&format!("Deleted pod {pod}, which no controller makes again")));
        Ok(())
    }
}

fn pods_on(client: &Client, node: &str) -> Result<Vec<serde_json::Value>> {
    client.list(&url::with_query("/api/v1/pods", &[("fieldSelector", &format!("spec.nodeName={node}"))]))
}

fn bare_pods(client: &Client, node: &str) -> Result<Vec<String>> {
    let pods = pods_on(client, node)?;
    let bare = pods.iter().filter(|pod| {
        array(pod, "/metadata/ownerReferences").is_empty() && text(pod, "/status/phase") == "Running"
    });
    Ok(bare.map(|pod| format!("{}/{}", namespace(pod), name(pod))).collect())
}
