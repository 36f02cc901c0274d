//! What is wrong with a cluster now: its nodes, its control plane and its pods.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use skiff_kube::Client;
use skiff_kube::object::{array, condition, has_condition, name, namespace, text};
use skiff_provider::{NodeInfo, NodeState};
use skiff_spec::node::Status;
use skiff_spec::{Fault, layout};

use super::{Subject, node_logs};

/// A pod that is not ready counts as stuck after this long, or as soon as it is complained about.
const POD_PATIENCE: Duration = Duration::from_secs(60);

pub struct Survey {
    /// What is wrong with the nodes and the control plane.
    broken: Vec<String>,
    /// The system's containers that are down, with their last words.
    crashes: Vec<String>,
    pub objects: Result<Objects>,
}

impl Survey {
    pub fn take(subject: &Subject<'_>) -> Self {
        let nodes = subject.provider.list();
        let crashes = nodes.iter().flatten().flat_map(|node| crashes(subject, node)).collect();
        let mut broken = match nodes {
            Ok(nodes) if nodes.is_empty() => vec!["the cluster has no nodes".to_owned()],
            Ok(nodes) => nodes.iter().flat_map(|node| node_problems(subject, node)).collect(),
            Err(error) => vec![format!("{error:#}")],
        };
        let objects = subject.api().and_then(Objects::fetch);
        match &objects {
            Ok(objects) => broken.extend(objects.broken()),
            Err(_) if subject.client.is_none() => {}
            Err(error) => broken.push(format!("the API server does not answer: {error:#}")),
        }
        Self { broken, crashes, objects }
    }

    pub fn is_broken(&self) -> bool {
        !self.broken.is_empty()
    }

    pub fn has_crashes(&self) -> bool {
        !self.crashes.is_empty()
    }

    /// One line for each problem, in the words that the catalogue knows.
    pub fn problems(&self) -> String {
        let stuck = self.objects.iter().flat_map(Objects::stuck).map(|problem| line(&problem));
        let problems = self.system_problems() + &stuck.collect::<String>();
        if problems.is_empty() { "skiff found no problem\n".to_owned() } else { problems }
    }

    /// As [`Survey::problems`], without those of workloads.
    pub fn system_problems(&self) -> String {
        self.crashes.iter().chain(&self.broken).map(|problem| line(problem)).collect()
    }
}

fn line(problem: &str) -> String {
    format!("skiff found a problem: {}\n", problem.replace('\n', " "))
}

fn crashes(subject: &Subject<'_>, node: &NodeInfo) -> Vec<String> {
    let json =
        node_logs::run(subject.provider, node, &[layout::BINARY, "probe", "crashed"]).unwrap_or_default();
    let faults: Vec<Fault> = serde_json::from_str(&json).unwrap_or_default();
    let describe = |fault: &Fault| {
        let what = fault.detail.lines().next().unwrap_or_default();
        format!("in {}, {what}: {}", node.name, fault.evidence.join("; "))
    };
    faults.iter().map(describe).collect()
}

/// What init knows at once, and the API server only after a node has been silent for a while.
fn node_problems(subject: &Subject<'_>, node: &NodeInfo) -> Vec<String> {
    let name = &node.name;
    if node.state != NodeState::Running {
        return vec![format!("the node {name} is not running")];
    }
    // A node that kind made has no such status.
    let json =
        node_logs::run(subject.provider, node, &[layout::BINARY, "node", "status"]).unwrap_or_default();
    let status: Status = serde_json::from_str(&json).unwrap_or_default();
    let down = status.services.iter().filter(|(_, service)| service.pid.is_none());
    (down.map(|(service, _)| format!("{service} is not running in {name}")))
        .chain(status.failure.iter().map(|failure| format!("the node {name} failed to start: {failure}")))
        .collect()
}

pub struct Objects {
    client: Client,
    nodes: Vec<Value>,
    pods: Vec<Value>,
    replica_sets: Vec<Value>,
    /// The oldest first.
    events: Vec<Value>,
}

impl Objects {
    fn fetch(client: Client) -> Result<Self> {
        let [nodes, pods, events] =
            ["nodes", "pods", "events"].map(|kind| client.list(&format!("/api/v1/{kind}")));
        let mut events = events?;
        events.sort_by(|a, b| time_of(a).cmp(time_of(b)));
        let replica_sets = client.list("/apis/apps/v1/replicasets")?;
        Ok(Self { nodes: nodes?, pods: pods?, replica_sets, events, client })
    }

    fn broken(&self) -> Vec<String> {
        let unready = self
            .client
            .get_text("/readyz")
            .err()
            .map(|error| format!("the API server is not ready: {error:#}"));
        let conditions = self.nodes.iter().flat_map(|node| {
            let is_bad =
                |condition: &&Value| (condition["type"] == "Ready") != (condition["status"] == "True");
            array(node, "/status/conditions").iter().filter(is_bad).map(move |condition| {
                let [kind, status, reason, message] =
                    ["/type", "/status", "/reason", "/message"].map(|key| text(condition, key));
                format!("the node {} has {kind}={status}: {reason}: {message}", name(node))
            })
        });
        unready.into_iter().chain(conditions).collect()
    }

    fn stuck(&self) -> impl Iterator<Item = String> {
        let refusal = |(set, why)| {
            format!("the ReplicaSet {}/{} cannot make its pods: {why}", namespace(set), name(set))
        };
        self.refused_sets().map(refusal).chain(self.stuck_pods().map(|pod| self.describe(pod)))
    }

    /// The ReplicaSets that have no pod to be stuck, each with the API server's reason.
    pub fn refused_sets(&self) -> impl Iterator<Item = (&Value, &str)> {
        let failing = self.replica_sets.iter().filter(|set| has_condition(set, "ReplicaFailure"));
        failing.filter_map(|set| Some((set, text(condition(set, "ReplicaFailure")?, "/message"))))
    }

    pub fn stuck_pods(&self) -> impl Iterator<Item = &Value> {
        self.pods.iter().filter(|pod| match text(pod, "/status/phase") {
            "Succeeded" => false,
            "Failed" => pod["status"]["reason"] == "Evicted",
            _ => !has_condition(pod, "Ready") && (is_old(pod) || self.has_complaint(pod)),
        })
    }

    /// Probes fail, and the scheduler waits for nodes, in every healthy start.
    fn has_complaint(&self, pod: &Value) -> bool {
        let is_lasting =
            |event: &Value| ["Failed", "BackOff", "FailedCreatePodSandBox"].contains(&text(event, "/reason"));
        self.warnings(pod).any(is_lasting)
    }

    fn warnings<'a>(&'a self, pod: &'a Value) -> impl DoubleEndedIterator<Item = &'a Value> {
        let is_about = move |event: &&Value| event["involvedObject"]["uid"] == pod["metadata"]["uid"];
        self.events.iter().filter(is_about).filter(|event| event["type"] == "Warning")
    }

    pub fn describe(&self, pod: &Value) -> String {
        let states = containers(pod).flat_map(|container| {
            ["/state/waiting", "/state/terminated", "/lastState/terminated"]
                .map(|state| container.pointer(state))
        });
        let sources =
            [&pod["status"]].into_iter().chain(states.flatten()).chain(self.warnings(pod).rev().take(3));
        let words = sources
            .map(|source| [text(source, "/reason"), text(source, "/message")].join(" ").trim().to_owned());
        let words: Vec<_> = words.filter(|words| !words.is_empty()).collect();
        format!("the pod {}/{} is not ready: {}", namespace(pod), name(pod), words.join("; "))
    }

    /// The ends of the logs of the pod's containers that are not ready.
    pub fn logs(&self, pod: &Value) -> Vec<(String, String)> {
        let log = |container: &Value| {
            let (namespace, pod, container) = (namespace(pod), name(pod), text(container, "/name"));
            let path =
                format!("/api/v1/namespaces/{namespace}/pods/{pod}/log?container={container}&tailLines=200");
            Some((format!("{namespace}/{pod}/{container}"), self.client.get_text(&path).ok()?))
        };
        containers(pod).filter(|container| container["ready"] != true).filter_map(log).collect()
    }

    /// Files for a bundle. They hold states and no specs, since those can hold secrets.
    pub fn tables(&self) -> [(&'static str, String); 3] {
        let node = |node: &Value| {
            let version = text(node, "/status/nodeInfo/kubeletVersion");
            format!("{} ready={} kubelet={version}\n", name(node), has_condition(node, "Ready"))
        };
        let pod = |pod: &Value| {
            let restarts: u64 =
                containers(pod).filter_map(|container| container["restartCount"].as_u64()).sum();
            let [phase, node] = ["/status/phase", "/spec/nodeName"].map(|key| text(pod, key));
            let ready = has_condition(pod, "Ready");
            format!(
                "{}/{} phase={phase} ready={ready} restarts={restarts} node={node}\n",
                namespace(pod),
                name(pod)
            )
        };
        let event = |event: &Value| {
            let keys = ["/type", "/reason", "/involvedObject/kind", "/involvedObject/name", "/message"];
            let [severity, reason, kind, object, message] = keys.map(|key| text(event, key));
            format!(
                "{} {severity} {reason} {kind} {}/{object}: {message}\n",
                time_of(event),
                namespace(event)
            )
        };
        [
            ("nodes.txt", self.nodes.iter().map(node).collect()),
            ("pods.txt", self.pods.iter().map(pod).collect()),
            ("events.txt", self.events.iter().map(event).collect()),
        ]
    }
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    array(pod, "/status/initContainerStatuses").iter().chain(array(pod, "/status/containerStatuses"))
}

fn is_old(pod: &Value) -> bool {
    let created = humantime::parse_rfc3339(text(pod, "/metadata/creationTimestamp"));
    created.is_ok_and(|created| created.elapsed().is_ok_and(|age| age > POD_PATIENCE))
}

fn time_of(event: &Value) -> &str {
    event["lastTimestamp"].as_str().unwrap_or_else(|| text(event, "/metadata/creationTimestamp"))
}
