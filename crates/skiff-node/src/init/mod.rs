//! Boots a node, as a list of steps, and shuts it down.

mod certificates;
mod cni;
mod containerd;
mod facts;
mod images;
mod kernel;
mod kubeadm;
mod kubelet;
mod log;
mod manifests;
mod network;
pub mod processes;
pub mod reaper;
mod seed;
pub mod status;
mod storage;
mod supervisor;
mod system;
mod userland;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skiff_kube::{Client, Credentials};
use skiff_linux::process::wait_until;
use skiff_spec::layout;
use skiff_spec::node::{NodeSpec, Request, Status};
use skiff_spec::plan::{Flavor, Role};

use self::supervisor::{Definition, Supervisor};
use crate::net::balancer::{AtFirst, Balancer};
use crate::net::relay::on_every_address;

/// How long pods get to end by themselves when the node stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// How long a control plane lets the first one have etcd to itself.
const SEEDING_LIMIT: Duration = Duration::from_secs(120);
const SLOW_ANSWER: Duration = Duration::from_secs(10);

/// Runs `skiff node boot`, the child of the node's first process.
pub fn boot() -> Result<()> {
    ensure!(
        rustix::process::getppid().is_some_and(|parent| parent.is_init()),
        "only a node's init may boot it"
    );
    let mut signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM])?;
    let booted = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    status::update(|status| status.booted = booted);
    let supervisor = Arc::new(Supervisor::default());
    let booting = Arc::clone(&supervisor);
    // A node that fails to boot stays up, so that its status and logs can be read.
    std::thread::Builder::new().spawn(move || match steps(&booting) {
        Ok(()) => status::stage(Status::RUNNING),
        Err(error) => {
            log::say(&format!("cannot start the node: {error:#}"));
            status::update(|status| status.failure = Some(format!("{error:#}")));
        }
    })?;
    signals.forever().next();
    status::stage("stopping");
    supervisor.halt();
    processes::end_all(SHUTDOWN_GRACE);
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
        let servers = spec.plan.control_planes().map(|node| format!("{}:{}", node.name, layout::API_PORT));
        let bind = || on_every_address(|address| TcpListener::bind((address, layout::API_PORT)));
        return Balancer::spawn(bind, AtFirst::Hold, servers.collect(), &credentials).map(drop);
    }

    kernel::prepare()?;
    userland::prepare()?;
    let cgroups = kernel::prepare_cgroups()?;
    let legacy_iptables = network::prepare(&spec)?;
    let snapshotter = storage::choose_snapshotter(spec.snapshotter.as_deref())?;
    supervisor.listen()?;

    status::stage("starting containerd");
    supervisor.add(own_service("registry", &["node", "registry"], &spec))?;
    seed::plant(&spec, role, &snapshotter)?;
    containerd::configure(&spec.plan.containerd_patches, &snapshotter, cgroups.is_some())?;
    supervisor.add(containerd::service(&spec.env))?;
    if spec.plan.networking.disable_default_cni {
        cni::reload_on_change().context("cannot watch for a network configuration")?;
    }
    images::import(role, &snapshotter)?;

    status::stage("running kubeadm");
    let facts = facts::gather(addresses, cgroups.as_ref(), legacy_iptables)?;
    kubeadm::configure(&spec, &facts)?;
    let api_server = match (role, facts.addresses.first(), spec.plan.api_node()) {
        (Role::Worker, _, Some(node)) => format!("{}:{}", node.name, layout::API_PORT),
        (_, address, _) => {
            SocketAddr::new(*address.context("the node has no address")?, layout::API_PORT).to_string()
        }
    };
    status::update(|status| status.facts = Some(facts));

    start_kubernetes(supervisor, &spec, role, api_server, &credentials)
}

/// Starts the kubelet, and lets it have each static pod when what that pod needs is there.
fn start_kubernetes(
    supervisor: &Supervisor,
    spec: &NodeSpec,
    role: Role,
    api_server: String,
    credentials: &Credentials,
) -> Result<()> {
    status::stage("starting the kubelet");
    let restarted = role == Role::ControlPlane && kubelet::has_run();
    // API servers that seed an empty etcd together get in each other's way, and on a small machine time out.
    let first = spec.plan.control_planes().next().filter(|first| first.name != spec.name);
    let seeder = first.filter(|_| role == Role::ControlPlane && !restarted && !spec.joins_etcd);
    manifests::hold(if seeder.is_some() { &manifests::API_SERVER } else { &[] })?;
    manifests::hold(&manifests::API_CLIENTS)?;

    // A kubelet that finds volumes from its last run asks the API server about them before it starts any pod.
    let at_first = if restarted { AtFirst::Refuse } else { AtFirst::Hold };
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, layout::GATE_PORT));
    let gate = Balancer::spawn(bind, at_first, vec![api_server], credentials)?;
    supervisor.add(kubelet::service(&spec.env)?)?;
    supervisor.add(own_service("agent", &agent_arguments(spec, role), spec))?;

    status::stage("waiting for the API server");
    if let Some(seeder) = seeder {
        let server = format!("https://{}:{}", seeder.name, layout::API_PORT);
        let client = Client::new(&Credentials { server, ..credentials.clone() })?;
        wait_until(SEEDING_LIMIT, || client.get_text("/readyz").is_ok());
    }
    manifests::release(&manifests::API_SERVER)?;
    let released = Instant::now();
    // Whoever starts the node has the deadline; left alone, it goes on whenever the server comes.
    while !wait_until(Duration::from_secs(60), || gate.has_answered()) {
        log::say("the API server does not answer yet");
    }
    if restarted {
        // Starting afresh is quicker than waiting out its back-offs.
        supervisor.handle(&Request::Restart("kubelet".into()))?;
    }
    // These take about as long to start as the server still needs, and the gate holds them for any remainder. But
    // they exit after ten seconds of that, which a server that was slow to answer may well take.
    if released.elapsed() > SLOW_ANSWER {
        gate.wait(SEEDING_LIMIT);
    }
    manifests::release(&manifests::API_CLIENTS)
}

fn read_spec() -> Result<NodeSpec> {
    let spec: NodeSpec =
        serde_json::from_slice(&fs_err::read(layout::NODE_SPEC)?).context(layout::NODE_SPEC)?;
    ensure!(spec.format <= NodeSpec::FORMAT, "{} was written by a newer skiff", layout::NODE_SPEC);
    Ok(spec)
}

fn agent_arguments(spec: &NodeSpec, role: Role) -> Vec<&'static str> {
    // Under kind's name the pod network runs in the DaemonSet that kind's users expect.
    let network = !spec.plan.networking.disable_default_cni && spec.plan.flavor != Flavor::Kind;
    let optional = [(network, "network"), (role == Role::ControlPlane, "cluster")];
    ["agent", "node"]
        .into_iter()
        .chain(optional.into_iter().filter_map(|(on, name)| on.then_some(name)))
        .collect()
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
    seed::with_bare_containerd(|| images::import(Role::ControlPlane, storage::OVERLAY))
}
