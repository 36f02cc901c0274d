//! Shutting a cluster down: its pods on all nodes, stage by stage, and then the nodes.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use skiff_process::Runner;
use skiff_process::parallel::map_in_parallel;
use skiff_process::{Reporter, deadline, step};
use skiff_provider::{Exec, NodeState, Terminal};
use skiff_spec::layout;
use skiff_spec::plan::{NodePlan, Role};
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

impl Cluster {
    /// Present from the start of a shutdown to its end. Nodes that run meanwhile may have no kubelet.
    fn stopping_marker(&self) -> PathBuf {
        self.dir.join("stopping")
    }

    pub(crate) fn is_half_stopped(&self) -> bool {
        self.stopping_marker().exists()
    }

    pub(crate) fn power_off(&self, grace: Grace, reporter: &dyn Reporter) -> Result<()> {
        step(reporter, "Stopping the nodes", || {
            // A full disk must not keep a cluster from stopping.
            let _ = std::fs::File::create(self.stopping_marker());
            let found = self.provider().list()?;
            if found.iter().any(|node| node.state == NodeState::Paused) {
                self.provider().set_paused(false)?;
            }
            let runs = |node: &&NodePlan| {
                found.iter().any(|info| info.name == node.name && info.state != NodeState::Stopped)
            };
            let running: Vec<_> = self.record.plan.nodes.iter().filter(runs).collect();
            let left = self.end_pods(&running, grace, reporter)?;
            self.provider().stop(left)?;
            if self.is_half_stopped() {
                fs_err::remove_file(self.stopping_marker())?;
            }
            Ok(())
        })
    }

    /// Returns what is left of `grace`. A node that fails here tries again by itself when it is stopped.
    pub(crate) fn end_pods(
        &self,
        nodes: &[&NodePlan],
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
            let with_pods = nodes.iter().filter(|node| node.role != Role::LoadBalancer);
            let time = left();
            killed.extend(map_in_parallel(with_pods, |node| {
                let ended = self.end_stage(&node.name, stage, time, reporter);
                Ok(ended.inspect_err(|error| reporter.debug(1, &format!("{error:#}"))).unwrap_or_default())
            })?);
            ensure!(
                !reporter.interrupted(),
                "interrupted; `skiff stop` finishes stopping, and `skiff start` starts again"
            );
        }
        let killed: Vec<_> = killed.iter().flat_map(|pods| pods.lines()).collect();
        if !killed.is_empty() {
            reporter.warn(&format!(
                "killed before the end of their grace period (--grace-period allows more): {}",
                killed.join(", ")
            ));
        }
        Ok(left())
    }

    /// Returns the pods that were killed at `limit`, one to a line.
    fn end_stage(
        &self,
        node: &str,
        stage: Stage,
        limit: Duration,
        reporter: &dyn Reporter,
    ) -> Result<String> {
        let milliseconds = limit.as_millis().min(u32::MAX.into()).to_string();
        let argv = [layout::BINARY, "node", "end-pods", stage.name(), &milliseconds];
        let mut command = self.provider().command(node, &Exec { argv: &argv, terminal: Terminal::None })?;
        Runner::new(reporter, limit.saturating_add(MARGIN)).output(&mut command)
    }
}
