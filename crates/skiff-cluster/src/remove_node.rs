//! Removing a node from a live cluster.

use anyhow::{Context, Result, ensure};
use skiff_provider::NodeState;
use skiff_spec::plan::Role;
use skiff_spec::{Reporter, step};

use crate::Cluster;
use crate::wait::{self, Waiter};

impl Cluster {
    /// Drains a node, unless it is not running, and removes it.
    pub fn remove_node(&mut self, name: &str, reporter: &dyn Reporter) -> Result<()> {
        let _lock = self.lock(reporter)?;
        let known = self.record.plan.node(name).cloned();
        let node = known.with_context(|| {
            format!("cluster {:?} has no node {name:?}; `skiff get nodes` lists them", self.name())
        })?;
        let is_needed = node.role == Role::LoadBalancer || self.record.plan.control_planes().eq([&node]);
        ensure!(
            !is_needed,
            "the cluster cannot run without {name}; to remove it all, run `skiff delete cluster`"
        );
        let helper = self.running_control_plane(Some(name))?;
        if self.nodes_in(NodeState::Running)?.contains(&&node) {
            let drain = [
                "kubectl",
                "drain",
                name,
                "--ignore-daemonsets",
                "--delete-emptydir-data",
                "--force",
                "--timeout=120s",
            ];
            let drained = step(reporter, &format!("Draining {name}"), || self.run(&helper, &drain));
            drained
                .inspect_err(|_| drop(self.run(&helper, &["kubectl", "uncordon", name])))
                .context("the node was left in the cluster")?;
        }
        step(reporter, &format!("Removing {name}"), || {
            self.update(|record| {
                record.plan.nodes.retain(|other| other.name != name);
                record.added_ports.retain(|port| port.node != name);
            })?;
            self.evict(&mut Waiter::new(self, wait::limit(None)?, reporter), name, node.role)
        })?;
        self.follow_control_planes(node.role, reporter)
    }
}
