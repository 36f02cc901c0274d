//! A handle on one stored cluster.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use skiff_kube::{Client, Credentials};
use skiff_process::{Reporter, Silent};
use skiff_process::{Runner, SHORT};
use skiff_provider::stored::Stored;
use skiff_provider::{Exec, NodeState, Provider, Terminal};
use skiff_spec::layout;
use skiff_spec::node::Status;
use skiff_spec::plan::NodePlan;

use crate::home::Lock;
use crate::pki::Pki;
use crate::{Home, Phase, Record, providers};

pub struct Cluster {
    pub record: Record,
    pub(crate) home: Home,
    pub(crate) dir: PathBuf,
    provider: Box<dyn Provider>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Paused,
    Stopped,
    /// Half made, half running, or with an API server that does not answer.
    Broken,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Stopped => "stopped",
            Self::Broken => "broken",
        }
    }
}

impl Cluster {
    pub fn open(home: &Home, name: &str) -> Result<Self> {
        Self::with_record(home, stored_record(home, name)?)
    }

    pub(crate) fn with_record(home: &Home, record: Record) -> Result<Self> {
        let provider = providers::open(home, record.provider, &record.plan.name, &record.plan.naming)?;
        Ok(Self { dir: home.cluster_dir(&record.plan.name)?, home: home.clone(), record, provider })
    }

    pub fn name(&self) -> &str {
        &self.record.plan.name
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn provider(&self) -> &dyn Provider {
        &*self.provider
    }

    /// Takes the cluster's lock, and reads the record as its last holder left it.
    pub(crate) fn lock(&mut self, reporter: &dyn Reporter) -> Result<Lock> {
        let lock = self.home.lock(self.name(), reporter)?;
        self.record = stored_record(&self.home, self.name())?;
        self.ensure_finished()?;
        Ok(lock)
    }

    /// Nobody is given a way into a half-made cluster, since the next `create` removes it with all that it holds.
    pub fn ensure_finished(&self) -> Result<()> {
        ensure!(
            matches!(self.record.phase, Phase::Created | Phase::Retained),
            "cluster {:?} is half made or half deleted; unless another command is at it, delete it or create it again",
            self.name()
        );
        Ok(())
    }

    /// Changes the record, on disk first.
    pub(crate) fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        record.store(&self.home.record_path(self.name())?)?;
        self.record = record;
        Ok(())
    }

    pub(crate) fn pki(&self) -> Result<Pki> {
        Pki::require(&Pki::path(&self.dir))
    }

    pub(crate) fn api_node(&self) -> Result<&NodePlan> {
        self.record.plan.api_node().context("the cluster has no control plane")
    }

    /// The API server's URL, from the host or from the nodes' network.
    pub fn server(&self, internal: bool) -> Result<String> {
        let node = self.api_node()?;
        if internal {
            return Ok(format!("https://{}:{}", node.name, layout::API_PORT));
        }
        let port = node.ports.first().context("the API server is not published")?.host_port;
        Ok(format!("https://{}", SocketAddr::new(self.record.plan.networking.api_server_address, port)))
    }

    /// The administrator's.
    pub fn credentials(&self, internal: bool) -> Result<Credentials> {
        let pki = self.pki()?;
        Ok(pki.credentials(self.server(internal)?, &pki.admin))
    }

    pub fn kubeconfig(&self, internal: bool) -> Result<Value> {
        self.ensure_finished()?;
        let naming = &self.record.plan.naming;
        Ok(self.credentials(internal)?.to_kubeconfig(
            &naming.kubeconfig_cluster,
            &naming.context,
            &naming.context,
        ))
    }

    /// A client that passes authorisation before any role has been bound.
    pub fn client(&self) -> Result<Client> {
        let pki = self.pki()?;
        Client::new(&pki.credentials(self.server(false)?, &pki.bootstrap_identity()?))
    }

    /// A client that passes authorisation before any role has been bound.
    pub fn kube(&self) -> Result<skiff_kube::blocking::Client> {
        let pki = self.pki()?;
        skiff_kube::blocking::Client::new(&pki.credentials(self.server(false)?, &pki.bootstrap_identity()?))
    }

    pub fn state(&self) -> Result<State> {
        let nodes = self.provider.list()?;
        let complete =
            self.record.plan.nodes.iter().all(|planned| nodes.iter().any(|node| node.name == planned.name));
        let all = |state| nodes.iter().all(|node| node.state == state);
        let answers = || {
            self.client()
                .and_then(|client| client.with_timeout(Duration::from_secs(5)).get_text("/readyz"))
                .is_ok()
        };
        Ok(match self.record.phase {
            Phase::Created if complete && all(NodeState::Stopped) => State::Stopped,
            Phase::Created if complete && all(NodeState::Paused) => State::Paused,
            Phase::Created if complete && all(NodeState::Running) && !self.is_half_stopped() && answers() => {
                State::Running
            }
            _ => State::Broken,
        })
    }

    /// Runs a command in a node, for a few minutes at most, and returns its output.
    pub fn run(&self, node: &str, argv: &[&str]) -> Result<String> {
        let mut command = self.provider.command(node, &Exec { argv, terminal: Terminal::None })?;
        let output = Runner::new(&Silent, SHORT).output(&mut command);
        output.with_context(|| format!("cannot run `{}` in {node}", argv.join(" ")))
    }

    /// What a running node's init reports.
    pub fn node_status(&self, node: &str) -> Result<Status> {
        serde_json::from_str(&self.run(node, &[layout::BINARY, "node", "status"])?)
            .with_context(|| format!("{node} gave no status"))
    }
}

fn stored_record(home: &Home, name: &str) -> Result<Record> {
    home.record(name)?
        .with_context(|| format!("there is no cluster {name:?}; `skiff get clusters` lists them"))
}
