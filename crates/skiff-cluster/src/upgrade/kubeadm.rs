//! Running `kubeadm upgrade` in a node that has its new image, and still runs its earlier kubelet.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::ResourceExt;
use kube::core::ObjectList;
use serde_json::{Value, json};
use skiff_kube::Conditions;
use skiff_kube::blocking::Client;
use skiff_spec::kubeadm::upgrade;
use skiff_spec::node::Facts;
use skiff_spec::plan::Role;
use skiff_spec::protocol::{File, RemoveFiles, RenderKubeadmConfig, RestartService, WriteFiles};
use skiff_spec::{layout, stack, yaml};

use crate::objects::{KUBE_SYSTEM, unready};
use crate::operation::{self, Operation};
use crate::reconcile::{Reconcile, node_spec, system_objects};
use crate::record::NodeUpgrade;
use crate::{Cluster, dns, load};

const CONFIG: &str = "/etc/skiff/upgrade.conf";
/// The kubeadm of a command that was killed may still be running.
const LOCK: &str = "/run/skiff/kubeadm-upgrade.lock";
/// kubeadm waits for each of the four static pods, and for one that it puts back.
const KUBEADM_WAITS: u32 = 5;
const MANIFEST_HASH: &str = "kubernetes.io/config.hash";
const API_ENDPOINT: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";

pub(crate) fn run_kubeadm(run: &mut Reconcile<'_>) -> Result<()> {
    let (op, cluster) = (&run.op, &*run.op.cluster);
    let Some((step, role)) = current_step(cluster)? else { return Ok(()) };
    let name = step.node.as_str();
    op.for_boot(name)?;
    let limit = operation::limit(None)?;
    let node = cluster.node(name).reporting_to(op.reporter).within(limit.saturating_mul(KUBEADM_WAITS));
    let facts = node.call(RenderKubeadmConfig)?;
    let version = &facts.kubernetes_version;
    ensure!(
        stack::minor_of(version) == stack::minor_of(&step.version),
        "{} holds Kubernetes {version}, not {}",
        step.image.name,
        step.version
    );
    if role == Role::ControlPlane {
        op.until("the control plane's pods", || static_pods_show(op.client()?, name, &facts))?;
    }
    if step.applies {
        share_images(op, step, &facts)?;
        op.until("kubeadm's configuration", || update_configuration(op, &facts))?;
    }

    let contents = upgrade::config(version, limit)?;
    node.call(WriteFiles { files: vec![File { path: CONFIG.into(), mode: 0o644, contents }] })?;
    let verb = if step.applies { "apply" } else { "node" };
    let remark = if role == Role::ControlPlane { "; it restarts each static pod in turn" } else { "" };
    op.reporter.detail(&format!("kubeadm upgrade {verb} in {name}{remark}"));
    let printed = node.run(&["flock", LOCK, "kubeadm", "upgrade", verb, "--config", CONFIG])?;
    op.reporter.debug(2, &printed);
    // kubeadm has limits of its own, and takes minutes on a control plane.
    run.op.restart_clock();
    Ok(())
}

pub(crate) fn start_new_kubelet(run: &mut Reconcile<'_>) -> Result<()> {
    let (op, cluster) = (&run.op, &*run.op.cluster);
    let Some((step, role)) = current_step(cluster)? else { return Ok(()) };
    let (name, node) = (step.node.as_str(), cluster.node(&step.node).reporting_to(op.reporter));
    let facts = node.call(RenderKubeadmConfig)?;
    op.until("CoreDNS's configuration", || dns::fit_corefile(op.client()?))?;

    node.call(RemoveFiles { paths: vec![layout::PREVIOUS_KUBELET.into()] })?;
    node.call(RestartService { name: "kubelet".into() })?;
    op.for_object(&format!("the new kubelet of {name}"), &op.client()?.all::<Node>(), name, |node| {
        let reported =
            node.status.as_ref().and_then(|it| it.node_info.as_ref()).map_or("", |it| &it.kubelet_version);
        ensure!(reported == facts.kubernetes_version, "it reports {reported}");
        Ok(())
    })?;
    if role == Role::ControlPlane {
        op.until("the new kubelet's static pods", || static_pods_are_current(op.client()?, name))?;
    }
    if step.applies && cluster.record.plan.networking.in_daemon_set {
        op.until("the pod network's image", || {
            system_objects::set_network_image(op.client()?, &facts.images.pause)
        })?;
    }
    op.until("kube-proxy to roll out", || has_rolled_out(op.client()?, "kube-proxy"))
}

/// `None` for the load balancer, which has no Kubernetes to upgrade.
fn current_step(cluster: &Cluster) -> Result<Option<(&NodeUpgrade, Role)>> {
    let step =
        cluster.record.upgrade.as_ref().and_then(|it| it.current()).context("no node is being upgraded")?;
    let role = cluster.planned_node(&step.node)?.role;
    Ok((role != Role::LoadBalancer).then_some((step, role)))
}

/// kubeadm reads the node's address from its API server's pod, which may have had another before the restart.
fn static_pods_show(client: &Client, node: &str, facts: &Facts) -> Result<()> {
    let pods = client.namespaced::<Pod>(KUBE_SYSTEM);
    for component in ["kube-controller-manager", "kube-scheduler"] {
        pods.get(&format!("{component}-{node}"))?;
    }
    let server = pods.get(&format!("kube-apiserver-{node}"))?;
    let endpoint = server.annotations().get(API_ENDPOINT).context("the API server's pod names no address")?;
    let address = endpoint.parse::<std::net::SocketAddr>()?.ip();
    ensure!(facts.addresses.contains(&address), "the API server's pod still has the address {address}");
    Ok(())
}

/// A kubelet of another version may hash a manifest differently, and then replaces the pod a moment after it starts.
fn static_pods_are_current(client: &Client, node: &str) -> Result<()> {
    let wanted: ObjectList<Pod> =
        serde_json::from_str(&client.get_text(&format!("/api/v1/nodes/{node}/proxy/pods"))?)?;
    let server = format!("kube-apiserver-{node}");
    ensure!(wanted.iter().any(|pod| pod.name_any() == server), "it has not read the manifests");
    for pod in wanted.iter().filter(|pod| pod.labels().get("tier").is_some_and(|it| it == "control-plane")) {
        let mirror = client.namespaced::<Pod>(KUBE_SYSTEM).get(&pod.name_any())?;
        let [hash, shown] = [pod, &mirror].map(|pod| pod.annotations().get(MANIFEST_HASH));
        ensure!(hash == shown, "{} is still the earlier kubelet's", pod.name_any());
        ensure!(mirror.is("Ready"), "{}", unready(&mirror));
    }
    Ok(())
}

/// kubeadm moves kube-proxy and CoreDNS on every node, and a node with the earlier image cannot pull skiff's own.
fn share_images(op: &Operation<'_>, step: &NodeUpgrade, facts: &Facts) -> Result<()> {
    let mut names =
        vec![facts.images.kube_proxy.clone(), facts.images.coredns.clone(), facts.images.pause.clone()];
    names.retain(|name| name.starts_with("localhost/"));
    let others = op.cluster.record.plan.kubernetes_nodes().map(|node| node.name.as_str());
    let others: Vec<_> = others.filter(|name| *name != step.node).collect();
    if others.is_empty() || names.is_empty() {
        return Ok(());
    }
    load::copy_named(
        op.cluster.provider(),
        &step.node,
        &others,
        &names,
        &op.cluster.image_store(),
        op.reporter,
    )
}

/// Puts what skiff chooses for the new version into the ConfigMaps that kubeadm reads. The rest is the user's.
fn update_configuration(op: &Operation<'_>, facts: &Facts) -> Result<()> {
    let spec = node_spec(op.cluster, &op.cluster.first_control_plane()?.name);
    let maps = op.client()?.namespaced::<ConfigMap>(KUBE_SYSTEM);
    let read = |name: &str, key: &str| -> Result<Value> {
        yaml::parse(
            &maps
                .get(name)?
                .data
                .and_then(|mut data| data.remove(key))
                .with_context(|| format!("{name} is empty"))?,
        )
    };
    let (mut cluster, mut kubelet) =
        (read("kubeadm-config", "ClusterConfiguration")?, read("kubelet-config", "kubelet")?);
    upgrade::update(&spec, facts, &mut cluster, &mut kubelet)?;
    maps.merge_patch(
        "kubeadm-config",
        json!({"data": {"ClusterConfiguration": yaml::to_string(&cluster)?}}),
    )?;
    maps.merge_patch("kubelet-config", json!({"data": {"kubelet": yaml::to_string(&kubelet)?}}))?;
    Ok(())
}

/// A DaemonSet that is not there counts as rolled out.
pub(super) fn has_rolled_out(client: &Client, name: &str) -> Result<()> {
    let Some(set) = client.namespaced::<DaemonSet>(KUBE_SYSTEM).get_opt(name)? else { return Ok(()) };
    let status = set.status.unwrap_or_default();
    ensure!(status.observed_generation >= set.metadata.generation, "its controller has not seen the change");
    let counts = [status.updated_number_scheduled.unwrap_or_default(), status.number_ready];
    let [updated, ready] = counts;
    let wanted = status.desired_number_scheduled;
    ensure!(counts == [wanted; 2], "of {wanted} pods, {updated} are up to date and {ready} are ready");
    Ok(())
}
