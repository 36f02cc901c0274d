//! Nodes as privileged Docker or Podman containers, driven through the engine's command-line client.

mod blueprint;
mod changes;
mod client;
mod container;
mod files;
mod forward;
mod images;
mod network;
mod probe;
mod refusal;
mod server;
mod shared_lock;
mod snapshot;
mod state;
mod swap;

use std::io::{ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use skiff_process::Reporter;
use skiff_process::parallel::in_parallel;
use skiff_process::{LONG, SHORT};
use skiff_spec::plan::{Plan, PortMapping, ProviderKind};

use self::blueprint::Blueprint;
use self::client::Client;
use self::container::Container;
pub use self::container::clusters;
pub(crate) use self::probe::{describe, run_once};
pub(crate) use self::server::{architecture, client_proxies, remote_address};
pub use self::shared_lock::share_lock;
pub use self::state::ENGINE_STATE;
use self::swap::Undo;
use crate::{
    Exec, ImageRequest, NewNode, NodeFile, NodeImage, NodeInfo, NodeState, Provider, Site, Terminal,
};

/// How long a node gets to shut down, once its pods have ended, before the engine kills it.
const STOP_GRACE: Duration = Duration::from_secs(10);

/// One cluster on Docker or Podman.
pub struct Engine {
    client: Client,
    site: Site,
    architecture: OnceLock<String>,
}

impl Engine {
    /// Does not contact the engine.
    pub fn open(kind: ProviderKind, site: Site) -> Result<Self> {
        ensure!(kind != ProviderKind::Native, "the native provider is not an engine");
        Ok(Self { client: Client { kind }, site, architecture: OnceLock::new() })
    }

    /// Whether skiff, and not kind itself, has made a cluster of this name and owner in the engine.
    pub fn has_cluster(&self) -> Result<bool> {
        Ok(self.client.inspect::<serde::de::IgnoredAny>("volume", &self.kit_volume())?.is_some())
    }

    fn architecture(&self) -> Result<&str> {
        if let Some(known) = self.architecture.get() {
            return Ok(known);
        }
        let found = architecture(self.client.kind)?;
        Ok(self.architecture.get_or_init(|| found))
    }

    fn platform_option(&self) -> Result<String> {
        Ok(format!("--platform=linux/{}", self.architecture()?))
    }

    /// Starts the names of the cluster's helpers and volumes. No cluster's name has an underscore.
    fn prefix(&self) -> String {
        format!("{}_{}", self.site.naming.owner, self.site.name)
    }

    fn cluster_label(&self) -> String {
        format!("{}={}", &self.site.naming.cluster_label, self.site.name)
    }

    fn network(&self) -> Result<String> {
        Ok(self.state()?.network.unwrap_or_else(|| self.chosen_network()))
    }

    fn containers(&self) -> Result<Vec<Container>> {
        Container::with_label(self.client, &self.cluster_label())
    }

    fn nodes(&self) -> Result<Vec<Container>> {
        let mut nodes = self.containers()?;
        nodes.retain(swap::is_node);
        nodes.sort_by(|a, b| a.name().cmp(b.name()));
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
        let container: Option<Container> = self.client.inspect("container", name)?;
        Ok(container
            .filter(|container| container.label(&self.site.naming.cluster_label) == Some(&self.site.name)))
    }

    fn node(&self, name: &str) -> Result<Container> {
        self.find_node(name)?.with_context(|| self.no_such_node(name))
    }

    fn no_such_node(&self, name: &str) -> String {
        format!(
            "{} has no node {name} of the cluster {:?}; delete the cluster and create it again",
            self.client.name(),
            self.site.name
        )
    }

    /// Runs `verb` on each of `nodes` at once.
    fn for_each(&self, verb: &[&str], nodes: &[impl AsRef<str> + Sync]) -> Result<()> {
        in_parallel(nodes, |node| {
            let node = node.as_ref();
            self.client
                .call(verb)
                .args([node])
                .run()
                .map(drop)
                .with_context(|| format!("cannot {} {node}", verb[0]))
        })
    }

    /// Keeps this user's other skiff processes from doing `job` on the engine, until the file is dropped.
    fn lock(&self, job: &str) -> Result<std::fs::File> {
        fs_err::create_dir_all(&self.site.cache)?;
        let path = self.site.cache.join(format!("{}-{job}.lock", self.client.name()));
        let file = fs_err::File::create(path)?;
        crate::lock::take(&file)?;
        Ok(file.into())
    }
}

impl Provider for Engine {
    fn ensure_image(&self, request: &ImageRequest, reporter: &dyn Reporter) -> Result<NodeImage> {
        let wanted = skiff_image::Wanted {
            reference: request.reference.as_deref(),
            kubernetes_version: request.kubernetes_version.as_deref(),
            architecture: self.architecture()?,
        };
        let engine = skiff_image::Engine::new(self.client.name());
        let image = skiff_image::Store::new(&self.site.cache).resolve_in(&engine, &wanted, reporter)?;
        Ok(NodeImage { name: image.name, id: image.id })
    }

    fn prepare(&self, plan: &Plan, reporter: &dyn Reporter) -> Result<Vec<IpNet>> {
        let network = self.network()?;
        let ranges = self.ensure_network(&network, &plan.networking, reporter)?;
        self.update_state(|state| state.network = Some(network))?;
        Ok(ranges)
    }

    /// Docker's rule spares what stays on the bridge, and netavark's does not.
    fn has_masquerading_bridge(&self) -> bool {
        self.client.is_podman()
    }

    fn create(&self, plan: &Plan, node: NewNode<'_>, reporter: &dyn Reporter) -> Result<()> {
        self.keep_image(node.image, reporter)?;
        let name = &node.plan.name;
        let blueprint = Blueprint::new(plan, node.plan, &node.image.id, &self.network()?);
        match self.create_container(name, &blueprint) {
            Err(error) if refusal::says(&error, &["already in use"]) => {
                let left_over = self.find_node(name)?.filter(|old| old.state() == NodeState::Stopped);
                ensure!(
                    left_over.is_some_and(|old| Blueprint::of(&old).is_ok_and(|old| old.is_some())),
                    "{} already has a container named {name}; remove it, or give the cluster another name",
                    self.client.name()
                );
                self.client.remove(&[name])?;
                self.create_container(name, &blueprint)?;
            }
            result => result?,
        }
        self.put_files(name, &node.files)
    }

    fn start(&self, _: &Plan, nodes: &[&str], _: &dyn Reporter) -> Result<()> {
        let all = self.settle_restore()?;
        let find = |name: &&str| {
            all.iter().find(|node| node.name() == *name).with_context(|| self.no_such_node(name))
        };
        let wanted: Vec<_> = nodes.iter().map(find).collect::<Result<_>>()?;
        let named = |state| {
            wanted.iter().filter(|node| node.state() == state).map(|node| node.name()).collect::<Vec<_>>()
        };
        self.for_each(&["unpause"], &named(NodeState::Paused))?;
        let stopped = named(NodeState::Stopped);
        if let Some(first) = stopped.first() {
            self.refresh_kit(first)?;
        }
        self.for_each(&["start"], &stopped)?;
        self.resume_forwarding(&wanted)
    }

    fn keep_images(&self, image: &NodeImage, reporter: &dyn Reporter) -> Result<()> {
        self.keep_image(image, reporter)
    }

    fn stop(&self, grace: Duration) -> Result<()> {
        self.set_paused(false)?;
        self.remove_helpers()?;
        let limit = grace.saturating_add(STOP_GRACE).min(LONG);
        in_parallel(self.nodes_in(NodeState::Running)?, |node| {
            let stop = self.client.call(["stop", "-t", &limit.as_secs().to_string(), &node]);
            stop.deadline(limit + SHORT).run().map(drop).with_context(|| format!("cannot stop {node}"))
        })
    }

    fn set_paused(&self, paused: bool) -> Result<()> {
        let (verb, from) =
            if paused { ("pause", NodeState::Running) } else { ("unpause", NodeState::Paused) };
        self.for_each(&[verb], &self.nodes_in(from)?)
    }

    fn remove(&self, node: &str) -> Result<()> {
        self.remove_ports(|port| port.node == node)?;
        match self.find_node(node)? {
            Some(_) => self.client.remove(&[node]),
            None => Ok(()),
        }
    }

    fn delete(&self) -> Result<()> {
        // Helpers go first, because one may hold a node's volume.
        self.remove_helpers()?;
        let nodes = Container::ids_with_label(self.client, &self.cluster_label())?;
        in_parallel(&nodes, |node| self.client.remove(&[node]))?;
        self.client.call(["volume", "rm", "--force", &self.kit_volume()]).run()?;
        self.release_images()?;
        match fs_err::remove_file(self.state_path()) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn list(&self) -> Result<Vec<NodeInfo>> {
        let state = self.state()?;
        let describe = |node: &Container| {
            let mut info = node.info(&self.site.naming, state.network.as_deref());
            info.ports
                .extend(state.ports.iter().filter(|port| port.node == info.name).map(|port| port.mapping));
            info
        };
        Ok(self.nodes()?.iter().map(describe).collect())
    }

    fn command(&self, node: &str, exec: &Exec<'_>) -> Result<Command> {
        let mut command = self.client.command();
        command
            .args(["exec", "--interactive"])
            .args((exec.terminal == Terminal::Attached).then_some("--tty"));
        command.arg("--").arg(node).args(exec.argv);
        Ok(command)
    }

    fn write_files(&self, node: &str, files: &[NodeFile]) -> Result<()> {
        self.put_files(node, files)
    }

    fn copy_out(&self, node: &str, path: &str, to: &mut dyn Write) -> Result<()> {
        self.get_files(node, Path::new(path), to)
    }

    fn console(&self, node: &str) -> Result<String> {
        // A node has a terminal, which joins its two streams and adds carriage returns.
        Ok(self.client.call(["logs", "--", node]).run()?.replace("\r\n", "\n"))
    }

    fn describe(&self, node: &NodeInfo) -> Result<String> {
        self.client.call(["container", "inspect", "--", &node.name]).deadline(probe::DEADLINE).run()
    }

    fn publish(&self, node: &str, port: &PortMapping) -> Result<()> {
        self.add_port(node, port)
    }

    fn unpublish(&self, node: &str, port: &PortMapping) -> Result<()> {
        self.remove_port(node, port)
    }

    fn set_host_access(&self, address: Option<Ipv4Addr>) -> Result<()> {
        self.change_host_access(address)
    }

    fn end_relays(&self) -> Result<()> {
        self.remove_helpers()?;
        self.update_state(|state| state.relays.clear())
    }

    fn relay_to_host(&self, service: SocketAddr) -> Result<String> {
        self.add_relay(service)
    }

    fn save(&self, to: &Path) -> Result<()> {
        self.save_nodes(to)
    }

    fn save_for_undo(&self, to: &Path) -> Result<()> {
        self.keep_nodes(to)
    }

    fn make_independent(&self, saved: &Path) -> Result<()> {
        Undo::of(saved)?.map_or(Ok(()), |undo| self.save_kept_nodes(undo, saved))
    }

    fn restore(&self, from: &Path) -> Result<()> {
        match Undo::of(from)? {
            Some(undo) => self.go_back(undo),
            None => self.restore_nodes(from),
        }
    }

    fn discard(&self, saved: &Path) -> Result<()> {
        if Undo::of(saved)?.is_some() {
            self.remove_replaced()?;
        }
        Ok(fs_err::remove_dir_all(saved)?)
    }
}
