//! A handle on one stored cluster.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use skiff_kube::Credentials;
use skiff_kube::blocking::Client;
use skiff_process::Reporter;
use skiff_provider::stored::Stored;
use skiff_provider::{NodeState, Provider};
use skiff_spec::layout;
use skiff_spec::node::Status;
use skiff_spec::plan::{NodePlan, Plan, Role};
use skiff_spec::protocol::GetStatus;

use crate::home::Lock;
use crate::machines::{Admission, Membership, Tunnel};
use crate::pki::Pki;
use crate::snapshot::file::Contents;
use crate::stored::File;
use crate::{Home, NodeClient, Phase, Record, providers, shutdown, sleep};

pub struct Cluster {
    pub record: Record,
    home: Home,
    dir: PathBuf,
    provider: Box<dyn Provider>,
    /// The thread that makes a new cluster's keys, until they are first needed.
    new_keys: Mutex<Option<JoinHandle<Result<Pki>>>>,
    /// Present in the command that joins this machine.
    pub(crate) admission: Option<Admission>,
    /// Present in the command that makes it as a copy of this snapshot.
    pub(crate) origin: Option<Contents>,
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
        let dir = home.cluster_dir(&record.plan.name)?;
        Ok(Self {
            dir,
            home: home.clone(),
            record,
            provider,
            new_keys: Mutex::default(),
            admission: None,
            origin: None,
        })
    }

    pub(crate) fn with_new_keys(self, keys: JoinHandle<Result<Pki>>) -> Self {
        Self { new_keys: Mutex::new(Some(keys)), ..self }
    }

    pub(crate) fn with_admission(self, admission: Admission) -> Self {
        Self { admission: Some(admission), ..self }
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

    pub(crate) fn image_store(&self) -> skiff_image::Store {
        skiff_image::Store::new(self.home.cache_dir())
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

    /// Whether an upgrade has begun, and no command is at it.
    pub fn has_abandoned_upgrade(&self) -> Result<bool> {
        Ok(self.record.upgrade.is_some() && self.home.try_lock(self.name())?.is_some())
    }

    /// Changes the record, on disk first.
    pub(crate) fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        record.store(&self.home.record_path(self.name())?)?;
        self.record = record;
        Ok(())
    }

    /// False on a machine that has joined as a worker.
    pub fn has_keys(&self) -> bool {
        self.admission.is_some() || self.record.plan.control_planes().next().is_some()
    }

    /// Refuses what only the cluster's administrator may do.
    pub fn ensure_keys(&self) -> Result<()> {
        ensure!(
            self.has_keys(),
            "this machine is a worker of cluster {:?}, and has no rights over it; run this on a machine with a control plane",
            self.record.plan.cluster_name()
        );
        Ok(())
    }

    pub(crate) fn pki(&self) -> Result<Pki> {
        self.ensure_keys()?;
        if let Some(admission) = &self.admission {
            return Ok(admission.pki.clone());
        }
        let path = Pki::path(&self.dir);
        let mut new_keys = self.new_keys.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(thread) = new_keys.take() {
            Stored::store(&thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, &path)?;
        }
        Stored::require(&path)
    }

    /// The API server's URL, from the host or from the nodes' network.
    pub fn server(&self, internal: bool) -> Result<String> {
        let node = self.api_node()?;
        if internal {
            return Ok(format!("https://{}:{}", self.record.plan.api_name(), layout::API_PORT));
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

    /// A client that passes authorisation before any role has been bound. A worker's machine has only its agent's
    /// rights.
    pub fn kube(&self) -> Result<Client> {
        if !self.has_keys() {
            let membership = self.membership()?.context("the machine's credentials are missing")?;
            return Client::new(&membership.agent.credentials(self.server(false)?, &membership.ca));
        }
        let pki = self.pki()?;
        Client::new(&pki.credentials(self.server(false)?, &pki.bootstrap_identity()?))
    }

    pub(crate) fn membership(&self) -> Result<Option<Membership>> {
        Ok(Tunnel::of(self)?.and_then(|tunnel| tunnel.membership))
    }

    pub fn state(&self) -> Result<State> {
        let nodes = self.provider.list()?;
        let is_complete =
            self.record.plan.nodes.iter().all(|it| nodes.iter().any(|node| node.name == it.name));
        let all = |state| is_complete && nodes.iter().all(|node| node.state == state);
        let ask = |client: Client| client.with_timeout(Duration::from_secs(5)).get_text("/readyz");
        let answers = || sleep::answers(self).unwrap_or_else(|| self.kube().and_then(ask).is_ok());
        Ok(match self.record.phase {
            Phase::Created if all(NodeState::Stopped) => State::Stopped,
            Phase::Created if all(NodeState::Paused) => State::Paused,
            Phase::Created if all(NodeState::Running) && !shutdown::is_unfinished(self) && answers() => {
                State::Running
            }
            _ => State::Broken,
        })
    }

    /// Whether any node is running or paused.
    pub(crate) fn runs(&self) -> Result<bool> {
        Ok(self.nodes_in(NodeState::Stopped)?.len() < self.record.plan.nodes.len())
    }

    pub(crate) fn nodes_in(&self, state: NodeState) -> Result<Vec<&NodePlan>> {
        let found = self.provider.list().context("cannot list the nodes")?;
        let has_state =
            |node: &&NodePlan| found.iter().any(|info| info.name == node.name && info.state == state);
        Ok(self.record.plan.nodes.iter().filter(has_state).collect())
    }

    /// Lets paused nodes go on, and returns all that run then.
    pub(crate) fn thaw(&self) -> Result<Vec<&NodePlan>> {
        let mut found = self.provider.list().context("cannot list the nodes")?;
        found.retain(|info| info.state != NodeState::Stopped);
        if found.iter().any(|info| info.state == NodeState::Paused) {
            self.provider.set_paused(false)?;
        }
        let runs = |node: &&NodePlan| found.iter().any(|info| info.name == node.name);
        Ok(self.record.plan.nodes.iter().filter(runs).collect())
    }

    /// A node of `plan` that the provider does not have.
    pub(crate) fn missing_node(&self, plan: &Plan) -> Result<Option<String>> {
        let found = self.provider.list()?;
        Ok(plan
            .nodes
            .iter()
            .map(|node| node.name.clone())
            .find(|name| found.iter().all(|info| info.name != *name)))
    }

    pub(crate) fn planned_node(&self, name: &str) -> Result<&NodePlan> {
        let missing = || match self.remote_nodes() {
            Ok(others) if others.iter().any(|node| node.name == name) => {
                format!(
                    "{name} is on another machine; run this there, or take it out with `skiff remove-node`"
                )
            }
            _ => format!("cluster {:?} has no node {name:?}; `skiff get nodes` lists them", self.name()),
        };
        self.record.plan.node(name).with_context(missing)
    }

    pub(crate) fn api_node(&self) -> Result<&NodePlan> {
        self.record.plan.api_node().context("the cluster has no control plane")
    }

    pub(crate) fn first_control_plane(&self) -> Result<&NodePlan> {
        self.ensure_keys()?;
        self.record.plan.control_planes().next().context("the cluster has no control plane")
    }

    /// One on this machine, or else one on another.
    pub(crate) fn running_control_plane(&self, except: Option<&str>) -> Result<String> {
        let suits = |name: &str, role| role == Role::ControlPlane && Some(name) != except;
        if let Some(own) = self.nodes_in(NodeState::Running)?.iter().find(|it| suits(&it.name, it.role)) {
            return Ok(own.name.clone());
        }
        let other = self.remote_nodes()?.into_iter().find(|it| it.answers && suits(&it.name, it.role));
        Ok(other
            .with_context(|| format!("cluster {:?} is not running; run `skiff start`", self.name()))?
            .name)
    }

    pub fn node<'a>(&'a self, name: &'a str) -> NodeClient<'a> {
        NodeClient::new(self, name)
    }

    /// Runs a command in a node, for a few minutes at most, and returns its output.
    pub fn run(&self, node: &str, argv: &[&str]) -> Result<String> {
        self.node(node).run(argv)
    }

    /// What a running node's init reports.
    pub fn node_status(&self, node: &str) -> Result<Status> {
        self.node(node).call(GetStatus)
    }
}

fn stored_record(home: &Home, name: &str) -> Result<Record> {
    home.record(name)?
        .with_context(|| format!("there is no cluster {name:?}; `skiff get clusters` lists them"))
}
