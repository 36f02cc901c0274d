//! What "usable" means: the conditions that `create` and `start` wait for.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use skiff_kube::object::{array, condition, has_condition, name, namespace, text};
use skiff_kube::{Client, selector, url};
use skiff_process::parallel::in_parallel;
use skiff_spec::layout;
use skiff_spec::node::Status;
use skiff_spec::plan::{NodePlan, Role};

use crate::record::DnsProbe;
use crate::wait::Waiter;

const CONTROL_PLANE_PODS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=tier%3Dcontrol-plane";
pub(crate) const SYSTEM_PODS: &str = "/api/v1/namespaces/kube-system/pods";
const DEFAULT_ACCOUNT: &str = "/api/v1/namespaces/default/serviceaccounts/default";
const DEFAULT_CA: &str = "/api/v1/namespaces/default/configmaps/kube-root-ca.crt";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
/// The taints of a node that is still starting.
const STARTING: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

impl Waiter<'_> {
    /// Returns a client once the API server is ready.
    pub fn api_server(&mut self) -> Result<Client> {
        let client = self.cluster.client()?.with_timeout(std::time::Duration::from_secs(10));
        self.until("the API server to be ready", || client.get_text("/readyz"))?;
        Ok(client)
    }

    /// Returns the status of a node's init once that has run kubeadm, if it had to, and started every service.
    pub fn booted(&mut self, node: &str) -> Result<Status> {
        let cluster = self.cluster;
        self.until(&format!("{node} to boot"), || {
            let printed = cluster.run(node, &[layout::BINARY, "node", "status", "--configured"])?;
            let status: Status = serde_json::from_str(&printed)?;
            ensure!(status.stage == Status::RUNNING, "its init is {}", status.stage);
            Ok(status)
        })
    }

    /// Waits until pods can be made, run, reached with `logs` and `exec`, and resolve names, on every one of `nodes`.
    pub fn usable(&mut self, client: &Client, nodes: &[&NodePlan], dns: Option<&DnsProbe>) -> Result<()> {
        let (cluster, plan) = (self.cluster, &self.cluster.record.plan);
        self.for_object("the default ServiceAccount", client, DEFAULT_ACCOUNT, exists)?;
        self.for_object("the CA that pods mount", client, DEFAULT_CA, exists)?;
        for node in nodes {
            let path = format!("/api/v1/nodes/{}", node.name);
            if !plan.networking.disable_default_cni {
                self.for_object(&format!("{} to be Ready", node.name), client, &path, takes_pods)?;
            }
            self.until(&format!("the kubelet of {}", node.name), || {
                client.get_text(&format!("{path}/proxy/healthz"))
            })?;
        }
        if let Some(DnsProbe { server, name }) = dns
            && self.dns_is_expected(client)?
        {
            let ask = [layout::BINARY, "node", "resolve", &server.to_string(), name];
            self.until("DNS", || {
                in_parallel(nodes, |node| cluster.run(&node.name, &ask).map(drop))
                    .with_context(|| not_ready(&client.list(SYSTEM_PODS).unwrap_or_default()))
            })?;
        }
        // After a restart, and without a pod network, no pod has needed the scheduler yet.
        for node in nodes.iter().filter(|node| node.role == Role::ControlPlane) {
            let path = format!("{SYSTEM_PODS}/kube-scheduler-{}", node.name);
            self.for_object(&format!("the scheduler of {}", node.name), client, &path, has_started)?;
        }
        self.until("the control plane's pods", || control_plane_shows(client, nodes))
    }

    /// False if the user has removed CoreDNS or scaled it away, or has left it no node to run on.
    fn dns_is_expected(&mut self, client: &Client) -> Result<bool> {
        let deployment = self.until("CoreDNS's Deployment", || client.get_opt(crate::dns::DEPLOYMENT))?;
        let Some(deployment) = deployment.filter(|it| it["spec"]["replicas"] != 0) else { return Ok(false) };
        let own = selector::to_query(&deployment["spec"]["selector"]);
        let path = url::with_query(SYSTEM_PODS, &[("labelSelector", &own)]);
        // It may answer sooner through its last run's endpoint, which is about to be withdrawn.
        let obstacle = self.until("CoreDNS to be ready", || {
            let pods = client.list(&path)?;
            if pods.iter().any(|pod| has_condition(pod, "Ready")) {
                return Ok(None);
            }
            let is_placed = pods.iter().any(|pod| !text(pod, "/spec/nodeName").is_empty());
            let template = &deployment["spec"]["template"];
            match untolerated_everywhere(template, &client.list("/api/v1/nodes")?) {
                Some(taint) if !is_placed => Ok(Some(taint)),
                _ => bail!("{}", not_ready(&pods)),
            }
        })?;
        if let Some(taint) = &obstacle {
            let warning =
                format!("CoreDNS stays Pending, as it does with kubeadm, until a node is free of {taint}");
            self.reporter.warn(&warning);
        }
        Ok(obstacle.is_none())
    }

    /// As [`Waiter::usable`], for a cluster that has been made.
    pub fn usable_again(&mut self, client: &Client, nodes: &[&NodePlan]) -> Result<()> {
        self.usable(client, nodes, self.cluster.record.dns.as_ref())
    }

    /// Waits until the controller manager and the scheduler have led since `since`, if they elect a leader.
    pub fn leaders(&mut self, client: &Client, since: &str) -> Result<()> {
        for component in ["kube-controller-manager", "kube-scheduler"] {
            self.until(&format!("a {component} to lead"), || {
                let Some(lease) = client.get_opt(&format!("{LEASES}/{component}"))? else { return Ok(()) };
                let pods = client.list(&format!("{SYSTEM_PODS}?labelSelector=component%3D{component}"))?;
                let mut flags = pods.iter().flat_map(|pod| array(pod, "/spec/containers/0/command"));
                if flags.any(|flag| flag == "--leader-elect=false") {
                    return Ok(());
                }
                // The lease's time has a fraction, which sorts before the `Z` of a time without one.
                let renewed = text(&lease, "/spec/renewTime");
                let is_held = !text(&lease, "/spec/holderIdentity").is_empty();
                ensure!(
                    is_held && renewed >= since.trim_end_matches('Z'),
                    "its lease was last renewed at {renewed}"
                );
                Ok(())
            })?;
        }
        Ok(())
    }

    /// After a restart the API still shows what ran before. Waits until the kubelets have corrected that.
    pub fn fresh_reports(&mut self, client: &Client, nodes: &[&NodePlan]) -> Result<()> {
        let mut last_boot = String::new();
        for node in nodes {
            let booted = self.booted(&node.name)?.booted;
            self.until(&format!("{} to report afresh", node.name), || {
                let object = client.get(&format!("/api/v1/nodes/{}", node.name))?;
                let heartbeat =
                    condition(&object, "Ready").map_or("", |ready| text(ready, "/lastHeartbeatTime"));
                ensure!(heartbeat >= booted.as_str(), "its last heartbeat was at {heartbeat}");
                let pods =
                    client.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", node.name))?;
                let is_stale = |status: &Value| {
                    status
                        .pointer("/state/running")
                        .is_some_and(|running| text(running, "/startedAt") < booted.as_str())
                };
                match pods.iter().find(|pod| array(pod, "/status/containerStatuses").iter().any(is_stale)) {
                    Some(pod) => bail!(
                        "pod {}/{} shows a container from before the restart",
                        namespace(pod),
                        name(pod)
                    ),
                    None => Ok(()),
                }
            })?;
            last_boot = last_boot.max(booted);
        }
        self.leaders(client, &last_boot)
    }
}

fn exists(_: &Value) -> Result<()> {
    Ok(())
}

pub(crate) fn is_ready(node: &Value) -> Result<()> {
    let why = || condition(node, "Ready").map_or("it has not reported", |ready| text(ready, "/message"));
    ensure!(has_condition(node, "Ready"), "{}", why());
    Ok(())
}

fn takes_pods(node: &Value) -> Result<()> {
    is_ready(node)?;
    // The controller that lifts this taint a little later also lifts the one that evicts, which new pods tolerate.
    let blocks = |taint: &&Value| STARTING.contains(&text(taint, "/key")) && taint["effect"] == "NoSchedule";
    match array(node, "/spec/taints").iter().find(blocks) {
        Some(taint) => bail!("it still has the taint {}", text(taint, "/key")),
        None => Ok(()),
    }
}

/// A taint that keeps pods of `template` off a node, if every one of `nodes` has such a taint for good.
fn untolerated_everywhere(template: &Value, nodes: &[Value]) -> Option<String> {
    let tolerates = |toleration: &Value, taint: &Value| {
        let matches =
            |field| text(toleration, field).is_empty() || text(toleration, field) == text(taint, field);
        let any_value = toleration["operator"] == "Exists";
        matches("/key")
            && matches("/effect")
            && (any_value || text(toleration, "/value") == text(taint, "/value"))
    };
    let repels = |taint: &&Value| {
        taint["effect"] != "PreferNoSchedule"
            && !STARTING.contains(&text(taint, "/key"))
            && !array(template, "/spec/tolerations").iter().any(|toleration| tolerates(toleration, taint))
    };
    let found: Option<Vec<&Value>> =
        nodes.iter().map(|node| array(node, "/spec/taints").iter().find(repels)).collect();
    Some(format!("the taint {}", text(found?.first()?, "/key")))
}

fn has_started(pod: &Value) -> Result<()> {
    ensure!(pod["status"]["containerStatuses"][0]["started"] == true, "it has not passed its start-up probe");
    Ok(())
}

/// Tools look for the static pods in the API as soon as `create` returns.
fn control_plane_shows(client: &Client, nodes: &[&NodePlan]) -> Result<()> {
    // An older kubelet shows a static pod only when it next looks at it, which may be over a minute away.
    if text(&client.get("/version")?, "/minor").parse().is_ok_and(|minor: u32| minor < 32) {
        return Ok(());
    }
    let pods = client.list(CONTROL_PLANE_PODS)?;
    for node in nodes.iter().filter(|node| node.role == Role::ControlPlane) {
        for component in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
            let wanted = format!("{component}-{}", node.name);
            let phase = pods
                .iter()
                .find(|pod| name(pod) == wanted)
                .map_or("missing", |pod| text(pod, "/status/phase"));
            ensure!(phase == "Running", "{wanted} is {phase}");
        }
    }
    // Unless the user has an etcd of their own, it is among these.
    match pods.iter().find(|pod| text(pod, "/status/phase") == "Pending") {
        Some(pod) => bail!("{} is Pending", name(pod)),
        None => Ok(()),
    }
}

/// Those of the system's `pods` that are not ready, and why.
fn not_ready(pods: &[Value]) -> String {
    let describe = |pod: &Value| {
        let reasons = [
            "/status/containerStatuses/0/state/waiting/reason",
            "/status/conditions/0/message",
            "/status/phase",
        ];
        format!(
            "{} ({})",
            name(pod),
            reasons.map(|at| text(pod, at)).into_iter().find(|reason| !reason.is_empty()).unwrap_or_default()
        )
    };
    let waiting: Vec<String> = pods.iter().filter(|pod| !has_condition(pod, "Ready")).map(describe).collect();
    if waiting.is_empty() {
        "every system pod is ready".to_owned()
    } else {
        format!("not ready: {}", waiting.join(", "))
    }
}
