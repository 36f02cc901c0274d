//! What "usable" means: the conditions that `create` and `start` wait for.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use skiff_kube::object::{array, condition, has_condition, label, name, namespace, text};
use skiff_kube::{Client, selector, url};
use skiff_spec::layout;
use skiff_spec::node::Status;
use skiff_spec::parallel::in_parallel;
use skiff_spec::plan::{NodePlan, Role};

use crate::record::DnsProbe;
use crate::wait::Waiter;

pub(crate) const CONTROL_PLANE_PODS: &str =
    "/api/v1/namespaces/kube-system/pods?labelSelector=tier%3Dcontrol-plane";
const SYSTEM_PODS: &str = "/api/v1/namespaces/kube-system/pods";
const DEFAULT_ACCOUNT: &str = "/api/v1/namespaces/default/serviceaccounts/default";
const DEFAULT_CA: &str = "/api/v1/namespaces/default/configmaps/kube-root-ca.crt";
const ROLE_LABEL: &str = "node-role.kubernetes.io/control-plane";
const NOT_FOR_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

impl Waiter<'_> {
    /// Returns a client once the API server is ready.
    pub fn api_server(&mut self) -> Result<Client> {
        let (client, _) = self.api_server_takes_objects()?;
        self.until_ready(&client)?;
        Ok(client)
    }

    pub fn until_ready(&mut self, client: &Client) -> Result<()> {
        self.until("the API server to be ready", || client.get_text("/readyz").map(drop))
    }

    /// Returns a client, and the status of the first control plane. A new server stores objects about two seconds
    /// before it is ready, and idles for one of them.
    pub fn api_server_takes_objects(&mut self) -> Result<(Client, Status)> {
        let cluster = self.cluster;
        let client = cluster.client()?.with_timeout(std::time::Duration::from_secs(10));
        let first =
            cluster.record.plan.control_planes().next().context("the cluster has no control plane")?;
        let status = self.until("the first control plane's configuration", || {
            let status: Status = serde_json::from_str(
                &cluster.run(&first.name, &[layout::BINARY, "node", "status", "--configured"])?,
            )?;
            ensure!(status.facts.is_some(), "its init is {}", status.stage);
            Ok(status)
        })?;
        self.until("the API server", || client.get("/api/v1/namespaces/kube-public"))?;
        Ok((client, status))
    }

    /// Waits until pods can be made, run, reached with `logs` and `exec`, and resolve names, on every one of `nodes`.
    pub fn usable(&mut self, client: &Client, nodes: &[&NodePlan], dns: Option<&DnsProbe>) -> Result<()> {
        let (cluster, plan) = (self.cluster, &self.cluster.record.plan);
        for node in nodes {
            let path = format!("/api/v1/nodes/{}", node.name);
            let object = self.for_object(&format!("{} to register", node.name), client, &path, exists)?;
            if node.role == Role::ControlPlane && label(&object, ROLE_LABEL).is_none() {
                let mut labels = json!({ROLE_LABEL: ""});
                if plan.nodes.len() > 1 {
                    labels[NOT_FOR_LOAD_BALANCERS] = "".into();
                }
                self.until("the control plane's labels", || {
                    client.merge_patch(&path, &json!({"metadata": {"labels": labels}}))
                })?;
            }
        }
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
        if let Some(DnsProbe { server, name }) = dns {
            let ask = [layout::BINARY, "node", "resolve", &server.to_string(), name];
            self.until("DNS", || {
                in_parallel(nodes, |node| cluster.run(&node.name, &ask).map(drop))
                    .with_context(|| not_ready(&client.list(SYSTEM_PODS).unwrap_or_default()))
            })?;
        }
        // The system's first pods run without the scheduler, so they say nothing of it.
        for node in nodes.iter().filter(|node| node.role == Role::ControlPlane) {
            let path = format!("{SYSTEM_PODS}/kube-scheduler-{}", node.name);
            self.for_object(&format!("the scheduler of {}", node.name), client, &path, has_started)?;
        }
        self.until("the control plane's pods", || control_plane_shows(client, nodes))
    }

    /// As [`Waiter::usable`], in a cluster whose user may have removed CoreDNS or scaled it away.
    pub fn usable_again(&mut self, client: &Client, nodes: &[&NodePlan]) -> Result<()> {
        let path = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";
        let deployment = self.until("CoreDNS's Deployment", || client.get_opt(path))?;
        let deployment = deployment.filter(|deployment| deployment["spec"]["replicas"] != 0);
        let dns = self.cluster.record.dns.as_ref().filter(|_| deployment.is_some());
        if let Some((deployment, _)) = deployment.zip(dns) {
            // It may answer sooner through its last run's endpoint, which is about to be withdrawn.
            let own = selector::to_query(&deployment["spec"]["selector"]);
            let path = url::with_query(SYSTEM_PODS, &[("labelSelector", &own)]);
            self.until("CoreDNS to be ready", || {
                let pods = client.list(&path)?;
                ensure!(pods.iter().any(|pod| has_condition(pod, "Ready")), "{}", not_ready(&pods));
                Ok(())
            })?;
        }
        self.usable(client, nodes, dns)
    }

    /// After a restart the API still shows what ran before. Waits until the kubelets have corrected that.
    pub fn fresh_reports(&mut self, client: &Client, nodes: &[&NodePlan]) -> Result<()> {
        let cluster = self.cluster;
        for node in nodes {
            let booted = self.until(&format!("{} to boot", node.name), || {
                let status = cluster.node_status(&node.name)?;
                ensure!(status.stage == Status::RUNNING, "its init is {}", status.stage);
                Ok(status.booted)
            })?;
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
            // A restarted kubelet may report before it has set itself up. It has run pods since.
            self.renew_heartbeat(client, &node.name)?;
        }
        Ok(())
    }
}

pub(crate) fn exists(_: &Value) -> Result<()> {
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
    let blocks = |taint: &&Value| {
        ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].contains(&text(taint, "/key"))
            && taint["effect"] == "NoSchedule"
    };
    match array(node, "/spec/taints").iter().find(blocks) {
        Some(taint) => bail!("it still has the taint {}", text(taint, "/key")),
        None => Ok(()),
    }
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
