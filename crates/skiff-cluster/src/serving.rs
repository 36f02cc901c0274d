//! Waiting, after a restart, until what worked before works again: pods, their Services, and aggregated APIs.
//!
//! Nothing is recorded at the stop, which may be a crash. A condition says when it last changed: one that is false,
//! and has changed since its node booted, was true before.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use skiff_kube::object::{
    array, condition, has_condition, is_terminating, label, name, namespace, text, uid,
};
use skiff_kube::{Client, selector};
use skiff_process::parallel::map_in_parallel;
use skiff_process::{Reporter, deadline, step};
use skiff_spec::layout;

use crate::Cluster;
use crate::wait::DEFAULT_TIMEOUT;

/// How long the user's pods are waited for, unless the command has a deadline.
const PATIENCE: Duration = Duration::from_secs(180);
/// How long a port of a Service may stay silent once its pods are Ready. It may never have had a listener.
const PORT_PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(200);

/// When each node booted that has done so lately, in RFC 3339.
type Boots = BTreeMap<String, String>;

impl Cluster {
    /// Fails at the command's deadline. Without one, what does not come back is reported, and is no failure.
    pub(crate) fn wait_until_serving(&self, reporter: &dyn Reporter) -> Result<()> {
        let boots = self.recent_boots()?;
        if boots.is_empty() {
            return Ok(());
        }
        let client = self.client()?.with_timeout(Duration::from_secs(10));
        let warnings = step(reporter, "Waiting for the workloads", || {
            let (start, mut ports_due, mut crashing) = (Instant::now(), None, Vec::new());
            let mut look = || {
                let pods = client.list("/api/v1/pods")?;
                let expected = pods.iter().filter(|pod| was_ready(pod, &boots));
                let (crashed, awaited): (Vec<_>, Vec<_>) =
                    expected.partition(|pod| keeps_crashing(pod, &boots));
                crashing =
                    crashed.iter().map(|pod| format!("pod {} keeps crashing", full_name(pod))).collect();
                pods_are_ready(&awaited)?;
                let ports = ports_with_endpoints(&client, &awaited)?;
                if *ports_due.get_or_insert_with(|| Instant::now() + PORT_PATIENCE) > Instant::now() {
                    self.ports_answer(&ports)?;
                }
                apis_answer(&client, &boots)
            };
            let mut missing = None;
            while let Err(error) = look() {
                reporter.check_interrupt()?;
                if let Err(bound) = deadline::check() {
                    bail!("the cluster runs, but skiff {bound}: {:#}", missing.unwrap_or(error));
                }
                if deadline::bound().is_none() && start.elapsed() > PATIENCE {
                    return Ok(vec![format!("{PATIENCE:?} after the start, {error:#}")]);
                }
                reporter.detail(&format!("{error:#}"));
                missing = Some(error);
                std::thread::sleep(deadline::cap(PAUSE.max(start.elapsed() / 40)));
            }
            Ok(crashing)
        })?;
        warnings.iter().for_each(|warning| reporter.warn(warning));
        Ok(())
    }

    /// What has failed on a node that has run for long has not failed because of a restart.
    fn recent_boots(&self) -> Result<Boots> {
        let boots = map_in_parallel(self.record.plan.kubernetes_nodes(), |node| {
            Ok((node.name.clone(), self.node_status(&node.name)?.booted))
        })?;
        let recent = deadline::bound()
            .map_or(DEFAULT_TIMEOUT, |bound| bound.limit.max(DEFAULT_TIMEOUT))
            .saturating_add(PATIENCE);
        let age =
            |booted: &str| SystemTime::now().duration_since(humantime::parse_rfc3339(booted).ok()?).ok();
        Ok(boots.into_iter().filter(|(_, booted)| age(booted).is_none_or(|age| age < recent)).collect())
    }

    /// kube-proxy follows the endpoints a moment later, on each node.
    fn ports_answer(&self, ports: &BTreeMap<String, String>) -> Result<()> {
        let mut argv = vec![layout::BINARY, "node", "reach"];
        argv.extend(ports.keys().map(String::as_str));
        let silent =
            map_in_parallel(self.record.plan.kubernetes_nodes(), |node| self.run(&node.name, &argv))?;
        match silent.iter().flat_map(|text| text.lines()).find_map(|address| ports.get_key_value(address)) {
            Some((address, service)) => bail!("Service {service} does not answer at {address}"),
            None => Ok(()),
        }
    }
}

fn full_name(object: &Value) -> String {
    format!("{}/{}", namespace(object), name(object))
}

fn held_before(object: &Value, kind: &str, booted: &str) -> bool {
    let changed = |condition| text(condition, "/lastTransitionTime") >= booted;
    text(object, "/metadata/creationTimestamp") < booted
        && (has_condition(object, kind) || condition(object, kind).is_some_and(changed))
}

fn was_ready(pod: &Value, boots: &Boots) -> bool {
    let has_ended = is_terminating(pod) || ["Succeeded", "Failed"].contains(&text(pod, "/status/phase"));
    let booted = boots.get(text(pod, "/spec/nodeName"));
    !has_ended && booted.is_some_and(|booted| held_before(pod, "Ready", booted))
}

/// A pod may crash at first, until what it needs is back. The kubelet's third back-off, of 40 s, is not waited out.
fn keeps_crashing(pod: &Value, boots: &Boots) -> bool {
    let booted = boots.get(text(pod, "/spec/nodeName")).map_or("", String::as_str);
    let statuses =
        array(pod, "/status/containerStatuses").iter().chain(array(pod, "/status/initContainerStatuses"));
    statuses.filter(|status| text(status, "/lastState/terminated/startedAt") >= booted).any(|status| {
        let mut words =
            text(status, "/state/waiting/message").split(' ').skip_while(|word| *word != "back-off");
        let pause = words.nth(1).and_then(|word| humantime::parse_duration(word).ok());
        pause.is_some_and(|pause| pause >= Duration::from_secs(40))
    })
}

fn pods_are_ready(pods: &[&Value]) -> Result<()> {
    let describe = |pod: &&Value| {
        let mut statuses = array(pod, "/status/containerStatuses").iter();
        let waiting = statuses.find_map(|status| status["state"]["waiting"]["reason"].as_str());
        let reason = waiting.or_else(|| condition(pod, "Ready")?["message"].as_str());
        format!("{} ({})", full_name(pod), reason.unwrap_or("no reason given"))
    };
    let missing: Vec<_> = pods.iter().filter(|pod| !has_condition(pod, "Ready")).map(describe).collect();
    ensure!(missing.is_empty(), "these pods were Ready before, and are not: {}", missing.join(", "));
    Ok(())
}

/// The TCP addresses of the Services that select `pods`, with their names, once the endpoints are up to date.
fn ports_with_endpoints(client: &Client, pods: &[&Value]) -> Result<BTreeMap<String, String>> {
    let slices = client.list("/apis/discovery.k8s.io/v1/endpointslices")?;
    let mut ports = BTreeMap::new();
    for service in client.list("/api/v1/services")? {
        let spec = &service["spec"];
        if spec["type"] == "ExternalName"
            || spec["selector"].as_object().is_none_or(|labels| labels.is_empty())
        {
            continue;
        }
        let picks = json!({"matchLabels": spec["selector"]});
        let selected: Vec<_> = pods
            .iter()
            .filter(|pod| namespace(pod) == namespace(&service) && selector::matches(&picks, pod))
            .collect();
        let is_own = |slice: &&Value| {
            namespace(slice) == namespace(&service)
                && label(slice, "kubernetes.io/service-name") == Some(name(&service))
        };
        let endpoints = slices.iter().filter(is_own).flat_map(|slice| array(slice, "/endpoints"));
        let ready: BTreeSet<_> = endpoints
            .filter(|endpoint| endpoint["conditions"]["ready"] != false)
            .map(|endpoint| (text(endpoint, "/targetRef/uid"), text(endpoint, "/addresses/0")))
            .collect();
        for pod in &selected {
            let is_listed =
                array(pod, "/status/podIPs").iter().any(|ip| ready.contains(&(uid(pod), text(ip, "/ip"))));
            ensure!(is_listed, "Service {} does not lead to pod {} yet", full_name(&service), name(pod));
        }
        let address = text(spec, "/clusterIP").parse::<IpAddr>().ok();
        let Some(address) =
            address.filter(|_| !selected.is_empty() && spec["internalTrafficPolicy"] != "Local")
        else {
            continue;
        };
        let tcp = array(spec, "/ports").iter().filter(|port| port["protocol"] == "TCP");
        for port in tcp.filter_map(|port| port["port"].as_u64()?.try_into().ok()) {
            ports.insert(SocketAddr::new(address, port).to_string(), full_name(&service));
        }
    }
    Ok(ports)
}

fn apis_answer(client: &Client, boots: &Boots) -> Result<()> {
    let booted = boots.values().min().map_or("", String::as_str);
    for api in client.list("/apis/apiregistration.k8s.io/v1/apiservices")? {
        if api["spec"]["service"].is_object() && held_before(&api, "Available", booted) {
            ensure!(has_condition(&api, "Available"), "APIService {} is not available", name(&api));
            client.get(&format!("/apis/{}/{}", text(&api, "/spec/group"), text(&api, "/spec/version")))?;
        }
    }
    Ok(())
}
