//! Nodes as sets of namespaces over an overlay of the node image, with no engine.

mod control;
mod images;
mod keeper;
mod link;
mod state;
mod task;

use std::ffi::OsString;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use skiff_image::{Store, Wanted, host_architecture};
use skiff_linux::cgroup::Group;
use skiff_linux::mountinfo;
use skiff_linux::process::Signal;
use skiff_process::Reporter;
use skiff_spec::plan::{Plan, PortMapping, Protocol};

use self::control::Request;
use self::state::{ClusterDir, Network, Node, NodeDir};
use crate::kit::Kit;
use crate::stored::Stored;
use crate::{Exec, ImageRequest, NewNode, NodeFile, NodeImage, NodeInfo, NodeState, Provider, Site};

/// How long a node gets to shut down, once its pods have ended, before it is killed.
const STOP_GRACE: Duration = Duration::from_secs(10);

/// Runs `skiff native ...`: the keeper, and the tasks that need a process of their own.
pub fn main(args: Vec<OsString>) -> ExitCode {
    task::dispatch(&args).unwrap_or_else(|error| skiff_node::exit_code(Err(error)))
}

pub struct Native {
    site: Site,
    dir: ClusterDir,
}

impl Native {
    pub fn open(site: Site) -> Self {
        Self { dir: ClusterDir(site.dir.join("native")), site }
    }

    fn node(&self, name: &str) -> Result<(NodeDir, Node)> {
        let found = self.dir.nodes()?.into_iter().find(|(_, node)| node.plan.name == name);
        found.with_context(|| format!("cluster {:?} has no node {name:?}", self.site.name))
    }

    /// Records a node under the lowest free number, preferring its place in the plan.
    fn add_record(&self, plan: &Plan, new: &NewNode<'_>) -> Result<NodeDir> {
        let dir = self.dir.node(&new.plan.name);
        fs_err::create_dir_all(&dir.0)?;
        let nodes = fs_err::File::open(self.dir.nodes_dir())?;
        crate::lock::take(&nodes)?;
        let taken: Vec<u8> = self.dir.nodes()?.iter().map(|(_, node)| node.number).collect();
        let all = Node::FIRST_NUMBER..=Node::LAST_NUMBER;
        let place = plan.nodes.iter().position(|node| node.name == new.plan.name).unwrap_or(0);
        let number = all.clone().skip(place).chain(all.clone()).find(|number| !taken.contains(number));
        let node = Node {
            plan: new.plan.clone(),
            number: number.with_context(|| format!("a native cluster has at most {} nodes", all.len()))?,
            image_name: new.image.name.clone(),
            image_root: self.cached_root(&new.image.id)?,
            published: Vec::new(),
        };
        node.store(&dir.record())?;
        Ok(dir)
    }

    /// Gives a stopped node this build of skiff.
    fn refresh(&self, name: &str) -> Result<()> {
        let (dir, _) = self.node(name)?;
        if dir.running().is_some() {
            return Ok(());
        }
        Kit::for_architecture(host_architecture(), &self.site.cache)?.place_at(&dir.kit())
    }

    /// Changes a file that the keeper follows, and changes it back if the keeper cannot.
    fn change<T: Stored + Clone>(&self, path: &Path, change: impl FnOnce(&mut T)) -> Result<()> {
        let before = T::require(path)?;
        let mut after = before.clone();
        change(&mut after);
        after.store(path)?;
        control::ask_if_running(&self.dir, &Request::Reload).inspect_err(|_| drop(before.store(path)))
    }

    fn cgroups(&self) -> Vec<Option<Group>> {
        self.dir.node_dirs().filter_map(|dir| dir.running()).map(|running| running.cgroup).collect()
    }
}

/// Ends nodes, waiting at most `grace` for them to shut down.
fn end_nodes(nodes: impl Iterator<Item = NodeDir>, grace: Duration) -> Result<()> {
    let running: Vec<_> = nodes.filter_map(|dir| dir.running()).collect();
    for (signal, limit) in [(Signal::TERM, grace), (Signal::KILL, Duration::from_secs(120))] {
        if !limit.is_zero() {
            running.iter().try_for_each(|node| node.init.signal(signal))?;
            skiff_linux::process::wait_until(limit, || {
                let mut alive = running.iter().filter(|node| node.init.is_alive()).peekable();
                let done = alive.peek().is_none();
                alive.filter_map(|node| node.cgroup.as_ref()).for_each(Group::thaw_all);
                done
            });
        }
    }
    for node in &running {
        ensure!(
            !node.init.is_alive(),
            "a node's init, process {}, does not end; it may be stuck on a mount",
            node.init.pid
        );
    }
    Ok(())
}

/// Replaces the directory of stopped nodes `target`, in one step, with a copy of `source`.
fn replace_with_copy(target: &Path, source: &Path) -> Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    let other = target.with_extension("other");
    task::remove(&other)?;
    let swapped = task::copy(source, &other).and_then(|()| {
        renameat_with(CWD, &other, CWD, target, RenameFlags::EXCHANGE)?;
        Ok(crate::stored::sync_parent(target)?)
    });
    // Whichever is left over: an unfinished copy, or the nodes that were replaced.
    let _ = task::remove(&other);
    swapped
}

impl Provider for Native {
    fn ensure_image(&self, request: &ImageRequest, reporter: &dyn Reporter) -> Result<NodeImage> {
        let wanted = Wanted {
            reference: request.reference.as_deref(),
            kubernetes_version: request.kubernetes_version.as_deref(),
            architecture: host_architecture(),
        };
        let store = Store::new(&self.site.cache);
        let image = store.resolve(&wanted, reporter)?;
        // Without pasta the cluster still works, offline, and the keeper says so.
        store.ensure_pasta(reporter).unwrap_or_else(|error| reporter.debug(1, &format!("{error:#}")));
        Ok(NodeImage { id: image.id, name: image.name })
    }

    fn prepare(&self, plan: &Plan, _: &dyn Reporter) -> Result<Vec<IpNet>> {
        let mut ports = plan.nodes.iter().flat_map(|node| &node.ports);
        ensure!(
            ports.all(|port| port.protocol != Protocol::Sctp),
            "the native provider cannot publish SCTP ports; use --provider docker"
        );
        if !control::is_running(&self.dir) {
            fs_err::create_dir_all(&self.dir.0)?;
            // A keeper that was killed leaves its cgroups, and nodes that are still ending.
            end_nodes(self.dir.node_dirs(), Duration::ZERO)?;
            control::stop(&self.dir)?;
            Network::update(&self.dir.network(), |network| {
                network.family = plan.networking.ip_family;
                network.inner_ranges =
                    [&plan.networking.pod_subnets[..], &plan.networking.service_subnets].concat();
            })?;
            control::start(&self.dir, &self.site)?;
        }
        Ok(Network::require(&self.dir.network())?.interface(0))
    }

    fn create(&self, plan: &Plan, node: NewNode<'_>, reporter: &dyn Reporter) -> Result<()> {
        task::remove(&self.dir.node(&node.plan.name).0)?;
        for mount in node.plan.mounts.iter().filter(|mount| !mount.host_path.exists()) {
            // As Docker does for kind.
            fs_err::create_dir_all(&mount.host_path)?;
        }
        self.keep_image(node.image, reporter)?;
        let dir = self.add_record(plan, &node)?;
        self.refresh(&node.plan.name)?;
        let notes = task::make(&dir)?;
        if plan.nodes.first() == Some(node.plan) {
            notes.lines().for_each(|note| reporter.debug(1, note));
            if mountinfo::holding(&mountinfo::read()?, Path::new("/")).is_some_and(|root| !root.shared) {
                reporter
                    .note("Adapted to mount-not-shared: / is a private mount; nodes share their own mounts");
            }
        }
        task::write(&dir, &node.files)
    }

    fn start(&self, plan: &Plan, nodes: &[&str], reporter: &dyn Reporter) -> Result<()> {
        self.prepare(plan, reporter)?;
        nodes.iter().try_for_each(|name| self.refresh(name))?;
        let warnings =
            control::ask(&self.dir, &Request::Start(nodes.iter().map(|name| (*name).to_owned()).collect()))?;
        warnings.iter().for_each(|warning| reporter.warn(warning));
        Ok(())
    }

    fn keep_images(&self, image: &NodeImage, reporter: &dyn Reporter) -> Result<()> {
        self.keep_images_of_nodes(reporter)?;
        self.keep_image(image, reporter)
    }

    fn cached_images(&self) -> Result<Vec<String>> {
        Ok(self.dir.nodes()?.iter().map(|(_, node)| node.image_id().to_string_lossy().into_owned()).collect())
    }

    fn stop(&self, grace: Duration) -> Result<()> {
        end_nodes(self.dir.node_dirs(), grace.saturating_add(STOP_GRACE))?;
        control::stop(&self.dir)?;
        // The cache may be cleared before the next start, which tries again and reports a failure.
        if self.dir.nodes().is_ok_and(|nodes| nodes.iter().all(|(_, node)| node.image_root.exists())) {
            let _ = self.keep_images_of_nodes(&skiff_process::Silent);
        }
        Ok(())
    }

    fn set_paused(&self, paused: bool) -> Result<()> {
        let missing = "pausing needs cgroups of your own; run `skiff doctor`, or use `skiff stop`";
        self.cgroups().into_iter().try_for_each(|cgroup| cgroup.context(missing)?.set_frozen(paused))
    }

    fn remove(&self, node: &str) -> Result<()> {
        let dir = self.dir.node(node);
        let cgroup = dir.running().and_then(|running| running.cgroup);
        end_nodes([dir.clone()].into_iter(), Duration::ZERO)?;
        cgroup.iter().try_for_each(Group::remove)?;
        task::remove(&dir.0)?;
        control::ask_if_running(&self.dir, &Request::Reload)
    }

    fn delete(&self) -> Result<()> {
        end_nodes(self.dir.node_dirs(), Duration::ZERO)?;
        control::stop(&self.dir)?;
        task::remove(&self.dir.0)
    }

    fn list(&self) -> Result<Vec<NodeInfo>> {
        let network = Network::load(&self.dir.network())?.unwrap_or_default();
        let info = |(dir, node): (NodeDir, Node)| {
            let state = match dir.running() {
                Some(running) if running.cgroup.as_ref().is_some_and(Group::is_frozen) => NodeState::Paused,
                Some(_) => NodeState::Running,
                None => NodeState::Stopped,
            };
            let addresses =
                if state == NodeState::Stopped { Vec::new() } else { network.addresses(node.number) };
            NodeInfo {
                state,
                addresses,
                ports: node.ports().copied().collect(),
                role: node.plan.role,
                name: node.plan.name,
            }
        };
        Ok(self.dir.nodes()?.into_iter().map(info).collect())
    }

    fn command(&self, node: &str, exec: &Exec<'_>) -> Result<Command> {
        let (dir, _) = self.node(node)?;
        let running =
            dir.running().with_context(|| format!("node {node:?} is not running; run `skiff start`"))?;
        ensure!(
            !running.cgroup.is_some_and(|cgroup| cgroup.is_frozen()),
            "node {node:?} is paused; run `skiff unpause`"
        );
        Ok(task::enter(&dir, exec.argv))
    }

    fn write_files(&self, node: &str, files: &[NodeFile]) -> Result<()> {
        task::write(&self.node(node)?.0, files)
    }

    fn copy_out(&self, node: &str, path: &str, to: &mut dyn Write) -> Result<()> {
        task::read(&self.node(node)?.0, path, to)
    }

    fn can_link(&self) -> bool {
        true
    }

    fn link(&self, from: &str, to: &str, path: &str) -> Result<()> {
        link::in_var(&self.dir.node(from), &self.dir.node(to), Path::new(path))
    }

    fn console(&self, node: &str) -> Result<String> {
        let logs = [self.node(node)?.0.console(), self.dir.keeper_log()]
            .map(|log| std::fs::read(log).unwrap_or_default());
        Ok(String::from_utf8_lossy(&logs.concat()).into_owned())
    }

    fn publish(&self, node: &str, port: &PortMapping) -> Result<()> {
        self.change(&self.node(node)?.0.record(), |node: &mut Node| {
            if !node.ports().any(|known| known == port) {
                node.published.push(*port);
            }
        })
    }

    fn unpublish(&self, node: &str, port: &PortMapping) -> Result<()> {
        self.change(&self.node(node)?.0.record(), |node: &mut Node| {
            node.plan.ports.retain(|known| known != port);
            node.published.retain(|known| known != port);
        })
    }

    fn set_host_access(&self, address: Option<Ipv4Addr>) -> Result<()> {
        self.change(&self.dir.network(), |network: &mut Network| network.host_access = address)
    }

    fn set_routes(&self, ranges: &[IpNet]) -> Result<bool> {
        let linked =
            state::Keeper::load(&self.dir.keeper())?.is_some_and(|keeper| keeper.host_link.is_some());
        if linked {
            self.change(&self.dir.network(), |network: &mut Network| network.routes = ranges.to_vec())?;
        }
        Ok(linked)
    }

    fn end_relays(&self) -> Result<()> {
        self.change(&self.dir.network(), |network: &mut Network| network.relays.clear())
    }

    fn relay_to_host(&self, service: SocketAddr) -> Result<String> {
        self.change(&self.dir.network(), |network: &mut Network| {
            network.relays.retain(|known| known.port() != service.port());
            network.relays.push(service);
        })?;
        Ok(format!("{}:{}", keeper::GATEWAY_NAME, service.port()))
    }

    fn save(&self, to: &Path) -> Result<()> {
        task::copy(&self.dir.nodes_dir(), to)
    }

    fn save_for_undo(&self, to: &Path) -> Result<()> {
        task::link(&self.dir.nodes_dir(), to)
    }

    fn make_independent(&self, saved: &Path) -> Result<()> {
        replace_with_copy(saved, saved)
    }

    fn restore(&self, from: &Path) -> Result<()> {
        replace_with_copy(&self.dir.nodes_dir(), from)
    }

    fn discard(&self, saved: &Path) -> Result<()> {
        task::remove(saved)
    }
}
