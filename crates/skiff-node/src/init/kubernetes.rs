//! Starts Kubernetes in the node, in an order in which nobody has to back off.
//!
//! A client that finds no API server waits longer after each try, and so may come many seconds late. The controller
//! manager, the scheduler and the kubelet are therefore started, or started afresh, when the server is there.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use skiff_kube::object::{resource_version, text};
use skiff_kube::{ApiError, Client, Credentials};
use skiff_linux::process::wait_until;
use skiff_spec::layout;
use skiff_spec::node::{Facts, NodeSpec, ServiceRequest};
use skiff_spec::plan::Role;

use super::supervisor::Supervisor;
use super::{kubeadm, kubelet, manifests, migration, own_service, status};

/// After waiting this long for the API server, the next step is taken without it.
const PATIENCE: Duration = Duration::from_secs(120);
const BETWEEN_PROBES: Duration = Duration::from_millis(50);
const REQUEST_LIMIT: Duration = Duration::from_secs(5);

/// `credentials` are the agent's.
pub(super) fn start(
    supervisor: &Supervisor,
    spec: &NodeSpec,
    role: Role,
    facts: &Facts,
    mut credentials: Credentials,
) -> Result<()> {
    let is_control_plane = role == Role::ControlPlane;
    if is_control_plane {
        let address = *facts.addresses.first().context("the node has no address")?;
        credentials.server = format!("https://{}", SocketAddr::new(address, layout::API_PORT));
    }
    let api = Client::new(&credentials)?.with_timeout(REQUEST_LIMIT);
    supervisor.register(kubelet::service(spec)?)?;

    if kubeadm::has_run() {
        kubeadm::refresh(facts, is_control_plane)?;
        migration::dial_directly(&credentials.server)?;
        if is_control_plane {
            start_api_server(supervisor, &api)?;
            release_leases(&manifests::API_CLIENTS);
            manifests::release_all()?;
        } else {
            wait_for("the API server", || api.get_text("/readyz").is_ok());
            supervisor.handle(&ServiceRequest::Start(kubelet::NAME.into()))?;
        }
    } else {
        // kubeadm starts the kubelet with systemctl, which knows a service once it has a state.
        supervisor.handle(&ServiceRequest::Stop(kubelet::NAME.into()))?;
        if spec.plan.control_planes().next().is_some_and(|first| first.name == spec.name) {
            let starter = move |supervisor: &Supervisor| {
                let started = start_api_server(supervisor, &api);
                started.and(manifests::release_all())
            };
            supervisor.on_next_start(kubelet::NAME, Box::new(starter));
            kubeadm::init(spec, facts)?;
        } else {
            kubeadm::join(spec, facts)?;
        }
    }
    supervisor.add(own_service("agent", &agent_arguments(spec, role), spec))
}

/// Has the kubelet start etcd and the API server alone. Their clients' manifests stay held.
fn start_api_server(supervisor: &Supervisor, api: &Client) -> Result<()> {
    manifests::release_all()?;
    manifests::hold(&manifests::API_CLIENTS)?;
    supervisor.handle(&ServiceRequest::Start(kubelet::NAME.into()))?;
    wait_for("the API server to answer", || match api.get_text("/readyz") {
        Ok(_) => true,
        Err(error) => ApiError::find(&error).is_some(),
    });
    supervisor.handle(&ServiceRequest::Restart(kubelet::NAME.into()))?;
    wait_for("the API server to be ready", || api.get_text("/readyz").is_ok());
    Ok(())
}

fn wait_for(what: &str, has_come: impl Fn() -> bool) {
    status::stage(&format!("waiting for {what}"));
    let probe = || {
        has_come() || {
            std::thread::sleep(BETWEEN_PROBES);
            false
        }
    };
    if !wait_until(PATIENCE, probe) {
        tracing::warn!("going on after {PATIENCE:?} of waiting for {what}");
    }
}

/// Runs `skiff node controllers release`, after `skiff node controllers hold` has ended the controller manager.
pub fn resume_controller_manager() -> Result<()> {
    release_leases(&[manifests::CONTROLLER_MANAGER]);
    manifests::release_all()
}

/// Gives up the leader's lease of each of this node's `components`, which have ended. Their successors would
/// otherwise wait fifteen seconds for it to run out, which is also all that a failure here costs.
fn release_leases(components: &[&str]) {
    let release = |component: &str| -> Result<()> {
        let client =
            Client::from_kubeconfig(Path::new(layout::ADMIN_KUBECONFIG))?.with_timeout(REQUEST_LIMIT);
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{component}");
        let Some(lease) = client.get_opt(&path)? else { return Ok(()) };
        let holder = text(&lease, "/spec/holderIdentity").split_once('_').map(|(host, _)| host.as_bytes());
        if holder == Some(rustix::system::uname().nodename().to_bytes()) {
            let unchanged = json!({"resourceVersion": resource_version(&lease)});
            client.merge_patch(&path, &json!({"metadata": unchanged, "spec": {"holderIdentity": ""}}))?;
        }
        Ok(())
    };
    for component in components {
        if let Err(error) = release(component) {
            tracing::warn!("the lease of {component} is left to run out: {error:#}");
        }
    }
}

fn agent_arguments(spec: &NodeSpec, role: Role) -> Vec<&'static str> {
    // Under kind's name the pod network runs in the DaemonSet that kind's users expect.
    let network = !spec.plan.networking.disable_default_cni && !spec.plan.networking.in_daemon_set;
    let optional = [(network, "network"), (role == Role::ControlPlane, "cluster")];
    ["agent", "node"]
        .into_iter()
        .chain(optional.into_iter().filter_map(|(on, name)| on.then_some(name)))
        .collect()
}
