//! Upgrading a cluster, node by node: drain it, replace its image, and run `kubeadm upgrade` in it.
//!
//! The record holds the steps and how far they have come, so any command can go on from there. If a step fails, the
//! nodes go back to their earlier images and to the [`backup`] that was taken first.

mod backup;
mod kubeadm;
mod plan;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::core::Selector;
use skiff_process::wait::Wait;
use skiff_process::{Reporter, deadline, step};
use skiff_provider::NodeImage;
use skiff_spec::plan::Role;
use skiff_spec::protocol::KeepKubelet;

pub(crate) use self::backup::restore_objects;
pub(crate) use self::kubeadm::{run_kubeadm, start_new_kubelet};
pub use self::plan::{Options, Step, plan};
use crate::objects::{full_name, is_cordoned, node_name, phase};
use crate::operation::{self, Operation};
use crate::reconcile::readiness::repelling_taint;
use crate::reconcile::{self, Reconcile};
use crate::record::{NodeUpgrade, Upgrade};
use crate::{Cluster, DEFAULT_TIMEOUT, State, drain, machines, power, snapshot};

/// How long a drained node's pods may take to be Ready elsewhere, or on it again, before the next node is drained.
const REPLACEMENT_LIMIT: Duration = Duration::from_secs(120);

/// The error of an upgrade that failed, and left the cluster as it was before.
#[derive(Debug, thiserror::Error)]
#[error("the upgrade failed, and the cluster is back as it was")]
pub struct Undone;

/// Returns the steps that it took, with the cluster running.
pub fn upgrade(cluster: &mut Cluster, options: &Options, reporter: &dyn Reporter) -> Result<Vec<Step>> {
    let _lock = cluster.lock(reporter)?;
    machines::ensure_alone(cluster, "upgrade", reporter)?;
    power::prepare(cluster, reporter)?;
    finish(cluster, reporter)?;
    let steps = plan(cluster, options, reporter)?;
    let mut images: BTreeMap<&str, NodeImage> = BTreeMap::new();
    for Step { to, .. } in &steps {
        if !images.contains_key(to.as_str()) {
            let is_last = steps.last().is_some_and(|last| last.to == *to);
            let reference = options.image.as_ref().filter(|_| is_last);
            let ensure = || plan::image(cluster, reference, to, reporter);
            images.insert(to, step(reporter, &format!("Ensuring the node image for {to}"), ensure)?);
        }
    }
    if cluster.state()? != State::Running {
        reconcile::run(cluster, reporter)?;
    }
    if steps.is_empty() {
        return Ok(steps);
    }
    let nodes = cluster.kube()?.all::<Node>().list()?;
    check_budgets(cluster, &nodes, &steps)?;
    step(reporter, "Saving a snapshot of etcd and of the nodes' settings", || {
        backup::save(cluster, reporter)
    })?;
    let upgrade = Upgrade {
        steps: Vec::from_iter(steps.iter().map(|step| NodeUpgrade {
            node: step.node.clone(),
            version: step.to.clone(),
            image: images[step.to.as_str()].clone(),
            applies: step.applies,
        })),
        done: 0,
        has_drained: false,
        previous_images: present_images(cluster)?,
        cordoned: nodes.iter().filter(|node| is_cordoned(node)).map(ResourceExt::name_any).collect(),
        reference: options.image.clone(),
        failure: None,
    };
    cluster.update(|record| {
        record.image_ids.extend(images.values().map(|image| image.id.clone()));
        record.upgrade = Some(upgrade);
    })?;
    go_on(cluster, reporter)?;
    reconcile::run(cluster, reporter)?;
    Ok(steps)
}

/// Finishes an upgrade that an earlier command began, or undoes it. The caller holds the lock.
pub(crate) fn finish(cluster: &mut Cluster, reporter: &dyn Reporter) -> Result<()> {
    if cluster.record.upgrade.is_none() {
        return Ok(());
    }
    reporter.note("Going on with an upgrade that did not finish");
    match go_on(cluster, reporter) {
        Err(error) if error.is::<Undone>() => reporter.warn(&format!("{error:#}")),
        other => other?,
    }
    Ok(())
}

fn go_on(cluster: &mut Cluster, reporter: &dyn Reporter) -> Result<()> {
    let error = match cluster.record.upgrade.as_ref().and_then(|upgrade| upgrade.failure.clone()) {
        Some(failure) => anyhow!(failure),
        None => match take_steps(cluster, reporter) {
            Ok(()) => return end(cluster, reporter),
            Err(error) if reporter.interrupted() => {
                return Err(error.context("`skiff start` finishes the upgrade"));
            }
            Err(error) => error,
        },
    };
    edit(cluster, |upgrade| upgrade.failure = Some(format!("{error:#}")))?;
    reporter.note("The upgrade has failed; going back");
    match go_back(cluster, reporter).and_then(|()| end(cluster, reporter)) {
        Ok(()) => Err(error.context(Undone)),
        Err(failure) => Err(failure.context(format!(
            "the upgrade failed ({error:#}), and so did going back; `skiff start` tries that again"
        ))),
    }
}

fn take_steps(cluster: &mut Cluster, reporter: &dyn Reporter) -> Result<()> {
    while let Some(upgrade) = &cluster.record.upgrade
        && let Some(next) = upgrade.steps.get(upgrade.done).cloned()
    {
        let (number, total) = (upgrade.done + 1, upgrade.steps.len());
        reporter.note(&format!("Upgrading {} to {} ({number} of {total})", next.node, next.version));
        let mut evicted = Vec::new();
        if !upgrade.has_drained {
            if cluster.state()? != State::Running {
                reconcile::run(cluster, reporter)?;
            }
            if cluster.planned_node(&next.node)?.role != Role::LoadBalancer {
                evicted = step(reporter, &format!("Draining {}", next.node), || {
                    drain(cluster, &next.node, reporter)
                })?;
                // A kubelet may not be newer than the API server, nor than the settings that kubeadm wrote for it.
                cluster.node(&next.node).call(KeepKubelet)?;
            }
            edit(cluster, |upgrade| upgrade.has_drained = true)?;
        }
        reconcile::run(cluster, reporter)?;
        if !evicted.is_empty() {
            step(reporter, "Waiting for the evicted pods' replacements", || {
                drain::await_replacements(&cluster.kube()?, &evicted, REPLACEMENT_LIMIT, reporter)
            })?;
        }
        edit(cluster, |upgrade| (upgrade.done, upgrade.has_drained) = (upgrade.done + 1, false))?;
    }
    Ok(())
}

/// Whether the drain of `node` evicts `pod`. It stays, and restarts with its node, if no controller would make it
/// again or if every other node repels it.
fn moves(pod: &Pod, node: &str, nodes: &[Node]) -> bool {
    let mut others = nodes.iter().filter(|other| other.name_any() != node && !is_cordoned(other));
    drain::controller(pod).is_some()
        && !["Succeeded", "Failed"].contains(&phase(pod))
        && pod.spec.as_ref().is_some_and(|spec| others.any(|other| repelling_taint(other, spec).is_none()))
}

/// Refuses a budget that allows no disruption although all its pods are healthy, since no drain would get past it.
fn check_budgets(cluster: &Cluster, nodes: &[Node], steps: &[Step]) -> Result<()> {
    let client = cluster.kube()?;
    for budget in client.all::<PodDisruptionBudget>().list()? {
        let selector = budget.spec.as_ref().and_then(|spec| spec.selector.clone());
        let Some((selector, status)) = selector.zip(budget.status.as_ref()) else { continue };
        if status.disruptions_allowed > Some(0) || status.current_healthy < status.expected_pods {
            continue;
        }
        let pods = client.namespaced::<Pod>(&budget.namespace().unwrap_or_default());
        for pod in pods.labelled(&Selector::try_from(selector)?.to_string())? {
            let is_drained =
                |step: &Step| node_name(&pod) == Some(&step.node) && moves(&pod, &step.node, nodes);
            ensure!(
                drain::is_bound_to_node(&pod) || !steps.iter().any(is_drained),
                "the disruption budget {} allows no disruption, so the node of pod {} cannot be drained; add a replica, or relax the budget",
                full_name(&budget),
                pod.name_any()
            );
        }
    }
    Ok(())
}

fn drain(cluster: &Cluster, node: &str, reporter: &dyn Reporter) -> Result<Vec<Pod>> {
    let client = cluster.kube()?;
    let wait = Wait::new(reporter, operation::limit(None)?).raised_by("--wait");
    let nodes =
        wait.every(Duration::from_millis(300)).until("the list of nodes", || client.all::<Node>().list())?;
    drain::drain(&client, node, wait, |pod| moves(pod, node, &nodes))
}

/// Lets pods onto the nodes that the upgrade has cordoned, once they have the image that they are to have.
pub(crate) fn uncordon(run: &mut Reconcile<'_>) -> Result<()> {
    let op = &run.op;
    let Some(upgrade) = &op.cluster.record.upgrade else { return Ok(()) };
    // The step that failed may have cordoned its node without draining it.
    let reached = upgrade.steps.iter().take(upgrade.done + 1);
    let steps: Vec<_> =
        if upgrade.failure.is_some() { reached.collect() } else { upgrade.current().into_iter().collect() };
    for NodeUpgrade { node, .. } in steps.into_iter().filter(|step| !upgrade.cordoned.contains(&step.node)) {
        op.until(&format!("{node} to be uncordoned"), || drain::set_cordoned(op.client()?, node, false))?;
    }
    Ok(())
}

/// etcd's data stays, with every write since the snapshot, unless the earlier control plane cannot run on it.
fn go_back(cluster: &mut Cluster, reporter: &dyn Reporter) -> Result<()> {
    let start = |cluster: &mut Cluster| {
        // Going back is not cut short by the deadline that may have ended the upgrade.
        let limit = operation::limit(None)?.max(DEFAULT_TIMEOUT);
        Reconcile::new(Operation::with_limit(cluster, limit, reporter), BTreeMap::new()).run()
    };
    deadline::allow_cleanup(3 * DEFAULT_TIMEOUT);
    step(reporter, "Putting back the nodes' settings", || backup::restore_files(cluster, reporter))?;
    let Err(error) = start(cluster) else { return Ok(()) };
    reporter.check_interrupt()?;
    if !backup::needs_etcd_snapshot(cluster)? {
        return Err(error);
    }
    reporter.warn(&format!(
        "the earlier control plane cannot run on etcd's present data ({error:#}); what was written to the API since the upgrade began is lost"
    ));
    backup::restore_etcd(cluster, reporter)?;
    start(cluster)
}

/// Takes the upgrade out of the record, which then describes the nodes as they are.
fn end(cluster: &mut Cluster, reporter: &dyn Reporter) -> Result<()> {
    let Some(upgrade) = cluster.record.upgrade.clone() else { return Ok(()) };
    let steps = if upgrade.failure.is_none() { upgrade.steps.as_slice() } else { &[] };
    let oldest = plan::oldest_control_plane(cluster)?;
    cluster.update(|record| {
        // New nodes get the image of the oldest control plane, since no kubelet may be newer than that.
        if let Some(step) = steps.iter().rfind(|step| step.node == oldest) {
            (record.image, record.kubernetes_version) = (step.image.clone(), Some(step.version.clone()));
        }
        for node in
            record.plan.nodes.iter_mut().filter(|node| steps.iter().any(|step| step.node == node.name))
        {
            node.image.clone_from(&upgrade.reference);
        }
        record.upgrade = None;
    })?;
    if let Err(error) = backup::remove(cluster).and_then(|()| snapshot::drop_unused_images(cluster)) {
        reporter.warn(&format!("cannot free what the upgrade no longer needs: {error:#}"));
    }
    Ok(())
}

fn edit(cluster: &mut Cluster, change: impl FnOnce(&mut Upgrade)) -> Result<()> {
    let mut upgrade = cluster.record.upgrade.clone().context("no upgrade has begun")?;
    change(&mut upgrade);
    cluster.update(|record| record.upgrade = Some(upgrade))
}

/// By node.
fn present_images(cluster: &Cluster) -> Result<BTreeMap<String, NodeImage>> {
    let missing = cluster.missing_node(&cluster.record.plan)?;
    ensure!(
        missing.is_none(),
        "the node {} has gone; delete it with `skiff delete node`",
        missing.unwrap_or_default()
    );
    let named = |id: String| NodeImage {
        name: if id == cluster.record.image.id { cluster.record.image.name.clone() } else { id.clone() },
        id,
    };
    Ok(cluster.provider().list()?.into_iter().map(|node| (node.name, named(node.image))).collect())
}
