//! Stopping, starting and pausing.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skiff_provider::{NodeFile, NodeState};
use skiff_spec::parallel::in_parallel;
use skiff_spec::plan::NodePlan;
use skiff_spec::{Reporter, layout, step};

use crate::node_files::NodeFiles;
use crate::wait::{self, Waiter};
use crate::{Cluster, Phase, diagnosis};

impl Cluster {
    pub fn stop(&mut self, reporter: &dyn Reporter) -> Result<()> {
        let _lock = self.lock(reporter)?;
        self.power_off(reporter)
    }

    /// Starts whatever is not running, and returns once the cluster is usable.
    pub fn start(&mut self, wait: Option<Duration>, reporter: &dyn Reporter) -> Result<()> {
        let _lock = self.lock(reporter)?;
        ensure!(
            self.record.phase == Phase::Created,
            "cluster {:?} never finished starting; delete it and create it again",
            self.name()
        );
        self.finish_restoring(reporter)?;
        self.follow_host_proxies(reporter)?;
        self.power_on(wait, reporter)
    }

    pub fn set_paused(&mut self, paused: bool, reporter: &dyn Reporter) -> Result<()> {
        let _lock = self.lock(reporter)?;
        ensure!(
            self.nodes_in(NodeState::Stopped)?.len() < self.record.plan.nodes.len(),
            "cluster {:?} is stopped; run `skiff start`",
            self.name()
        );
        self.provider().set_paused(paused)
    }

    /// Renews the control plane's certificates and the kubelets', which takes a restart.
    pub fn refresh_certs(&mut self, reporter: &dyn Reporter) -> Result<()> {
        let _lock = self.lock(reporter)?;
        self.while_stopped(reporter, |cluster| {
            let marker = [NodeFile { path: layout::RENEW_MARKER.into(), mode: 0o600, contents: Vec::new() }];
            cluster
                .record
                .plan
                .control_planes()
                .try_for_each(|node| cluster.provider().write_files(&node.name, &marker))
        })
    }

    /// Does `work` with the cluster stopped, and starts it again if it ran before, whether or not `work` succeeded.
    pub(crate) fn while_stopped(
        &mut self,
        reporter: &dyn Reporter,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let ran = self.nodes_in(NodeState::Stopped)?.len() < self.record.plan.nodes.len();
        self.power_off(reporter)?;
        let done = work(self);
        let restarted = if ran { self.power_on(None, reporter) } else { Ok(()) };
        done.and(restarted)
    }

    pub(crate) fn power_off(&self, reporter: &dyn Reporter) -> Result<()> {
        step(reporter, "Stopping the nodes", || self.provider().stop())
    }

    pub(crate) fn power_on(&self, wait: Option<Duration>, reporter: &dyn Reporter) -> Result<()> {
        let limit = wait::limit(wait)?;
        if !self.nodes_in(NodeState::Paused)?.is_empty() {
            self.provider().set_paused(false)?;
        }
        let gave_up =
            |node: &&NodePlan| self.node_status(&node.name).is_ok_and(|status| status.failure.is_some());
        if self.nodes_in(NodeState::Running)?.iter().any(gave_up) {
            self.power_off(reporter)?;
        }
        self.boot(limit, reporter).map_err(|error| {
            if reporter.interrupted() { error } else { diagnosis::explain_failure(self, error, reporter) }
        })
    }

    fn boot(&self, limit: Duration, reporter: &dyn Reporter) -> Result<()> {
        let plan = &self.record.plan;
        step(reporter, "Starting the nodes", || {
            let files = NodeFiles::prepare(self, reporter)?;
            let stopped = self.nodes_in(NodeState::Stopped)?;
            in_parallel(&stopped, |node| self.provider().write_files(&node.name, &files.for_restart(node)?))?;
            self.provider().start(
                plan,
                &plan.nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>(),
                reporter,
            )
        })?;
        let mut waiter = Waiter::new(self, limit, reporter);
        let client = step(reporter, "Starting the control plane", || {
            self.evict_strays(&mut waiter)?;
            let client = waiter.api_server()?;
            self.update_system_objects(&mut waiter, &client).map(|()| client)
        })?;
        step(reporter, "Waiting until pods can run", || {
            let nodes: Vec<_> = plan.kubernetes_nodes().collect();
            waiter.fresh_reports(&client, &nodes)?;
            waiter.usable_again(&client, &nodes)
        })
    }

    pub(crate) fn nodes_in(&self, state: NodeState) -> Result<Vec<&NodePlan>> {
        let found = self.provider().list().context("cannot list the nodes")?;
        let has_state =
            |node: &&NodePlan| found.iter().any(|info| info.name == node.name && info.state == state);
        Ok(self.record.plan.nodes.iter().filter(has_state).collect())
    }
}
