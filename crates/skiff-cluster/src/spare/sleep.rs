//! Freezing a cluster for any length of time, and waking it without a node being taken for lost.
//!
//! Clocks run on while a cluster is frozen. On waking, the controller manager would find every heartbeat overdue
//! and taint the nodes, and a kubelet may find its own health checks overdue and report NotReady until its next
//! turn, ten seconds later. So the controller manager is held back until both have been put right.

use std::time::Duration;

use anyhow::{Result, ensure};
use skiff_kube::Client;
use skiff_kube::object::{has_condition, name, text};
use skiff_spec::parallel::in_parallel;
use skiff_spec::{Reporter, layout};

use crate::Cluster;
use crate::readiness::CONTROL_PLANE_PODS;
use crate::wait::{self, Waiter};

/// A kubelet that runs renews its lease every ten seconds.
const FRESH_LEASE: Duration = Duration::from_secs(15);

impl Cluster {
    /// Lets the control plane finish starting, and freezes the cluster.
    pub(super) fn fall_asleep(&self, reporter: &dyn Reporter) -> Result<()> {
        let client = self.client()?;
        Waiter::new(self, wait::limit(None)?, reporter).until("the control plane to settle", || {
            let pods = client.list(CONTROL_PLANE_PODS)?;
            pods.iter().try_for_each(|pod| {
                ensure!(has_condition(pod, "Ready"), "{} is not ready", name(pod));
                Ok(())
            })
        })?;
        self.tell_controllers("hold")?;
        self.provider().set_paused(true)
    }

    /// Returns once the cluster is usable.
    pub(super) fn wake(&self, limit: Duration, reporter: &dyn Reporter) -> Result<()> {
        self.provider().set_paused(false)?;
        let client = self.client()?.with_timeout(Duration::from_secs(10));
        let nodes: Vec<_> = self.record.plan.kubernetes_nodes().collect();
        let mut waiter = Waiter::new(self, limit, reporter);
        for node in &nodes {
            waiter
                .until(&format!("the kubelet of {} to wake", node.name), || is_awake(&client, &node.name))?;
        }
        for node in &nodes {
            waiter.renew_heartbeat(&client, &node.name)?;
        }
        self.tell_controllers("release")?;
        waiter.usable(&client, &nodes, self.record.dns.as_ref())
    }

    fn tell_controllers(&self, verb: &str) -> Result<()> {
        in_parallel(self.record.plan.control_planes(), |node| {
            self.run(&node.name, &[layout::BINARY, "node", "controllers", verb]).map(drop)
        })
    }
}

fn is_awake(client: &Client, node: &str) -> Result<()> {
    let lease =
        client.get(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}"))?;
    let renewed = text(&lease, "/spec/renewTime");
    let age = humantime::parse_rfc3339(renewed)?.elapsed().unwrap_or_default();
    ensure!(age < FRESH_LEASE, "its lease was last renewed at {renewed}");
    client.get_text(&format!("/api/v1/nodes/{node}/proxy/healthz")).map(drop)
}
