//! Waiting, after a restart, until what worked before works again: pods, their Services, and aggregated APIs.
//!
//! Nothing is recorded at the stop, which may be a crash. A condition says when it last changed: one that is false,
//! and has changed since its node booted, was true before.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use skiff_kube::Conditions;
use skiff_kube::blocking::Client;
use skiff_process::deadline;
use skiff_process::parallel::map_in_parallel;
use skiff_process::wait::{TimedOut, Wait};
use skiff_spec::protocol::FindUnreachable;

use super::Reconcile;
use crate::objects::{container_statuses, full_name, is_over, node_name, unready};
use crate::{Cluster, DEFAULT_TIMEOUT};

/// How long the user's pods are waited for, unless the command has a deadline.
const PATIENCE: Duration = Duration::from_secs(180);
/// How long a port of a Service may stay silent once its pods are Ready. It may never have had a listener.
const PORT_PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(80);

/// When each node booted that has done so lately.
type Boots = BTreeMap<String, Timestamp>;

/// Fails at the command's deadline. Without one, what does not come back is reported, and is no failure.
pub fn as_before(run: &mut Reconcile<'_>) -> Result<()> {
    let (cluster, client, reporter) = (&*run.op.cluster, run.op.client()?, run.op.reporter);
    let boots = recent_boots(cluster)?;
    if boots.is_empty() {
        return Ok(());
    }
    let (mut ports_due, mut crashing) = (None, Vec::new());
    let limit = deadline::bound().map_or(PATIENCE, |bound| bound.limit);
    let waited = Wait::new(reporter, limit).every(PAUSE).until("the workloads", || {
        let pods = client.all::<Pod>().list()?;
        let expected = pods.iter().filter(|pod| was_ready(pod, &boots));
        let (crashed, awaited): (Vec<_>, Vec<_>) = expected.partition(|pod| keeps_crashing(pod, &boots));
        crashing = crashed.into_iter().map(full_name).collect();
        let missing: Vec<_> = awaited.iter().filter(|pod| !pod.is("Ready")).map(|pod| unready(pod)).collect();
        ensure!(missing.is_empty(), "these pods were Ready before, and are not: {}", missing.join(", "));
        let ports = ports_with_endpoints(client, &awaited)?;
        if *ports_due.get_or_insert_with(|| Instant::now() + PORT_PATIENCE) > Instant::now() {
            ports_answer(cluster, &ports)?;
        }
        if cluster.has_keys() { apis_answer(client, &boots) } else { Ok(()) }
    });
    match waited {
        Ok(()) => crashing.iter().for_each(|pod| reporter.warn(&format!("pod {pod} keeps crashing"))),
        Err(error) if !error.is::<TimedOut>() => return Err(error),
        Err(error) if deadline::bound().is_some() => bail!("the cluster runs, but skiff {error}"),
        Err(error) => reporter.warn(&error.to_string()),
    }
    Ok(())
}

/// What has failed on a node that has run for long has not failed because of a restart.
fn recent_boots(cluster: &Cluster) -> Result<Boots> {
    let boots = map_in_parallel(cluster.record.plan.kubernetes_nodes(), |node| {
        Ok((node.name.clone(), cluster.node_status(&node.name)?.booted.parse::<Timestamp>()?))
    })?;
    let longest_start = deadline::bound().map_or(DEFAULT_TIMEOUT, |bound| bound.limit.max(DEFAULT_TIMEOUT));
    let since =
        Timestamp::now().checked_sub(longest_start.saturating_add(PATIENCE)).unwrap_or(Timestamp::MIN);
    Ok(boots.into_iter().filter(|(_, booted)| *booted > since).collect())
}

/// kube-proxy follows the endpoints a moment later, on each node.
fn ports_answer(cluster: &Cluster, ports: &BTreeMap<SocketAddr, String>) -> Result<()> {
    let silent = map_in_parallel(cluster.record.plan.kubernetes_nodes(), |node| {
        cluster.node(&node.name).call(FindUnreachable { addresses: ports.keys().copied().collect() })
    })?;
    match silent.iter().flatten().find_map(|address| ports.get_key_value(address)) {
        Some((address, service)) => bail!("Service {service} does not answer at {address}"),
        None => Ok(()),
    }
}

fn held_before(object: &(impl Conditions + ResourceExt), kind: &str, booted: Timestamp) -> bool {
    let condition = object.condition(kind);
    object.creation_timestamp().is_some_and(|created| created.0 < booted)
        && condition.is_some_and(|it| it.is_true || it.changed.is_some_and(|changed| changed.0 >= booted))
}

fn boot_of(pod: &Pod, boots: &Boots) -> Option<Timestamp> {
    boots.get(node_name(pod)?).copied()
}

fn was_ready(pod: &Pod, boots: &Boots) -> bool {
    !is_over(pod) && boot_of(pod, boots).is_some_and(|booted| held_before(pod, "Ready", booted))
}

/// A pod may crash at first, until what it needs is back. The kubelet's third back-off, of 40 s, is not waited out.
fn keeps_crashing(pod: &Pod, boots: &Boots) -> bool {
    let mut back_offs = container_statuses(pod).filter_map(|status| {
        let last_start = status.last_state.as_ref()?.terminated.as_ref()?.started_at.as_ref()?.0;
        let message = status.state.as_ref()?.waiting.as_ref()?.message.as_ref()?;
        let pause = message.split(' ').skip_while(|word| *word != "back-off").nth(1)?;
        humantime::parse_duration(pause).ok().filter(|_| Some(last_start) >= boot_of(pod, boots))
    });
    back_offs.any(|pause| pause >= Duration::from_secs(40))
}

/// The TCP addresses of the Services that select `pods`, with their names, once the endpoints are up to date.
fn ports_with_endpoints(client: &Client, pods: &[&Pod]) -> Result<BTreeMap<SocketAddr, String>> {
    let slices = client.all::<EndpointSlice>().list()?;
    let mut ports = BTreeMap::new();
    for service in client.all::<Service>().list()? {
        let Some(spec) = service.spec.as_ref().filter(|it| it.type_.as_deref() != Some("ExternalName"))
        else {
            continue;
        };
        let selector: Selector = spec.selector.clone().unwrap_or_default().into_iter().collect();
        let is_selected =
            |pod: &&&Pod| pod.namespace() == service.namespace() && selector.matches(pod.labels());
        let selected: Vec<_> = pods.iter().filter(is_selected).collect();
        if selector.selects_all() || selected.is_empty() {
            continue;
        }
        let is_own = |slice: &&EndpointSlice| {
            slice.namespace() == service.namespace()
                && slice.labels().get("kubernetes.io/service-name") == service.metadata.name.as_ref()
        };
        for pod in selected {
            let mut endpoints = slices.iter().filter(is_own).filter_map(|it| it.endpoints.as_ref()).flatten();
            let is_listed = endpoints.any(|endpoint| leads_to(endpoint, pod));
            ensure!(is_listed, "Service {} does not lead to pod {} yet", full_name(&service), pod.name_any());
        }
        // A headless Service has no address.
        let Some(Ok(address)) = spec.cluster_ip.as_deref().map(str::parse::<IpAddr>) else { continue };
        if spec.internal_traffic_policy.as_deref() != Some("Local") {
            for port in spec.ports.iter().flatten().filter(|port| port.protocol.as_deref() == Some("TCP")) {
                ports.insert(SocketAddr::new(address, port.port.try_into()?), full_name(&service));
            }
        }
    }
    Ok(ports)
}

fn leads_to(endpoint: &Endpoint, pod: &Pod) -> bool {
    let mut addresses = pod.status.iter().filter_map(|status| status.pod_ips.as_ref()).flatten();
    endpoint.conditions.as_ref().is_none_or(|conditions| conditions.ready != Some(false))
        && endpoint.target_ref.as_ref().is_some_and(|target| target.uid == pod.metadata.uid)
        && addresses.any(|address| endpoint.addresses.contains(&address.ip))
}

fn apis_answer(client: &Client, boots: &Boots) -> Result<()> {
    let booted = boots.values().min().copied().unwrap_or(Timestamp::MIN);
    for api in client.all::<APIService>().list()?.iter().filter(|api| held_before(*api, "Available", booted))
    {
        let Some(spec) = api.spec.as_ref().filter(|spec| spec.service.is_some()) else { continue };
        ensure!(api.is("Available"), "APIService {} is not available", api.name_any());
        let [group, version] = [&spec.group, &spec.version].map(|part| part.as_deref().unwrap_or_default());
        client.get_text(&format!("/apis/{group}/{version}"))?;
    }
    Ok(())
}
