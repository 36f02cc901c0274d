//! Starts the kubelet, and lets it have each static pod when what that pod needs is there.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use skiff_kube::{Client, Credentials};
use skiff_linux::process::wait_until;
use skiff_spec::layout;
use skiff_spec::node::{NodeSpec, Request};
use skiff_spec::plan::{Flavor, Role};

use super::supervisor::Supervisor;
use super::{kubelet, log, manifests, own_service, pod_ranges, status, timers};
use crate::net::balancer::{AtFirst, Balancer, DEFAULT_PRIORITIES, DEFAULT_ROLES, Health};
use crate::net::relay::listens;

/// How long static pods are held back for an API server that is not ready.
pub const HOLD_LIMIT: Duration = Duration::from_secs(120);
const SLOW_ANSWER: Duration = Duration::from_secs(10);
/// On a machine that starts a static pod within this time, the API server is ready before its clients give up.
const QUICK_START: Duration = Duration::from_secs(2);
const ETCD_PORT: u16 = 2379;
/// The controller manager's and the scheduler's.
const API_CLIENT_ADDRESSES: [&str; 2] = ["localhost:10257", "localhost:10259"];

pub fn start(
    supervisor: &Supervisor,
    spec: &NodeSpec,
    role: Role,
    api_server: &str,
    credentials: &Credentials,
) -> Result<()> {
    status::stage("starting the kubelet");
    let has_run = kubelet::has_run();
    let (is_new, restarted) = (role == Role::ControlPlane && !has_run, role == Role::ControlPlane && has_run);
    let is_alone = spec.plan.control_planes().count() == 1;
    // API servers that seed an empty etcd together get in each other's way, and on a small machine time out.
    let first = spec.plan.control_planes().next().filter(|first| first.name != spec.name);
    let seeder = first.filter(|_| is_new && !spec.joins_etcd);
    manifests::hold(if seeder.is_some() { &manifests::API_SERVER } else { &[] })?;
    manifests::hold(&manifests::API_CLIENTS)?;

    // The kubelet needs no role, but the priority class of the static pods.
    let excused: &[_] = if has_run { &[DEFAULT_ROLES, DEFAULT_PRIORITIES] } else { &[DEFAULT_ROLES] };
    let enough = if role == Role::ControlPlane { Health::Ready } else { Health::NearlyReady };
    let gate = Balancer::new(vec![api_server.to_owned()], credentials, excused, enough)?;
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, layout::GATE_PORT));
    // A kubelet that finds volumes from its last run asks the API server about them before it starts any pod. So
    // it is refused until it has started that server.
    if !restarted {
        gate.listen(bind, AtFirst::StayOpen)?;
    }
    if role == Role::ControlPlane {
        let ranges = (is_new && is_alone).then(|| pod_ranges::plan(spec)).flatten();
        admit_controllers(&gate, api_server, ranges)?;
    }
    supervisor.add(kubelet::service(&spec.env)?)?;
    std::thread::Builder::new().spawn(|| timers::keep_slack())?;
    supervisor.add(own_service("agent", &agent_arguments(spec, role), spec))?;

    status::stage("waiting for the API server");
    if let Some(seeder) = seeder {
        let server = format!("https://{}:{}", seeder.name, layout::API_PORT);
        let client = Client::new(&Credentials { server, ..credentials.clone() })?;
        wait_until(HOLD_LIMIT, || client.get_text("/readyz").is_ok());
    }
    manifests::release(&manifests::API_SERVER)?;
    let released = Instant::now();
    if restarted {
        for server in [&format!("{}:{ETCD_PORT}", Ipv4Addr::LOCALHOST), api_server] {
            wait_for_server(|| gate.has_answered() || listens(server));
        }
        // A server that has its roles is ready a second after it first answers, which is too late to start these.
        if is_alone && released.elapsed() < QUICK_START {
            manifests::release(&manifests::API_CLIENTS)?;
            wait_until(QUICK_START, || API_CLIENT_ADDRESSES.into_iter().all(listens));
        }
        gate.listen(bind, AtFirst::Close)?;
        // Starting afresh is quicker than waiting out its back-offs.
        supervisor.handle(&Request::Restart("kubelet".into()))?;
    }
    wait_for_server(|| gate.has_answered());
    // These take about as long to start as the server still needs, and the gate holds them for any remainder. But
    // they exit after ten seconds of that, which a server that was slow to answer may well take.
    if released.elapsed() > SLOW_ANSWER {
        gate.wait(Health::Ready, HOLD_LIMIT);
    }
    manifests::release(&manifests::API_CLIENTS)
}

/// Whoever starts the node has the deadline; left alone, it goes on whenever the server comes.
fn wait_for_server(has_come: impl Fn() -> bool) {
    while !wait_until(Duration::from_secs(60), &has_come) {
        log::say("the API server does not answer yet");
    }
}

/// The controller manager is kept out while `ranges` are given to nodes, so it cannot give one away too.
fn admit_controllers(
    gate: &Arc<Balancer>,
    api_server: &str,
    ranges: Option<pod_ranges::Ranges>,
) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, layout::CONTROLLER_GATE_PORT))?;
    let (gate, server) = (Arc::clone(gate), format!("https://{api_server}"));
    std::thread::Builder::new().spawn(move || {
        if let Some(Err(error)) = ranges.map(|ranges| pod_ranges::assign(ranges, server, &gate)) {
            log::say(&format!("leaving the pod ranges to the controller manager: {error:#}"));
        }
        gate.serve_when_ready(&listener);
    })?;
    Ok(())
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
