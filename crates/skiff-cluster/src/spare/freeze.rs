//! Freezing a cluster for any length of time, and waking it without a node being taken for lost.
//!
//! Clocks run on while a cluster is frozen. On waking, a controller manager would find every heartbeat overdue and
//! taint the nodes, and a kubelet may find its own health checks overdue and report NotReady. So the controller
//! manager is ended before the freeze, and a new one starts when every kubelet reports that it is ready.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use skiff_kube::Conditions;
use skiff_kube::blocking::Client;
use skiff_process::parallel::in_parallel;
use skiff_spec::protocol::{HoldControllers, ReleaseControllers};

use crate::objects::{KUBE_SYSTEM, node_name, unready};
use crate::operation::Operation;
use crate::reconcile::readiness;

/// A kubelet that runs renews its lease every ten seconds.
const FRESH_LEASE: SignedDuration = SignedDuration::from_secs(15);

/// Lets the control plane finish starting, and freezes the cluster.
pub(super) fn freeze(op: &Operation<'_>) -> Result<()> {
    let (cluster, pods) = (&*op.cluster, op.client()?.namespaced::<Pod>(KUBE_SYSTEM));
    op.until("the system's pods to settle", || {
        pods.list()?.iter().try_for_each(|pod| {
            ensure!(node_name(pod).is_none() || pod.is("Ready"), "{} is not ready", unready(pod));
            Ok(())
        })
    })?;
    in_parallel(cluster.record.plan.control_planes(), |node| cluster.node(&node.name).call(HoldControllers))?;
    op.until("the controller manager to end", || {
        ensure!(pods.labelled("component=kube-controller-manager")?.is_empty(), "its pod is still there");
        Ok(())
    })?;
    cluster.provider().set_paused(true)
}

/// Returns once the cluster is usable.
pub(super) fn thaw(op: &Operation<'_>) -> Result<()> {
    let (cluster, client) = (&*op.cluster, op.client()?);
    let plan = &cluster.record.plan;
    cluster.provider().set_paused(false)?;
    let nodes: Vec<_> = plan.kubernetes_nodes().collect();
    for node in &nodes {
        op.until(&format!("the kubelet of {} to wake", node.name), || {
            is_awake(client, &node.name, !plan.networking.disable_default_cni)
        })?;
    }
    in_parallel(plan.control_planes(), |node| cluster.node(&node.name).call(ReleaseControllers))?;
    readiness::leaders(op, cluster.record.created.parse()?)?;
    readiness::pods_can_run(op, &nodes)
}

fn is_awake(client: &Client, node: &str, has_network: bool) -> Result<()> {
    let lease = client.namespaced::<Lease>("kube-node-lease").get(node)?;
    let renewed = lease.spec.and_then(|spec| spec.renew_time).context("its lease has never been renewed")?.0;
    ensure!(
        Timestamp::now().duration_since(renewed) < FRESH_LEASE,
        "its lease was last renewed at {renewed}"
    );
    client.get_text(&format!("/api/v1/nodes/{node}/proxy/healthz"))?;
    if has_network { readiness::is_ready(&client.all::<Node>().get(node)?) } else { Ok(()) }
}
