//! The process that holds one native cluster's namespaces and published ports. Its nodes are its children.
//!
//! It stays in the host's network namespace; a thread enters the cluster's when it has work there.

mod bridge;
mod launch;
mod names;
pub(super) mod pasta;
mod ports;
mod subnet;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use skiff_linux::cgroup::Group;
use skiff_linux::process::{Identity, raise_file_limit};
use skiff_linux::user;
use skiff_spec::Fault;

use self::bridge::Bridge;
pub use self::names::GATEWAY_NAME;
use self::pasta::Pasta;
use self::ports::Ports;
use super::control::{self, Reply, Request};
use super::state::{self, ClusterDir, Network};
use crate::stored::Stored;

/// On cgroup v2, where the processes of the caller's cgroup go so that it can have children with controllers.
const CALLER_LEAF: &str = "skiff-host";

struct Supervisor {
    cache: PathBuf,
    cgroup: Option<Group>,
    bridge: Arc<Bridge>,
    ports: Ports,
    pasta: Pasta,
}

pub fn run(dir: &Path, cache: &Path, cgroup_name: &str) -> Result<()> {
    skiff_process::log::init();
    std::env::set_current_dir(dir)?;
    let dir = ClusterDir::current()?;
    let caller = Group::own()?.above(CALLER_LEAF);
    let mut record = state::Supervisor {
        process: Identity::of(std::process::id()).context("cannot read /proc")?,
        cgroup: caller.is_writable().then(|| caller.child(cgroup_name)),
        host_link: None,
    };
    record.store(&dir.supervisor())?;
    if let Some(cluster) = &record.cgroup {
        enter_cgroup(&caller, cluster).context("cannot make the cluster's cgroup")?;
    }
    raise_file_limit();
    user::become_root()?;

    let mut network = Network::require(&dir.network())?;
    let bridge = Arc::new(Bridge::build(&mut network)?);
    record.host_link.clone_from(&bridge.host_link);
    record.store(&dir.supervisor())?;
    network.store(&dir.network())?;
    names::serve(&bridge, &network)?;

    let (ports, pasta) = (Ports::new(&bridge), Pasta::new(&bridge));
    let mut supervisor = Supervisor { cache: cache.to_owned(), cgroup: record.cgroup, bridge, ports, pasta };
    for client in control::listen(&dir)?.incoming().flatten() {
        // A client that only checks whether the supervisor runs sends nothing.
        let _ = supervisor.answer(&client);
    }
    Ok(())
}

/// Keeps a cluster that starts and one that stops from rearranging the caller's cgroup at the same time.
fn lock_cgroup(caller: &Group) -> Result<Option<fs_err::File>> {
    let Some(dir) = caller.dirs.iter().find(|dir| caller.is_v2() && dir.is_v2()) else { return Ok(None) };
    let file = fs_err::File::open(&dir.path)?;
    crate::lock::take(&file)?;
    Ok(Some(file))
}

/// Moves the caller's processes back to their cgroup, if `cluster`, which is gone, was the last cluster in it.
pub fn leave_cgroup(cluster: &Group) -> Result<()> {
    let caller = cluster.parent();
    let _turn = lock_cgroup(&caller)?;
    caller.undo_delegation(CALLER_LEAF)
}

fn enter_cgroup(caller: &Group, cluster: &Group) -> Result<()> {
    let _turn = lock_cgroup(caller)?;
    let own = cluster.child("keeper");
    cluster.create()?;
    own.create()?;
    own.join()?;
    caller.delegate(CALLER_LEAF)?;
    cluster.delegate("keeper")
}

impl Supervisor {
    fn answer(&mut self, mut client: &UnixStream) -> Result<()> {
        client.set_read_timeout(Some(Duration::from_secs(5)))?;
        let mut line = String::new();
        BufReader::new(client).read_line(&mut line)?;
        let starting = match serde_json::from_str(&line)? {
            Request::Start(nodes) => nodes,
            Request::Reload => Vec::new(),
        };
        let reply = match self.converge(&starting) {
            Ok(warnings) => Reply::Done { warnings },
            Err(error) => Fault::find(&error)
                .map_or_else(|| Reply::Failed(format!("{error:#}")), |fault| Reply::Fault(fault.clone())),
        };
        Ok(writeln!(client, "{}", serde_json::to_string(&reply)?)?)
    }

    /// Makes ports and the uplink match the stored state, and starts the named nodes.
    fn converge(&mut self, starting: &[String]) -> Result<Vec<String>> {
        let cluster = ClusterDir::current()?;
        let (network, nodes) = (Network::require(&cluster.network())?, cluster.nodes()?);
        self.bridge.route_from_host(&network.routes)?;
        self.ports.follow(&network, nodes.iter().map(|(_, node)| node))?;
        for (dir, node) in
            nodes.iter().filter(|(dir, node)| starting.contains(&node.plan.name) && dir.running().is_none())
        {
            launch::start(self, &network, dir, node)
                .with_context(|| format!("cannot start {}", node.plan.name))?;
        }
        let roots: Vec<PathBuf> = nodes.iter().map(|(dir, node)| dir.image(node)).collect();
        if roots.is_empty() {
            return Ok(Vec::new());
        }
        let cached = skiff_image::Store::new(&self.cache).pasta_roots().unwrap_or_default();
        let roots = [roots, cached].concat();
        let offline = self.pasta.follow(&network, &roots).err();
        Ok(offline
            .map(|error| format!("the cluster cannot reach beyond this host: {error:#}"))
            .into_iter()
            .collect())
    }
}
