//! Shutting a cluster down: its pods on all nodes, stage by stage, and then the nodes.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use skiff_process::parallel::map_in_parallel;
use skiff_process::{Reporter, deadline, step};
use skiff_provider::NodeState;
use skiff_spec::plan::{NodePlan, Role};
use skiff_spec::protocol::EndPods;
use skiff_spec::shutdown::{DEFAULT_GRACE, Stage};

use crate::Cluster;

/// How long a node may take over a stage beyond the time that its pods have.
const MARGIN: Duration = Duration::from_secs(15);
const TIME_TO_STOP: Duration = Duration::from_secs(3);

/// How long all pods together may take to end. None gets more than its own grace period.
#[derive(Debug, Clone, Copy)]
pub struct Grace(pub Duration);

impl Default for Grace {
    fn default() -> Self {
        Self(DEFAULT_GRACE)
    }
}

/// Present from the start of a shutdown to its end. Nodes that run meanwhile may have no kubelet.
fn marker(cluster: &Cluster) -> PathBuf {
    cluster.dir().join("stopping")
}

pub(crate) fn is_unfinished(cluster: &Cluster) -> bool {
    marker(cluster).exists()
}

pub(crate) fn stop_cluster(cluster: &Cluster, grace: Grace, reporter: &dyn Reporter) -> Result<()> {
    stop_cluster_and(cluster, grace, reporter, || Ok(()))
}

/// Calls `after_pods` when the pods have ended and the nodes have not, and returns what it gave.
pub(crate) fn stop_cluster_and<T>(
    cluster: &Cluster,
    grace: Grace,
    reporter: &dyn Reporter,
    after_pods: impl FnOnce() -> Result<T>,
) -> Result<T> {
    step(reporter, "Stopping the nodes", || {
        marked(cluster, || {
            let left = end_pods(cluster, &with_pods(&cluster.thaw()?), grace, reporter)?;
            let begun = after_pods()?;
            cluster.provider().stop(left)?;
            Ok(begun)
        })
    })
}

/// Stops one node, if it runs, while the others go on.
pub(crate) fn stop_node(cluster: &Cluster, node: &NodePlan, reporter: &dyn Reporter) -> Result<()> {
    if !cluster.nodes_in(NodeState::Running)?.contains(&node) {
        return Ok(());
    }
    let left = end_pods(cluster, &with_pods(&[node]), Grace::default(), reporter)?;
    cluster.provider().stop_node(&node.name, left)
}

fn with_pods<'a>(nodes: &[&'a NodePlan]) -> Vec<&'a str> {
    nodes.iter().filter(|node| node.role != Role::LoadBalancer).map(|node| node.name.as_str()).collect()
}

fn marked<T>(cluster: &Cluster, stop: impl FnOnce() -> Result<T>) -> Result<T> {
    // A full disk must not keep a cluster from stopping.
    let is_marked = std::fs::File::create(marker(cluster)).is_ok();
    let stopped = stop()?;
    if is_marked {
        fs_err::remove_file(marker(cluster))?;
    }
    Ok(stopped)
}

/// Returns what is left of `grace`. A node that fails here tries again by itself when it is stopped.
pub(crate) fn end_pods(
    cluster: &Cluster,
    nodes: &[&str],
    grace: Grace,
    reporter: &dyn Reporter,
) -> Result<Duration> {
    // Under a deadline, the pods leave the nodes the time that they need to stop.
    let available = deadline::remaining().map(|left| left.saturating_sub(TIME_TO_STOP));
    let (start, limit) = (Instant::now(), available.map_or(grace.0, |available| available.min(grace.0)));
    let left = || limit.saturating_sub(start.elapsed());
    reporter.detail("waiting for the pods to end");
    let mut killed = Vec::new();
    for stage in Stage::ALL {
        let limit = left();
        let ended = map_in_parallel(nodes, |node| {
            let node = cluster.node(node).reporting_to(reporter).within(limit.saturating_add(MARGIN));
            Ok(node.call(EndPods { stage, limit }))
        })?;
        for result in ended {
            match result {
                Ok(pods) => killed.extend(pods),
                Err(error) => reporter.debug(1, &format!("{error:#}")),
            }
        }
        reporter
            .check_interrupt()
            .context("`skiff stop` finishes stopping, and `skiff start` starts again")?;
    }
    if !killed.is_empty() {
        let killed = killed.join(", ");
        reporter.warn(&format!(
            "killed before the end of their grace period (--grace-period allows more): {killed}"
        ));
    }
    Ok(left())
}
