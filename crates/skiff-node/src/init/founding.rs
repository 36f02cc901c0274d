//! A new cluster's first control plane: kubeadm stores its objects while the API server is still getting ready.

use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::{Namespace, Node};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use serde_json::json;
use skiff_kube::Credentials;
use skiff_process::Silent;
use skiff_process::parallel::join;
use skiff_process::wait::Wait;
use skiff_spec::layout;
use skiff_spec::node::ServiceRequest;

use super::keys::Keys;
use super::kubernetes::{
    BETWEEN_PROBES, PATIENCE, await_ready, client, client_as, start_clients, start_kubelet_without,
};
use super::supervisor::Supervisor;
use super::{kubelet, manifests, processes, status, system};

/// For what takes a second, unless something is wrong.
const SHORT_PATIENCE: Duration = Duration::from_secs(20);
/// Absent before Kubernetes 1.29.
const SUPER_ADMIN_KUBECONFIG: &str = "/etc/kubernetes/super-admin.conf";
/// The role and the binding that let kubeadm work before the API server has made `cluster-admin`.
const EARLY_RIGHTS: &str = "skiff:kubeadm-init";

/// Runs `kubeadm_init`, and starts the control plane in order when that starts the kubelet.
pub(super) fn run(
    supervisor: &Supervisor,
    credentials: &Credentials,
    keys: Option<Keys>,
    kubeadm_init: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (api, server) = (client(credentials)?, credentials.server.as_str());
    let ((started, start), (restart_asked, restart)) = (mpsc::channel(), mpsc::channel());
    let (failed, failure) = mpsc::channel();
    let (own_api, own_server) = (api.clone(), server.to_owned());
    let starter = move |supervisor: &Supervisor| {
        // kubeadm only warns of this, and goes on to fail for a lesser reason.
        start_api_server(supervisor, keys).inspect_err(|error| drop(failed.send(anyhow!("{error:#}"))))?;
        let clients = start_clients(supervisor, &own_api, || Ok(()))?;
        supervisor.on_next_start(kubelet::NAME, Box::new(move |_| Ok(restart_asked.send(())?)));
        started.send(clients).map_err(|_| anyhow!("kubeadm has ended"))?;
        if let Err(error) = prepare_for_kubeadm(&own_server) {
            tracing::info!("kubeadm waits for the API server's own roles: {error:#}");
            await_ready(&own_api);
        }
        Ok(())
    };
    supervisor.on_next_start(kubelet::NAME, Box::new(starter));
    std::thread::scope(|scope| {
        let finished = scope.spawn(move || {
            let Ok(clients) = start.recv() else { return Ok(()) };
            let restarted = scope.spawn(move || restart_kubelet(supervisor, server, &restart));
            await_ready(&api);
            clients.admit().and(join(restarted))
        });
        let initialized = kubeadm_init();
        supervisor.forget_next_start(kubelet::NAME);
        // The other threads may wait for minutes yet.
        failure.try_recv().map_or(initialized, Err).inspect_err(status::fail)?;
        join(finished)
    })?;
    take_back_rights(server)
}

/// The kubelet and etcd need none of the API server's keys, so they start while those are made.
fn start_api_server(supervisor: &Supervisor, keys: Option<Keys>) -> Result<()> {
    match keys {
        Some(keys) if Keys::can_follow_kubelet()? => {
            let held = [&manifests::API_CLIENTS[..], &[manifests::API_SERVER]].concat();
            start_kubelet_without(supervisor, &held)?;
            keys.make_for_api_server()?;
            manifests::release(manifests::API_SERVER)?;
            keys.make_for_clients()
        }
        Some(keys) => {
            keys.make_for_api_server()?;
            keys.make_for_clients()?;
            start_kubelet_without(supervisor, &manifests::API_CLIENTS)
        }
        None => start_kubelet_without(supervisor, &manifests::API_CLIENTS),
    }
}

fn briefly<'a>() -> Wait<'a> {
    Wait::new(&Silent, SHORT_PATIENCE).every(BETWEEN_PROBES)
}

/// Returns when kubeadm can store its objects.
fn prepare_for_kubeadm(server: &str) -> Result<()> {
    let client = client_as(SUPER_ADMIN_KUBECONFIG, server)?;
    let (metadata, group) = (json!({"name": EARLY_RIGHTS}), "rbac.authorization.k8s.io");
    client.all::<ClusterRole>().create(&json!({"metadata": metadata, "rules": [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
        {"nonResourceURLs": ["*"], "verbs": ["*"]},
    ]}))?;
    client.all::<ClusterRoleBinding>().create(&json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": EARLY_RIGHTS},
        "subjects": [{"apiGroup": group, "kind": "Group", "name": "kubeadm:cluster-admins"}],
    }))?;
    briefly().until("the Node and the namespaces", || {
        client.all::<Node>().get(&system::node_name())?;
        client.all::<Namespace>().get("kube-public")?;
        // kubeadm tries only once to get an address for the DNS Service.
        client.get_text("/readyz/poststarthook/start-service-ip-repair-controllers").map(drop)
    })
}

fn take_back_rights(server: &str) -> Result<()> {
    if !Path::new(SUPER_ADMIN_KUBECONFIG).exists() {
        return Ok(());
    }
    let client = client_as(SUPER_ADMIN_KUBECONFIG, server)?;
    Wait::new(&Silent, PATIENCE).until(&format!("{EARLY_RIGHTS} to be gone"), || {
        client.all::<ClusterRoleBinding>().delete(EARLY_RIGHTS)?;
        client.all::<ClusterRole>().delete(EARLY_RIGHTS)
    })
}

/// Does the restart that kubeadm asks for when it has edited the kubelet's kubeconfig, at a better moment. The kubelet
/// must not be in the middle of starting a container, and makes the mirror pods only if their priority class is there.
fn restart_kubelet(supervisor: &Supervisor, server: &str, asked: &Receiver<()>) -> Result<()> {
    // This also returns when kubeadm has ended.
    let _ = asked.recv();
    let classes = client_as(layout::ADMIN_KUBECONFIG, server)?.all::<PriorityClass>();
    let patiently = Wait::new(&Silent, PATIENCE).every(BETWEEN_PROBES);
    patiently.until("the system's priority classes", || classes.get("system-node-critical"))?;
    let have_started =
        || processes::named(&["kube-controller", "kube-scheduler"]).is_ok_and(|all| all.len() > 1);
    // The config may have left one out.
    let _ = briefly().until_true("the API server's clients", have_started);
    supervisor.handle(&ServiceRequest::Restart(kubelet::NAME.into()))
}
