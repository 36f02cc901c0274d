//! Boots a node, as a list of steps, and shuts it down.

mod certificates;
mod cni;
pub mod containerd;
pub mod control;
mod facts;
mod images;
mod kernel;
pub mod kubeadm;
pub mod kubelet;
pub mod kubernetes;
pub mod log;
pub mod manifests;
mod migration;
pub mod network;
pub mod processes;
pub mod reaper;
mod seed;
pub mod shutdown;
pub mod status;
mod storage;
mod supervisor;
pub mod system;
mod userland;

use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skiff_kube::Credentials;
use skiff_linux::process::wait_until;
use skiff_spec::layout;
use skiff_spec::node::{NodeSpec, Status};
use skiff_spec::plan::Role;

use self::supervisor::{Definition, Supervisor};
use crate::balancer;

/// How long a worker waits for the API server to open its port. From then on the server leaves a core free, and
/// needs longer than a worker does.
const HEAD_START: Duration = Duration::from_secs(3);
const BETWEEN_DIALS: Duration = Duration::from_millis(100);

/// Runs `skiff node boot`, the child of the node's first process.
pub fn boot() -> Result<()> {
    ensure!(
        rustix::process::getppid().is_some_and(|parent| parent.is_init()),
        "only a node's init may boot it"
    );
    log::to_console_and_file();
    let mut signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM])?;
    let booted = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    status::update(|status| status.booted = booted);
    let supervisor = Arc::new(Supervisor::default());
    let booting = Arc::clone(&supervisor);
    // A node that fails to boot stays up, so that its status and logs can be read.
    std::thread::Builder::new().spawn(move || match steps(&booting) {
        Ok(()) => status::stage(Status::RUNNING),
        Err(error) => {
            tracing::warn!("cannot start the node: {error:#}");
            status::update(|status| status.failure = Some(format!("{error:#}")));
        }
    })?;
    signals.forever().next();
    shutdown::run(&supervisor);
    Ok(())
}

fn steps(supervisor: &Arc<Supervisor>) -> Result<()> {
    status::stage("preparing the node");
    let spec = read_spec()?;
    let role = spec.plan.node(&spec.name).context("the plan lacks this node")?.role;
    let addresses = network::addresses(&spec)?;
    status::update(|status| status.addresses.clone_from(&addresses));
    let credentials = Credentials::from_kubeconfig(Path::new(layout::AGENT_KUBECONFIG))?;
    if role == Role::LoadBalancer {
        return balancer::serve(credentials, || {
            let spec = read_spec()?;
            Ok(spec.plan.control_planes().map(|node| format!("{}:{}", node.name, layout::API_PORT)).collect())
        });
    }

    system::remove_tree(layout::COPIED_DIR)?;
    kernel::prepare()?;
    userland::prepare()?;
    let cgroups = kernel::prepare_cgroups()?;
    network::prepare(&spec)?;
    let snapshotter = storage::choose_snapshotter(spec.snapshotter.as_deref())?;
    supervisor.listen()?;

    if let Some(server) = spec.plan.api_node().filter(|_| role == Role::Worker) {
        status::stage("giving way to the control plane");
        let server = format!("{}:{}", server.name, layout::API_PORT);
        wait_until(HEAD_START, || {
            // Each try asks the resolver too, which would cost the control plane more than waiting saves it.
            std::thread::sleep(BETWEEN_DIALS);
            listens(&server)
        });
    }

    status::stage("starting containerd");
    supervisor.add(own_service("registry", &["node", "registry"], &spec))?;
    seed::plant(&spec, role, &snapshotter)?;
    containerd::configure(&spec.plan.containerd_patches, &snapshotter, cgroups.is_some())?;
    supervisor.add(containerd::service(&spec.env))?;
    if spec.plan.networking.disable_default_cni {
        cni::reload_on_change().context("cannot watch for a network configuration")?;
    }
    images::import(role, &containerd::configured_snapshotter().unwrap_or(snapshotter))?;

    let facts = facts::gather(addresses, cgroups.as_ref())?;
    status::update(|status| status.facts = Some(facts.clone()));
    kubernetes::start(supervisor, &spec, role, &facts, credentials)
}

fn listens(server: &str) -> bool {
    let dial = |address| TcpStream::connect_timeout(&address, Duration::from_millis(200)).is_ok();
    server.to_socket_addrs().is_ok_and(|mut addresses| addresses.any(dial))
}

pub fn read_spec() -> Result<NodeSpec> {
    let spec: NodeSpec =
        serde_json::from_slice(&fs_err::read(layout::NODE_SPEC)?).context(layout::NODE_SPEC)?;
    ensure!(spec.format <= NodeSpec::FORMAT, "{} was written by a newer skiff", layout::NODE_SPEC);
    Ok(spec)
}

fn own_service(name: &'static str, args: &[&'static str], spec: &NodeSpec) -> Definition {
    let (args, env) = (args.to_vec(), spec.env.clone());
    let command = move || {
        let mut command = system::command(layout::BINARY);
        command.args(&args).envs(&env);
        command
    };
    Definition { name, command: Box::new(command), is_ready: || true }
}

/// Runs `skiff node unpack`: leaves every preloaded image unpacked in containerd's directory, for nodes to share.
pub fn unpack_images() -> Result<()> {
    seed::unpack(Role::ControlPlane)
}
