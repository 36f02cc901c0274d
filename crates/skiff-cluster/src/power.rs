//! Stopping, starting and pausing.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skiff_process::parallel::in_parallel;
use skiff_process::{Reporter, step};
use skiff_provider::{NodeFile, NodeState};
use skiff_spec::layout;
use skiff_spec::plan::NodePlan;

use crate::node_files::NodeFiles;
use crate::wait::{self, Waiter};
use crate::{Cluster, Grace, Phase, diagnosis};

impl Cluster {
    pub fn stop(&mut self, grace: Grace, reporter: &dyn Reporter) -> Result<()> {
        let _lock = self.lock(reporter)?;
        self.power_off(grace, reporter)
    }

    /// Starts whatever is not running, and returns once what worked before works again.
    pub fn start(&mut self, wait: Option<Duration>, reporter: &dyn Reporter) -> Result<()> {
        let _lock = self.lock(reporter)?;
        ensure!(
            self.record.phase == Phase::Created,
            "cluster {:?} never finished starting; delete it and create it again",
            self.name()
        );
        self.finish_restoring(reporter)?;
        self.follow_host_proxies(reporter)?;
        self.keep_files(reporter)?;
        let started = self.power_on(wait, reporter);
        self.settle_undo(started, reporter)?;
        self.wait_until_serving(reporter)
    }

    pub fn set_paused(&mut self, paused: bool, reporter: &dyn Reporter) -> Result<()> {
        let _lock = self.lock(reporter)?;
        ensure!(self.runs()?, "cluster {:?} is stopped; run `skiff start`", self.name());
        self.provider().set_paused(paused)
    }

    /// Renews the control plane's certificates and the kubelets', which takes a restart.
    pub fn refresh_certs(&mut self, grace: Grace, reporter: &dyn Reporter) -> Result<()> {
        let _lock = self.lock(reporter)?;
        self.while_stopped(grace, reporter, |cluster| {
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
        grace: Grace,
        reporter: &dyn Reporter,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.finish_restoring(reporter)?;
        self.keep_files(reporter)?;
        let ran = self.runs()?;
        self.power_off(grace, reporter)?;
        let done = work(self);
        let restarted = if ran {
            self.power_on(None, reporter).and_then(|()| self.wait_until_serving(reporter))
        } else {
            Ok(())
        };
        done.and(restarted)
    }

    /// Whether any node is running or paused.
    pub(crate) fn runs(&self) -> Result<bool> {
        Ok(self.nodes_in(NodeState::Stopped)?.len() < self.record.plan.nodes.len())
    }

    /// Ends what the cluster shares with the cache and with its snapshots, if it was made when clusters did.
    pub(crate) fn keep_files(&self, reporter: &dyn Reporter) -> Result<()> {
        self.provider().keep_images(&self.record.image, reporter)?;
        self.separate_snapshots(reporter);
        Ok(())
    }

    /// Returns once pods can run.
    pub(crate) fn power_on(&self, wait: Option<Duration>, reporter: &dyn Reporter) -> Result<()> {
        let limit = wait::limit(wait)?;
        self.launch(reporter)?;
        self.wait_until_usable(limit, reporter)
    }

    /// Starts the nodes that do not run, and does not wait for them.
    pub(crate) fn launch(&self, reporter: &dyn Reporter) -> Result<()> {
        let plan = &self.record.plan;
        if !self.nodes_in(NodeState::Paused)?.is_empty() {
            self.provider().set_paused(false)?;
        }
        let cannot_go_on = |node: &&NodePlan| {
            self.node_status(&node.name)
                .is_ok_and(|status| status.failure.is_some() || status.stage == "stopping")
        };
        if self.is_half_stopped() || self.nodes_in(NodeState::Running)?.iter().any(cannot_go_on) {
            self.power_off(Grace::default(), reporter)?;
        }
        let started = step(reporter, "Starting the nodes", || {
            let files = NodeFiles::prepare(self, reporter)?;
            let stopped = self.nodes_in(NodeState::Stopped)?;
            in_parallel(&stopped, |node| self.provider().write_files(&node.name, &files.for_restart(node)?))?;
            let all: Vec<_> = plan.nodes.iter().map(|node| node.name.as_str()).collect();
            self.provider().start(plan, &all, reporter)
        });
        started.map_err(|error| self.explained(error, reporter))
    }

    pub(crate) fn wait_until_usable(&self, limit: Duration, reporter: &dyn Reporter) -> Result<()> {
        let mut waiter = Waiter::new(self, limit, reporter);
        let client = step(reporter, "Starting the control plane", || {
            self.evict_strays(&mut waiter)?;
            let client = waiter.api_server()?;
            self.update_system_objects(&mut waiter, &client).map(|()| client)
        });
        let usable = client.and_then(|client| {
            step(reporter, "Waiting until pods can run", || {
                let nodes: Vec<_> = self.record.plan.kubernetes_nodes().collect();
                waiter.fresh_reports(&client, &nodes)?;
                waiter.usable_again(&client, &nodes)
            })
        });
        usable.map_err(|error| self.explained(error, reporter))
    }

    fn explained(&self, error: anyhow::Error, reporter: &dyn Reporter) -> anyhow::Error {
        if reporter.interrupted() { error } else { diagnosis::explain_failure(self, error, reporter) }
    }

    pub(crate) fn nodes_in(&self, state: NodeState) -> Result<Vec<&NodePlan>> {
        let found = self.provider().list().context("cannot list the nodes")?;
        let has_state =
            |node: &&NodePlan| found.iter().any(|info| info.name == node.name && info.state == state);
        Ok(self.record.plan.nodes.iter().filter(has_state).collect())
    }
}
