//! Enables, checks and disables add-ons on one cluster.

mod apply;
mod chart;
mod disable;
mod discovery;
mod edits;
mod effects;
mod enable;
mod health;
mod hindrance;
mod hooks;
mod identity;
mod pod_network;
mod ports;
mod readiness;
mod record;
mod remove;
mod render;
mod reset;
mod rollback;
mod routes;
mod serving;
mod status;
mod volumes;
mod wait;
mod watcher;
mod workloads;

use std::fs::{File, TryLockError};
use std::time::Duration;

use anyhow::{Context, Result};
use skiff_cluster::Cluster;
use skiff_image::Store;
use skiff_kube::Client;
use skiff_process::Reporter;
use tempfile::NamedTempFile;

pub(crate) use self::identity::Identity;
pub use self::reset::ResetPlan;
pub use self::status::{Condition, Report};
use self::wait::Deadline;
use crate::Catalog;

/// On every object that an add-on made; its value is the add-on's name.
const OWNER_LABEL: &str = "skiff.internal/addon";
/// Set for a hook, whose own calls of `enable` run under its caller's lock. MicroK8s has the same variable.
const SKIP_LOCK: &str = "MICROK8S_ADDONS_SKIP_LOCK";
const NODES: &str = "/api/v1/nodes";

pub struct Engine<'a> {
    cluster: &'a Cluster,
    catalog: &'a Catalog,
    reporter: &'a dyn Reporter,
    client: Client,
    store: Store,
    /// How long one add-on may take to work, or to go.
    timeout: Duration,
}

/// What `enable` or `disable` did to one add-on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// It was in that state before.
    Unchanged,
    /// With what the user should know now.
    Changed(Vec<String>),
    /// A hook exited with this code.
    HookFailed(u8),
}

impl<'a> Engine<'a> {
    pub fn new(cluster: &'a Cluster, catalog: &'a Catalog, reporter: &'a dyn Reporter) -> Result<Self> {
        let (client, store) = (cluster.client()?, Store::new(cluster.home().cache_dir()));
        Ok(Self { cluster, catalog, reporter, client, store, timeout: skiff_cluster::time_limit(None)? })
    }

    pub fn with_timeout(self, timeout: Option<Duration>) -> Result<Self> {
        Ok(Self { timeout: skiff_cluster::time_limit(timeout)?, ..self })
    }

    /// A handle through which the cluster can be changed, and that knows of the changes so far.
    fn reopen(&self) -> Result<Cluster> {
        Cluster::open(self.cluster.home(), self.cluster.name())
    }

    fn deadline(&self) -> Deadline<'a> {
        Deadline::new(self.reporter, self.timeout)
    }

    /// Keeps other commands from changing this cluster's add-ons until the file is dropped.
    fn lock(&self) -> Result<Option<File>> {
        if std::env::var_os(SKIP_LOCK).is_some() {
            return Ok(None);
        }
        let file = fs_err::File::create(self.cluster.dir().join("addons.lock"))?.into_file();
        let waiting = || match file.try_lock() {
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => {
                Ok(Some("another command to finish with the add-ons".to_owned()))
            }
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock the cluster's add-ons"),
        };
        if waiting()?.is_some() {
            skiff_process::step(self.reporter, "Waiting for another command", || {
                self.deadline().until(waiting)
            })?;
        }
        Ok(Some(file))
    }

    fn node_names(&self) -> Vec<&str> {
        self.cluster.record.plan.kubernetes_nodes().map(|node| node.name.as_str()).collect()
    }

    /// The node that the host's ports lead to.
    fn control_plane(&self) -> Result<&str> {
        let first = self.cluster.record.plan.control_planes().next();
        first.map(|node| node.name.as_str()).context("the cluster has no control plane")
    }

    /// A kubeconfig for a program that is run on the host.
    fn kubeconfig_file(&self) -> Result<NamedTempFile> {
        json_file(&self.cluster.kubeconfig(false)?)
    }
}

fn json_file(value: &serde_json::Value) -> Result<NamedTempFile> {
    let file = NamedTempFile::new().context("cannot make a temporary file")?;
    fs_err::write(file.path(), value.to_string())?;
    Ok(file)
}
