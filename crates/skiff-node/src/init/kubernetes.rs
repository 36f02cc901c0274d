//! Starts Kubernetes in the node, in an order in which nobody has to back off.
//!
//! A client that finds no API server waits longer after each try, and so may come many seconds late. The kubelet is
//! therefore started afresh when the server first answers. The server then idles for a second before it makes its
//! roles and is ready. The controller manager and the scheduler use that second to start.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use skiff_kube::blocking::Client;
use skiff_kube::{ApiError, Credentials};
use skiff_linux::file_lease::FileLease;
use skiff_process::Silent;
use skiff_process::wait::Wait;
use skiff_spec::layout;
use skiff_spec::node::ServiceRequest;

use super::supervisor::Supervisor;
use super::{kubelet, manifests, status, system};

/// After waiting this long for the API server, the next step is taken without it. It is what kubeadm allows.
pub(super) const PATIENCE: Duration = Duration::from_secs(240);
pub(super) const BETWEEN_PROBES: Duration = Duration::from_millis(50);
const REQUEST_LIMIT: Duration = Duration::from_secs(5);
/// Those of the controller manager and the scheduler, which each opens when it has done all that it can do alone.
const CLIENTS_KUBECONFIGS: [&str; 2] =
    ["/etc/kubernetes/controller-manager.conf", "/etc/kubernetes/scheduler.conf"];

pub(super) fn client(credentials: &Credentials) -> Result<Client> {
    Ok(Client::new(credentials)?.with_timeout(REQUEST_LIMIT))
}

/// A client of `server` with the identity in the file `kubeconfig`.
pub(super) fn client_as(kubeconfig: &str, server: &str) -> Result<Client> {
    client(&Credentials { server: server.to_owned(), ..Credentials::from_kubeconfig(Path::new(kubeconfig))? })
}

/// `before_pods` comes before the kubelet is started afresh, to run the pods that the API has for it.
pub(super) fn restart_control_plane(
    supervisor: &Supervisor,
    credentials: &Credentials,
    before_pods: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (api, ended) = (client(credentials)?, Timestamp::now());
    start_kubelet_without(supervisor, &manifests::API_CLIENTS)?;
    let clients = start_clients(supervisor, &api, before_pods)?;
    await_ready(&api);
    release_leases(&manifests::API_CLIENTS, ended);
    clients.admit()
}

pub(super) fn restart_worker(supervisor: &Supervisor, credentials: &Credentials) -> Result<()> {
    await_ready(&client(credentials)?);
    supervisor.handle(&ServiceRequest::Start(kubelet::NAME.into()))
}

/// The controller manager and the scheduler, while they must not call the API server yet.
pub(super) struct HeldClients(Vec<FileLease>);

impl HeldClients {
    /// Lets them start, and wait where they open their kubeconfigs. Failing that, their manifests stay held.
    fn start() -> Result<Self> {
        match CLIENTS_KUBECONFIGS.iter().map(|file| FileLease::take(Path::new(file))).collect() {
            Ok(leases) => manifests::release_all().map(|()| Self(leases)),
            Err(error) => {
                tracing::info!("the API server's clients start when it is ready: {error:#}");
                Ok(Self(Vec::new()))
            }
        }
    }

    pub fn admit(self) -> Result<()> {
        drop(self.0);
        manifests::release_all()
    }
}

/// Has the kubelet start every static pod but the `held` ones.
pub(super) fn start_kubelet_without(supervisor: &Supervisor, held: &[&str]) -> Result<()> {
    manifests::release_all()?;
    manifests::hold(held)?;
    supervisor.handle(&ServiceRequest::Start(kubelet::NAME.into()))
}

/// Starts the kubelet afresh, with the API server's other clients, when the server first answers.
pub(super) fn start_clients(
    supervisor: &Supervisor,
    api: &Client,
    before_pods: impl FnOnce() -> Result<()>,
) -> Result<HeldClients> {
    wait_for("the API server to answer", || match api.get_text("/readyz") {
        Err(error) if ApiError::find(&error).is_none() => Err(error),
        _ => Ok(()),
    });
    before_pods()?;
    supervisor.handle(&ServiceRequest::Stop(kubelet::NAME.into()))?;
    let clients = HeldClients::start()?;
    supervisor.handle(&ServiceRequest::Start(kubelet::NAME.into()))?;
    Ok(clients)
}

pub fn probe_api_server() -> Result<()> {
    client(&Credentials::from_kubeconfig(Path::new(layout::AGENT_KUBECONFIG))?)?.get_text("/readyz").map(drop)
}

pub(super) fn await_ready(api: &Client) {
    wait_for("the API server to be ready", || api.get_text("/readyz"));
}

fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<T>) {
    status::stage(&format!("waiting for {what}"));
    if let Err(error) = Wait::new(&Silent, PATIENCE).every(BETWEEN_PROBES).until(what, probe) {
        tracing::warn!("going on: {error:#}");
    }
}

/// Starts the controller manager again, after its manifest was held and it has ended.
pub fn resume_controller_manager() -> Result<()> {
    release_leases(&[manifests::CONTROLLER_MANAGER], Timestamp::now());
    manifests::release_all()
}

/// Gives up the leader's lease of each of this node's `components`, which had `ended` by then. Their successors would
/// otherwise wait fifteen seconds for it to run out, which is also all that a failure here costs.
fn release_leases(components: &[&str], ended: Timestamp) {
    for component in components {
        if let Err(error) = release_lease(component, ended) {
            tracing::warn!("the lease of {component} is left to run out: {error:#}");
        }
    }
}

fn release_lease(component: &str, ended: Timestamp) -> Result<()> {
    let admin = client(&Credentials::from_kubeconfig(Path::new(layout::ADMIN_KUBECONFIG))?)?;
    let leases = admin.namespaced::<Lease>("kube-system");
    let Some(lease) = leases.get_opt(component)? else { return Ok(()) };
    let spec = lease.spec.unwrap_or_default();
    let is_own = spec.holder_identity.unwrap_or_default().starts_with(&format!("{}_", system::node_name()));
    // A successor leads already if the kernel's patience with a file lease has run out.
    if is_own && spec.renew_time.is_none_or(|renewed| renewed.0 < ended) {
        let unchanged = json!({"resourceVersion": lease.metadata.resource_version});
        leases.merge_patch(component, json!({"metadata": unchanged, "spec": {"holderIdentity": ""}}))?;
    }
    Ok(())
}
