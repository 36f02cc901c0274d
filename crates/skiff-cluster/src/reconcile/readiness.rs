//! What "usable" means: the conditions that every start waits for.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, PodSpec, ServiceAccount, Taint, Toleration};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::Selector;
use skiff_kube::Conditions;
use skiff_kube::blocking::Client;
use skiff_process::parallel::in_parallel;
use skiff_spec::plan::{NodePlan, Role};
use skiff_spec::protocol::Resolve;
use skiff_spec::stack;

use super::{Reconcile, machines};
use crate::dns;
use crate::objects::{
    KUBE_SYSTEM, container_statuses, full_name, node_name, on_node, phase, taints, unready,
};
use crate::operation::Operation;
use crate::record::DnsProbe;

/// The taints of a node that is still starting.
const STARTING: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

pub fn api_server(run: &mut Reconcile<'_>) -> Result<()> {
    run.op.for_api_server()
}

/// After a restart the API still shows what ran before. Waits until the kubelets have corrected that.
pub fn fresh_reports(run: &mut Reconcile<'_>) -> Result<()> {
    if !run.has_run_before() {
        return Ok(());
    }
    let (op, client) = (&run.op, run.op.client()?);
    let mut last_boot = Timestamp::MIN;
    for NodePlan { name, role, .. } in op.cluster.record.plan.kubernetes_nodes() {
        let booted: Timestamp = op.for_boot(name)?.booted.parse()?;
        op.until(&format!("{name} to report afresh"), || {
            let conditions = listed_node(client, name)?.status.and_then(|status| status.conditions);
            let ready = conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready");
            let heartbeat = ready.and_then(|it| it.last_heartbeat_time).context("it has never reported")?.0;
            ensure!(heartbeat >= booted, "its last heartbeat was at {heartbeat}");
            for pod in client.all::<Pod>().list_with(&on_node(name))? {
                let mut starts = container_statuses(&pod)
                    .filter_map(|status| status.state.as_ref()?.running.as_ref()?.started_at.as_ref());
                let is_stale = starts.any(|start| start.0 < booted);
                ensure!(!is_stale, "pod {} shows a container from before the restart", full_name(&pod));
            }
            Ok(())
        })?;
        if *role == Role::ControlPlane {
            last_boot = last_boot.max(booted);
        }
    }
    if op.cluster.has_keys() { leaders(op, last_boot) } else { Ok(()) }
}

/// A worker's machine may list Nodes, and not get them.
fn listed_node(client: &Client, name: &str) -> Result<Node> {
    let only = ListParams::default().fields(&format!("metadata.name={name}"));
    client.all::<Node>().list_with(&only)?.pop().context("it has not registered")
}

/// Waits until the controller manager and the scheduler have led since `since`, if they elect a leader.
pub fn leaders(op: &Operation<'_>, since: Timestamp) -> Result<()> {
    let client = op.client()?;
    for component in ["kube-controller-manager", "kube-scheduler"] {
        op.until(&format!("a {component} to lead"), || {
            let Some(lease) = client.namespaced::<Lease>(KUBE_SYSTEM).get_opt(component)? else {
                return Ok(());
            };
            let pods = client.namespaced::<Pod>(KUBE_SYSTEM).labelled(&format!("component={component}"))?;
            let containers = pods.into_iter().filter_map(|pod| pod.spec).flat_map(|spec| spec.containers);
            if containers.filter_map(|it| it.command).flatten().any(|flag| flag == "--leader-elect=false") {
                return Ok(());
            }
            let lease = lease.spec.unwrap_or_default();
            ensure!(lease.holder_identity.is_some_and(|holder| !holder.is_empty()), "nobody holds its lease");
            let renewed = lease.renew_time.context("its lease has never been renewed")?.0;
            ensure!(renewed >= since, "its lease was last renewed at {renewed}");
            Ok(())
        })?;
    }
    Ok(())
}

/// Where nodes are added, only they are waited for.
pub fn usable(run: &mut Reconcile<'_>) -> Result<()> {
    if !run.op.cluster.has_keys() {
        return worker_takes_pods(&run.op);
    }
    let is_awaited = |node: &&NodePlan| run.new_nodes.is_empty() || run.new_nodes.contains_key(&node.name);
    let nodes: Vec<_> = run.op.cluster.record.plan.kubernetes_nodes().filter(is_awaited).collect();
    pods_can_run(&run.op, &nodes)?;
    if run.is_copy() { Ok(()) } else { static_pods_show(&run.op, &nodes) }
}

/// As much of [`pods_can_run`] as a worker's machine may see.
fn worker_takes_pods(op: &Operation<'_>) -> Result<()> {
    let (cluster, client) = (&*op.cluster, op.client()?);
    for NodePlan { name, .. } in &cluster.record.plan.nodes {
        if !cluster.record.plan.networking.disable_default_cni {
            op.until(&format!("{name} to be Ready"), || takes_pods(&listed_node(client, name)?))?;
        }
        let Some(DnsProbe { server, name: known }) = &cluster.record.dns else { continue };
        if machines::dns_is_out_of_reach(op)? {
            continue;
        }
        op.until("DNS", || {
            if dns::servers(client)?.is_empty() {
                Ok(())
            } else {
                cluster.node(name).call(Resolve { server: *server, name: known.clone() })
            }
        })?;
    }
    Ok(())
}

/// Waits until pods can be made, run, reached with `logs` and `exec`, and resolve names, on every one of `nodes`.
pub fn pods_can_run(op: &Operation<'_>, nodes: &[&NodePlan]) -> Result<()> {
    let (cluster, client) = (&*op.cluster, op.client()?);
    let (accounts, maps) =
        (client.namespaced::<ServiceAccount>("default"), client.namespaced::<ConfigMap>("default"));
    op.for_object("the default ServiceAccount", &accounts, "default", |_| Ok(()))?;
    op.for_object("the CA that pods mount", &maps, "kube-root-ca.crt", |_| Ok(()))?;
    let has_network = !cluster.record.plan.networking.disable_default_cni;
    for NodePlan { name, .. } in nodes {
        if has_network {
            op.for_object(&format!("{name} to be Ready"), &client.all::<Node>(), name, is_ready)?;
        }
        op.until(&format!("the kubelet of {name}"), || {
            client.get_text(&format!("/api/v1/nodes/{name}/proxy/healthz"))
        })?;
    }
    let system_pods = client.namespaced::<Pod>(KUBE_SYSTEM);
    if let Some(DnsProbe { server, name }) = &cluster.record.dns
        && !machines::dns_is_out_of_reach(op)?
        && dns_is_expected(op)?
    {
        op.until("DNS", || {
            in_parallel(nodes, |node| {
                cluster.node(&node.name).call(Resolve { server: *server, name: name.clone() })
            })
            .with_context(|| {
                system_pods.list().map_or_else(|error| format!("{error:#}"), |it| not_ready(&it))
            })
        })?;
    }
    // This comes last, since a taint may arrive just after its node has become Ready.
    for NodePlan { name, .. } in nodes.iter().filter(|_| has_network) {
        op.for_object(&format!("{name} to take pods"), &client.all::<Node>(), name, takes_pods)?;
    }
    Ok(())
}

pub fn static_pods_show(op: &Operation<'_>, nodes: &[&NodePlan]) -> Result<()> {
    let client = op.client()?;
    let system_pods = client.namespaced::<Pod>(KUBE_SYSTEM);
    // After a restart, and without a pod network, no pod has needed the scheduler yet.
    for NodePlan { name, .. } in nodes.iter().filter(|node| node.role == Role::ControlPlane) {
        op.for_object(
            &format!("the scheduler of {name}"),
            &system_pods,
            &format!("kube-scheduler-{name}"),
            |pod| {
                ensure!(
                    container_statuses(pod).any(|it| it.started == Some(true)),
                    "it has not passed its start-up probe"
                );
                Ok(())
            },
        )?;
    }
    op.until("the control plane's pods", || control_plane_shows(client, nodes))
}

/// False if the user has removed CoreDNS or scaled it away, or has left it no node to run on.
fn dns_is_expected(op: &Operation<'_>) -> Result<bool> {
    let client = op.client()?;
    let found =
        op.until("CoreDNS's Deployment", || client.namespaced::<Deployment>(KUBE_SYSTEM).get_opt("coredns"))?;
    let Some(spec) = found.map(|it| it.spec).filter(|spec| spec.replicas != Some(0)) else {
        return Ok(false);
    };
    let (selector, template) = (Selector::try_from(spec.selector)?, spec.template.spec.unwrap_or_default());
    // It may answer sooner through its last run's endpoint, which is about to be withdrawn.
    let obstacle = op.until("CoreDNS to be ready", || {
        let pods = client.namespaced::<Pod>(KUBE_SYSTEM).labelled(&selector.to_string())?;
        if pods.iter().any(|pod| pod.is("Ready")) {
            return Ok(None);
        }
        let nodes = client.all::<Node>().list()?;
        let repelling: Option<Vec<_>> = nodes.iter().map(|node| repelling_taint(node, &template)).collect();
        match repelling.as_deref() {
            Some([taint, ..]) if pods.iter().all(|pod| node_name(pod).is_none()) => {
                Ok(Some(taint.key.clone()))
            }
            _ => bail!("{}", not_ready(&pods)),
        }
    })?;
    if let Some(taint) = &obstacle {
        op.reporter.warn(&format!(
            "CoreDNS stays Pending, as it does with kubeadm, until a node is free of the taint {taint}"
        ));
    }
    Ok(obstacle.is_none())
}

pub fn is_ready(node: &Node) -> Result<()> {
    let ready = node.condition("Ready").context("it has not reported")?;
    ensure!(ready.is_true, "{}", ready.message);
    Ok(())
}

/// The taint that evicts may outlast the one that stops scheduling by five seconds. It would end a new pod that has
/// `tolerationSeconds: 0`.
fn takes_pods(node: &Node) -> Result<()> {
    is_ready(node)?;
    match taints(node).iter().find(|taint| STARTING.contains(&taint.key.as_str())) {
        Some(taint) => bail!("it still has the taint {}:{}", taint.key, taint.effect),
        None => Ok(()),
    }
}

/// A taint that keeps `pod` off `node` also after the node has started.
pub fn repelling_taint<'a>(node: &'a Node, pod: &PodSpec) -> Option<&'a Taint> {
    let tolerates = |toleration: &Toleration, taint: &Taint| {
        let matches =
            |own: &Option<String>, theirs| own.as_deref().is_none_or(|it| it.is_empty() || it == theirs);
        let [value, wanted] = [&toleration.value, &taint.value].map(|it| it.as_deref().unwrap_or_default());
        matches(&toleration.key, &taint.key)
            && matches(&toleration.effect, &taint.effect)
            && (toleration.operator.as_deref() == Some("Exists") || value == wanted)
    };
    // That taint outlasts an uncordon by a moment.
    let is_stale_cordon =
        |taint: &Taint| taint.key == "node.kubernetes.io/unschedulable" && !crate::objects::is_cordoned(node);
    taints(node).iter().find(|taint| {
        taint.effect != "PreferNoSchedule"
            && !STARTING.contains(&taint.key.as_str())
            && !is_stale_cordon(taint)
            && !pod.tolerations.iter().flatten().any(|toleration| tolerates(toleration, taint))
    })
}

/// Tools look for the static pods in the API as soon as `create` returns.
pub fn control_plane_shows(client: &Client, nodes: &[&NodePlan]) -> Result<()> {
    let version = client.run(|client| async move { client.apiserver_version().await })?;
    // An older kubelet shows a static pod only when it next looks at it, which may be over a minute away.
    if stack::minor_of(&version.git_version).is_some_and(|minor| minor < 32) {
        return Ok(());
    }
    let pods = client.namespaced::<Pod>(KUBE_SYSTEM).labelled("tier=control-plane")?;
    for node in nodes.iter().filter(|node| node.role == Role::ControlPlane) {
        for component in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
            let wanted = format!("{component}-{}", node.name);
            let phase = pods.iter().find(|pod| pod.name_any() == wanted).map_or("missing", phase);
            ensure!(phase == "Running", "{wanted} is {phase}");
        }
    }
    // Unless the user has an etcd of their own, it is among these.
    match pods.iter().find(|pod| phase(pod) == "Pending") {
        Some(pod) => bail!("{} is Pending", pod.name_any()),
        None => Ok(()),
    }
}

fn not_ready(pods: &[Pod]) -> String {
    let waiting: Vec<String> = pods.iter().filter(|pod| !pod.is("Ready")).map(unready).collect();
    if waiting.is_empty() {
        "every system pod is ready".to_owned()
    } else {
        format!("not ready: {}", waiting.join(", "))
    }
}
