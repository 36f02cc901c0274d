//! Nodes as privileged Docker or Podman containers.
//!
//! Each of the provider's traits is implemented in the file of its name.

mod attach;
mod changes;
mod container;
mod files;
mod host;
mod images;
mod machine;
mod network;
mod networking;
mod nodes;
mod replace;
mod snapshots;
mod spare;
mod spec;
mod state;
mod swap;

use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result};
use skiff_engine::{Call, Client};
use skiff_process::LONG;

use self::container::Container;
pub(crate) use self::machine::EngineMachine;
use crate::{ClusterRef, NodeState};

// These go when their callers have moved.
pub use self::state::ENGINE_STATE;
pub use crate::share_lock;

/// The label of a helper that works on files, and ends by itself.
const TOOL: &str = "skiff.tool";

/// One cluster on Docker or Podman.
struct Engine {
    client: Client,
    cluster: ClusterRef,
    architecture: OnceLock<String>,
    host_address: Mutex<Option<String>>,
    /// The ids of the containers that were last listed.
    listed: Mutex<Vec<String>>,
}

impl Engine {
    fn architecture(&self) -> Result<&str> {
        if let Some(known) = self.architecture.get() {
            return Ok(known);
        }
        let found = self.client.architecture()?;
        Ok(self.architecture.get_or_init(|| found))
    }

    fn platform_option(&self) -> Result<String> {
        Ok(format!("--platform=linux/{}", self.architecture()?))
    }

    /// Starts the names of the cluster's helpers and volumes. No cluster's name has an underscore.
    fn prefix(&self) -> String {
        let instance = self.instance().map(|id| format!("-{id}")).unwrap_or_default();
        format!("{}{instance}_{}", self.cluster.naming.owner, self.cluster.name)
    }

    fn cluster_label(&self) -> String {
        format!("{}={}", &self.cluster.naming.cluster_label, self.cluster.name)
    }

    fn network(&self) -> Result<String> {
        Ok(self.state()?.network.unwrap_or_else(|| self.chosen_network()))
    }

    fn containers(&self) -> Result<Vec<Container>> {
        let mut listed = self.listed.lock().unwrap_or_else(PoisonError::into_inner);
        let all = Container::with_label_expecting(self.client, &self.cluster_label(), &mut listed)?;
        Ok(all.into_iter().filter_map(|container| self.if_own(container)).collect())
    }

    fn nodes(&self) -> Result<Vec<Container>> {
        let mut nodes = self.containers()?;
        nodes.retain(swap::is_node);
        Ok(nodes)
    }

    fn nodes_in(&self, state: NodeState) -> Result<Vec<String>> {
        Ok(self
            .nodes()?
            .iter()
            .filter(|node| node.state() == state)
            .map(|node| node.name().to_owned())
            .collect())
    }

    /// The container `name`, if it is one of this cluster's nodes.
    fn find_node(&self, name: &str) -> Result<Option<Container>> {
        let container: Option<Container> = self.client.inspect("container", &self.container_name(name))?;
        Ok(container.and_then(|container| self.if_own(container)).filter(|container| {
            container.label(&self.cluster.naming.cluster_label) == Some(&self.cluster.name)
        }))
    }

    fn node(&self, name: &str) -> Result<Container> {
        self.find_node(name)?.with_context(|| self.no_such_node(name))
    }

    fn no_such_node(&self, name: &str) -> String {
        format!(
            "{} has no node {name} of the cluster {:?}; delete the cluster and create it again",
            self.client.name(),
            self.cluster.name
        )
    }

    /// A call that runs the `program` of `image` in a container of its own, with `mounts` and no network.
    fn run_tool(&self, program: &str, image: &str, mounts: &[String]) -> Result<Call<'static>> {
        let run = ["run", "--rm", "--interactive", "--privileged", "--network=none", "--log-driver=none"];
        let call = self.client.call(run).args(["--pull=never", &self.platform_option()?]).args(mounts);
        let call = call.args((!self.client.is_podman()).then_some("--userns=host"));
        let call =
            call.args([format!("--label={}", self.helper_label()), format!("--label={TOOL}={program}")]);
        Ok(call.args([format!("--entrypoint={program}"), self.image_reference(image)?]).deadline(LONG))
    }

    /// Keeps this user's other skiff processes from doing `job` on the engine, until the file is dropped.
    fn lock(&self, job: &str) -> Result<std::fs::File> {
        fs_err::create_dir_all(&self.cluster.cache)?;
        let path = self.cluster.cache.join(format!("{}-{job}.lock", self.client.name()));
        let file = fs_err::File::create(path)?;
        crate::lock::take(&file)?;
        Ok(file.into())
    }
}
