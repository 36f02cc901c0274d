//! The steps that make, start and remove nodes.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;
use skiff_process::Reporter;
use skiff_process::parallel::in_parallel;
use skiff_provider::{NewNode, NodeState};
use skiff_spec::layout;
use skiff_spec::node::{JOINING_TAINT, Status};
use skiff_spec::plan::{NodePlan, Role};

use super::Reconcile;
use super::node_files::NodeFiles;
use crate::etcd::Etcd;
use crate::machines::Tunnel;
use crate::objects::taints;
use crate::operation::Operation;
use crate::{Cluster, Grace, load, shutdown, sleep};

/// Thaws a paused cluster, and stops one whose nodes can only go on by starting afresh.
pub fn thaw_or_stop(cluster: &Cluster, reporter: &dyn Reporter) -> Result<()> {
    if cluster.record.phase == crate::Phase::Creating {
        return Ok(());
    }
    let running = cluster.thaw()?;
    if shutdown::is_unfinished(cluster) {
        return shutdown::stop_cluster(cluster, Grace::default(), reporter);
    }
    let cannot_go_on = |node: &&NodePlan| {
        let status = cluster.node_status(&node.name);
        status.is_ok_and(|status| status.failure.is_some() || status.stage == Status::STOPPING)
    };
    for node in running.into_iter().filter(cannot_go_on) {
        shutdown::stop_node(cluster, node, reporter)?;
    }
    Ok(())
}

/// Gives each node that an upgrade has reached the image that it is to have.
pub fn replace_images(run: &mut Reconcile<'_>) -> Result<()> {
    let (cluster, reporter) = (&*run.op.cluster, run.op.reporter);
    let Some(upgrade) = &cluster.record.upgrade else { return Ok(()) };
    let (plan, found) = (&cluster.record.plan, cluster.provider().list()?);
    for node in &plan.nodes {
        let Some(image) = upgrade.image_of(&node.name) else { continue };
        // A replacement that was killed may have left no node to list.
        let present = found.iter().find(|info| info.name == node.name);
        if present.is_some_and(|info| info.image == image.id && info.state == NodeState::Running) {
            continue;
        }
        shutdown::stop_node(cluster, node, reporter)?;
        reporter.detail(&format!("giving {} the image {}", node.name, image.name));
        cluster.provider().replace_image(plan, &node.name, image, reporter)?;
    }
    Ok(())
}

pub fn create_and_start(run: &mut Reconcile<'_>) -> Result<()> {
    let (cluster, reporter) = (&*run.op.cluster, run.op.reporter);
    let (plan, provider) = (&cluster.record.plan, cluster.provider());
    let files = NodeFiles::prepare(cluster, reporter)?;
    if !run.is_creating() {
        let stopped = cluster.nodes_in(NodeState::Stopped)?;
        in_parallel(stopped, |node| provider.write_files(&node.name, &files.for_restart(node)?))?;
    }
    in_parallel(&run.new_nodes, |(name, image)| {
        let node = plan.node(name).with_context(|| format!("the plan has no node {name}"))?;
        provider.create(plan, NewNode { plan: node, image, files: files.for_new(node)? }, reporter)
    })?;
    provider.start(plan, &plan.nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>(), reporter)?;
    run.has_started_nodes = true;
    Ok(())
}

/// Waits for `kubeadm init`, and reports what the node did differently because of the host.
pub fn await_first_boot(run: &mut Reconcile<'_>) -> Result<()> {
    if !run.is_creating() {
        return Ok(());
    }
    let status = run.op.for_boot(&run.op.cluster.first_control_plane()?.name)?;
    status.adapted.iter().for_each(|what| run.op.reporter.note(&format!("Adapted to {what}")));
    let record = &mut run.op.cluster.record;
    record.kubernetes_version = status.facts.map(|facts| facts.kubernetes_version);
    sleep::check(record.plan.sleep_after_seconds, record.kubernetes_version.as_deref())
}

pub fn remove_unplanned(run: &mut Reconcile<'_>) -> Result<()> {
    if run.new_nodes.is_empty() { remove_strays(&run.op) } else { Ok(()) }
}

/// Removes the nodes that the plan does not have, which an interrupted `create node` or `delete node` leaves.
pub fn remove_strays(op: &Operation<'_>) -> Result<()> {
    let found = op.cluster.provider().list()?;
    let mut strays = found.iter().filter(|node| op.cluster.record.plan.node(&node.name).is_none());
    strays.try_for_each(|stray| remove(op, &stray.name, stray.role))
}

/// Takes a node that the plan no longer has out of etcd, the API and the provider, from wherever it has got to.
/// The provider comes last, so that the next command finds a stray if this one is killed.
pub fn remove(op: &Operation<'_>, name: &str, role: Role) -> Result<()> {
    let helper = op.cluster.running_control_plane(Some(name))?;
    if role == Role::ControlPlane
        && let Some(etcd) = op.until(&format!("{helper} to answer"), || Etcd::in_node(op.cluster, &helper))?
    {
        etcd.remove(op, name)?;
    }
    delete_node_object(op, &helper, name)?;
    op.cluster.provider().remove(name)?;
    Tunnel::announce_nodes(op.cluster)?;
    // A kubelet that was just starting may have registered since.
    delete_node_object(op, &helper, name)
}

/// Asks the API server of `helper`, since the load balancer may still choose one that has left.
pub fn delete_node_object(op: &Operation<'_>, helper: &str, name: &str) -> Result<()> {
    let server = format!("--server=https://localhost:{}", layout::API_PORT);
    let kubectl = ["kubectl", &server, "--request-timeout=10s"];
    let delete = [&kubectl[..], &["delete", "node", name, "--ignore-not-found", "--timeout=10s"]].concat();
    op.until(&format!("the Node {name} to be deleted"), || op.cluster.run(helper, &delete))?;
    Ok(())
}

/// Gives a node that is added to a cluster the images that were loaded into the others.
pub fn copy_loaded_images(run: &mut Reconcile<'_>) -> Result<()> {
    let cluster = &*run.op.cluster;
    for node in run.new_nodes.keys().filter(|_| !run.is_creating()) {
        let source = cluster.running_control_plane(Some(node))?;
        load::copy_images(cluster, &source, node, &cluster.image_store(), run.op.reporter)?;
    }
    Ok(())
}

/// Lets pods and API requests reach the nodes that the stored plan has.
pub fn admit_new(run: &mut Reconcile<'_>) -> Result<()> {
    let (op, plan) = (&run.op, &run.op.cluster.record.plan);
    let nodes = op.client()?.all::<Node>();
    op.until("added nodes to take pods", || {
        for node in nodes.list()?.iter().filter(|node| plan.node(&node.name_any()).is_some()) {
            let others: Vec<_> = taints(node).iter().filter(|taint| taint.key != JOINING_TAINT).collect();
            if others.len() < taints(node).len() {
                let unchanged = json!({"resourceVersion": node.resource_version()});
                nodes.merge_patch(
                    &node.name_any(),
                    json!({"metadata": unchanged, "spec": {"taints": others}}),
                )?;
            }
        }
        Ok(())
    })?;
    let is_new = |node: &NodePlan| run.new_nodes.contains_key(&node.name);
    if plan.control_planes().any(is_new) && !plan.control_planes().all(is_new) {
        update_load_balancer(op)?;
    }
    Ok(())
}

/// Tells the load balancer which control planes the plan has.
pub fn update_load_balancer(op: &Operation<'_>) -> Result<()> {
    let balancer = op.cluster.api_node()?;
    let files = NodeFiles::prepare(op.cluster, op.reporter)?.for_restart(balancer)?;
    op.cluster.provider().write_files(&balancer.name, &files)?;
    op.for_api_server()
}
