//! Freezing a cluster for any length of time, and waking it without a node being taken for lost.
//!
//! Clocks run on while a cluster is frozen. On waking, a controller manager would find every heartbeat overdue and
//! taint the nodes, and a kubelet may find its own health checks overdue and report NotReady. So the controller
//! manager is ended before the freeze, and a new one starts when every kubelet reports that it is ready.

use std::time::Duration;

use anyhow::{Result, ensure};
use skiff_kube::Client;
use skiff_kube::object::{has_condition, name, text};
use skiff_process::Reporter;
use skiff_process::parallel::in_parallel;
use skiff_spec::layout;

use crate::Cluster;
use crate::readiness::{SYSTEM_PODS, is_ready};
use crate::wait::{self, Waiter};

/// A kubelet that runs renews its lease every ten seconds.
const FRESH_LEASE: Duration = Duration::from_secs(15);

impl Cluster {
    /// Lets the control plane finish starting, and freezes the cluster.
    pub(super) fn fall_asleep(&self, reporter: &dyn Reporter) -> Result<()> {
        let client = self.client()?;
        let mut waiter = Waiter::new(self, wait::limit(None)?, reporter);
        waiter.until("the system's pods to settle", || {
            let pods = client.list(SYSTEM_PODS)?;
            pods.iter().try_for_each(|pod| {
                let is_placed = !text(pod, "/spec/nodeName").is_empty();
                ensure!(!is_placed || has_condition(pod, "Ready"), "{} is not ready", name(pod));
                Ok(())
            })
        })?;
        self.tell_controllers("hold")?;
        waiter.until("the controller manager to end", || {
            let pods =
                client.list(&format!("{SYSTEM_PODS}?labelSelector=component%3Dkube-controller-manager"))?;
            ensure!(pods.is_empty(), "its pod is still there");
            Ok(())
        })?;
        self.provider().set_paused(true)
    }

    /// Returns once the cluster is usable.
    pub(super) fn wake(&self, limit: Duration, reporter: &dyn Reporter) -> Result<()> {
        self.provider().set_paused(false)?;
        let client = self.client()?.with_timeout(Duration::from_secs(10));
        let nodes: Vec<_> = self.record.plan.kubernetes_nodes().collect();
        let has_network = !self.record.plan.networking.disable_default_cni;
        let mut waiter = Waiter::new(self, limit, reporter);
        for node in &nodes {
            waiter.until(&format!("the kubelet of {} to wake", node.name), || {
                is_awake(&client, &node.name, has_network)
            })?;
        }
        self.tell_controllers("release")?;
        waiter.leaders(&client, &self.record.created)?;
        waiter.usable(&client, &nodes, self.record.dns.as_ref())
    }

    fn tell_controllers(&self, verb: &str) -> Result<()> {
        in_parallel(self.record.plan.control_planes(), |node| {
            self.run(&node.name, &[layout::BINARY, "node", "controllers", verb]).map(drop)
        })
    }
}

fn is_awake(client: &Client, node: &str, has_network: bool) -> Result<()> {
    let lease =
        client.get(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}"))?;
    let renewed = text(&lease, "/spec/renewTime");
    let age = humantime::parse_rfc3339(renewed)?.elapsed().unwrap_or_default();
    ensure!(age < FRESH_LEASE, "its lease was last renewed at {renewed}");
    client.get_text(&format!("/api/v1/nodes/{node}/proxy/healthz"))?;
    if has_network { is_ready(&client.get(&format!("/api/v1/nodes/{node}"))?) } else { Ok(()) }
}
