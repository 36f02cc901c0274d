//! Restoring a snapshot.
//!
//! The saved nodes are copied while the present ones stop. Then those are set aside and replaced. Until that is
//! complete no node runs, and the next command undoes it. After that the restored cluster may take writes, so it is
//! only undone if no API server can have started.
//! What was set aside is removed once the restored cluster works; if that fails, it becomes a snapshot.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use skiff_process::parallel::join;
use skiff_process::{Reporter, deadline, step};
use skiff_provider::stored::sync_parent;

use super::{NODES, Snapshot, Snapshots, UNDO, check_name};
use crate::operation::Operation;
use crate::reconcile::{self, Reconcile};
use crate::record::Restoring;
use crate::{Cluster, Grace, State, machines, power, shutdown};

const KEPT: &str = "before-restore";
const TIME_TO_UNDO: Duration = Duration::from_secs(15);

/// Leaves the cluster running, as the snapshot has it.
pub fn restore(cluster: &mut Cluster, name: &str, grace: Grace, reporter: &dyn Reporter) -> Result<()> {
    check_name(name)?;
    let _lock = cluster.lock(reporter)?;
    Snapshots::of(cluster).get(name)?;
    machines::ensure_alone(cluster, "snapshot restore", reporter)?;
    undo_unfinished(cluster, reporter)?;
    power::own_files(cluster, reporter)?;
    // An earlier restore that was killed may never have shown that it works.
    if Snapshots::of(cluster).has(UNDO) && cluster.state()? == State::Running {
        Snapshots::of(cluster).discard(UNDO)?;
    }
    keep_undo(cluster, reporter)?;
    let ran = cluster.runs()?;
    let replaced = stop_and_stage(cluster, name, grace, reporter)?.and_then(|()| {
        step(reporter, &format!("Restoring {name}"), || {
            cluster.update(|record| record.restoring = Some(Restoring::Replacing))?;
            Snapshots::of(cluster).save(UNDO)?;
            swap_in(cluster, name)?;
            cluster.update(|record| record.restoring = None)
        })
    });
    if let Err(error) = replaced {
        return Err(undo(cluster, name, ran, error, reporter));
    }
    // What a restore that failed has kept may be in the middle of an upgrade.
    crate::upgrade::finish(cluster, reporter)?;
    let mut reconcile = Reconcile::new(Operation::new(cluster, reporter)?, BTreeMap::new());
    let Err(error) = reconcile.run() else { return Ok(()) };
    let has_started_nodes = reconcile.has_started_nodes;
    if took_no_write(cluster, has_started_nodes) {
        return Err(undo(cluster, name, ran, error, reporter));
    }
    keep_undo_after_failure(cluster, reporter);
    Err(error)
}

/// Fails if the nodes do not stop. Otherwise returns whether the snapshot could be staged. The copy may fill the disk,
/// so it does not begin before the pods have written their last.
fn stop_and_stage(
    cluster: &Cluster,
    name: &str,
    grace: Grace,
    reporter: &dyn Reporter,
) -> Result<Result<()>> {
    let saved = Snapshots::of(cluster).dir(name).join(NODES);
    std::thread::scope(|scope| {
        let begin =
            || Ok(std::thread::Builder::new().spawn_scoped(scope, || cluster.provider().stage(&saved))?);
        let staging = shutdown::stop_cluster_and(cluster, grace, reporter, begin)?;
        Ok(step(reporter, &format!("Copying {name}"), || join(staging)))
    })
}

/// Whether it is certain that no API server has run since the nodes were replaced, and that none will.
fn took_no_write(cluster: &Cluster, has_started_nodes: bool) -> bool {
    if !has_started_nodes && cluster.runs().is_ok_and(|runs| !runs) {
        return true;
    }
    cluster.record.plan.control_planes().all(|node| {
        let status = cluster.node_status(&node.name);
        status.is_ok_and(|status| status.failure.is_some() && !status.services.contains_key("kubelet"))
    })
}

/// Goes back to the nodes that were set aside, and starts them if they `ran`.
fn undo(
    cluster: &mut Cluster,
    name: &str,
    ran: bool,
    error: anyhow::Error,
    reporter: &dyn Reporter,
) -> anyhow::Error {
    deadline::allow_cleanup(TIME_TO_UNDO);
    let mut undo = || {
        // The copy may have left no room for the record.
        cluster.provider().unstage()?;
        cluster.update(|record| record.restoring = Some(Restoring::Replacing))?;
        undo_unfinished(cluster, reporter)?;
        if ran { reconcile::run(cluster, reporter) } else { Ok(()) }
    };
    error.context(match undo() {
        Ok(()) => format!("cannot restore {name:?}; the cluster is as it was"),
        Err(failure) => {
            format!("cannot restore {name:?}; `skiff start` puts the cluster back as it was ({failure:#})")
        }
    })
}

/// Deals with a restore that was killed before it became final.
pub(crate) fn undo_unfinished(cluster: &mut Cluster, reporter: &dyn Reporter) -> Result<()> {
    cluster.provider().unstage()?;
    let Some(restoring) = cluster.record.restoring else { return Ok(()) };
    if restoring == Restoring::MayHaveRun && cluster.missing_node(&cluster.record.plan)?.is_none() {
        // These nodes may have taken writes, so both states are kept.
        cluster.provider().keep_images(&cluster.record.image, reporter)?;
        keep_undo(cluster, reporter)?;
        return cluster.update(|record| record.restoring = None);
    }
    if Snapshots::of(cluster).has(UNDO) {
        shutdown::stop_cluster(cluster, Grace::default(), reporter)?;
        step(reporter, "Undoing an unfinished restore", || {
            cluster.provider().stage(&Snapshots::of(cluster).dir(UNDO).join(NODES))?;
            swap_in(cluster, UNDO)
        })?;
    }
    cluster.update(|record| record.restoring = None)?;
    Snapshots::of(cluster).discard(UNDO)
}

/// Removes what a restore has set aside, now that the cluster works.
pub(crate) fn discard_undo(run: &mut Reconcile<'_>) -> Result<()> {
    Snapshots::of(run.op.cluster).discard(UNDO)
}

/// If this fails or is interrupted, the nodes stay set aside, and the next command tries again.
pub(crate) fn keep_undo_after_failure(cluster: &Cluster, reporter: &dyn Reporter) {
    if !reporter.interrupted()
        && let Err(error) = keep_undo(cluster, reporter)
    {
        reporter.warn(&format!("{error:#}"));
    }
}

/// Turns what a restore set aside into a snapshot.
fn keep_undo(cluster: &Cluster, reporter: &dyn Reporter) -> Result<()> {
    let snapshots = Snapshots::of(cluster);
    if !snapshots.has(UNDO) {
        return Ok(());
    }
    let (mut name, mut number) = (KEPT.to_owned(), 1);
    while snapshots.has(&name) {
        number += 1;
        name = format!("{KEPT}-{number}");
    }
    match snapshots.make_independent(UNDO, Snapshot { name: name.clone(), ..snapshots.get(UNDO)? }) {
        Err(error) if error.is::<skiff_provider::NodesGone>() => return snapshots.discard(UNDO),
        saved => saved?,
    }
    fs_err::rename(snapshots.dir(UNDO), snapshots.dir(&name))?;
    sync_parent(&snapshots.dir(&name))?;
    reporter.warn(&format!(
        "a restore did not finish; the cluster as it was before that is kept, and `skiff snapshot restore {name}` goes back to it"
    ));
    Ok(())
}

/// Replaces the stopped nodes with the staged ones, and the parts of the record that describe them.
fn swap_in(cluster: &mut Cluster, name: &str) -> Result<()> {
    let (snapshots, provider) = (Snapshots::of(cluster), cluster.provider());
    let saved = snapshots.get(name)?.record;
    provider.swap_in(&snapshots.dir(name).join(NODES))?;
    let missing = cluster.missing_node(&saved.plan)?;
    ensure!(missing.is_none(), "the snapshot is damaged: it lacks {}", missing.unwrap_or_default());
    for port in &cluster.record.added_ports {
        if !saved.added_ports.contains(port) && saved.plan.node(&port.node).is_some() {
            provider.unpublish(&port.node, &port.mapping)?;
        }
    }
    if saved.host_access != cluster.record.host_access {
        provider.set_host_access(saved.host_access)?;
    }
    cluster.update(|record| {
        record.plan = saved.plan;
        record.added_ports = saved.added_ports;
        record.host_access = saved.host_access;
        record.image = saved.image;
        record.kubernetes_version = saved.kubernetes_version;
        record.upgrade = saved.upgrade;
    })
}
