//! Notices, while `enable` waits, what keeps an add-on's pods from working, and when that will not clear.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use skiff_kube::Client;
use skiff_kube::object::{self, array, condition, has_condition, is_terminating, text, uid};
use skiff_kube::url::with_query;

use super::Identity;
use super::hindrance::{Hindrance, LONG, PULL, SHORT, START};
use super::wait::Pending;
use super::workloads::workloads;

/// How long a container with no readiness probe must stay up to count as working.
const PROOF: Duration = Duration::from_secs(4);
/// How long a pod that is being replaced may still get requests. kube-proxy changes its rules once a second.
const HANDOVER: Duration = Duration::from_secs(3);
/// To the API server, no name means the pod's only container.
const ONLY_CONTAINER: &str = "";

/// What one look at an add-on's pods showed.
#[derive(Default)]
pub(super) struct Sight {
    pub hindered: Pending,
    /// A pod that is ready, but has not been so for long enough to be trusted, or an old one that may still answer.
    pub unproven: Pending,
}

pub(super) struct Watcher<'a> {
    client: &'a Client,
    /// The pods that were there before; they say nothing about what is applied now.
    earlier: HashSet<String>,
    /// When each hindrance, or each run of a container, was first seen.
    since: HashMap<String, Instant>,
}

impl<'a> Watcher<'a> {
    pub(super) fn new(client: &'a Client, earlier_pods: &[Value]) -> Self {
        Self {
            client,
            earlier: earlier_pods.iter().map(|pod| uid(pod).to_owned()).collect(),
            since: HashMap::new(),
        }
    }

    /// What hinders the workloads among `objects` now. It is an error once that has lasted too long.
    pub(super) fn look(&mut self, objects: &[Identity]) -> Result<Sight> {
        let mut sight = Sight::default();
        // A failed request proves nothing about the pods; the health check reports it.
        let Ok(workloads) = workloads(self.client, objects) else { return Ok(sight) };
        let all_pods = || workloads.iter().flat_map(|(_, pods)| pods);
        let others_starting = all_pods().any(|pod| !has_condition(pod, "Ready") && restarts(pod) == 0);
        for (workload, pods) in &workloads {
            let own = self.workload_hindrance(workload, pods);
            sight.hindered = sight.hindered.or(self.weigh(&Identity::of(workload), own)?);
            for pod in pods.iter().filter(|pod| is_terminating(pod)) {
                if self.age(format!("{} ends", uid(pod))) < HANDOVER {
                    sight.unproven = Some(format!("the old {} to stop answering", Identity::pod(pod)));
                }
            }
            for pod in pods.iter().filter(|pod| !is_terminating(pod)) {
                // A Job tries again when a pod of it fails, and says so itself when it gives up.
                let is_retried = workload["kind"] == "Job" && pod["status"]["phase"] == "Failed";
                if !self.earlier.contains(uid(pod)) && !is_retried {
                    let hindrance = self.pod_hindrance(pod, others_starting);
                    sight.hindered = sight.hindered.or(self.weigh(&Identity::pod(pod), hindrance)?);
                    sight.unproven = sight.unproven.or(self.unproven(pod));
                }
            }
        }
        Ok(sight)
    }

    /// The time since `key` was first asked about.
    fn age(&mut self, key: String) -> Duration {
        self.since.entry(key).or_insert_with(Instant::now).elapsed()
    }

    /// What to wait for while `hindrance` may still clear; an error once it will not.
    fn weigh(&mut self, subject: &Identity, hindrance: Option<Hindrance>) -> Result<Pending> {
        let Some(hindrance) = hindrance else { return Ok(None) };
        let statement = format!("{subject} {}", hindrance.what);
        let is_settled = self.age(statement.clone()) >= hindrance.grace;
        // Why a node refuses a container does not change; why a pull fails may.
        let is_diagnosed = hindrance.what == START || hindrance.what == PULL && is_settled;
        let detail = printable(&hindrance.detail);
        if is_diagnosed && let Some(fault) = skiff_diagnose::diagnose_texts([("pod", &detail)]).fault() {
            let image = detail.split(' ').next().filter(|_| hindrance.what == PULL);
            return Err(fault)
                .context(image.map_or(statement.clone(), |image| format!("{statement} {image}")));
        }
        if !is_settled {
            return Ok(Some(format!("{subject}, which {}: {detail}", hindrance.what)));
        }
        let log = hindrance.container.map(|container| self.last_log_lines(subject, &container));
        let evidence = format!("{detail}\n{}", printable(&log.unwrap_or_default()));
        bail!("{statement}: {}\n{}", evidence.trim_end().replace('\n', "\n    "), hindrance.advice)
    }

    /// A container without a readiness probe is ready at once, also if it is about to crash.
    fn unproven(&mut self, pod: &Value) -> Pending {
        let unprobed =
            array(pod, "/spec/containers").iter().any(|container| container["readinessProbe"].is_null());
        let needed = if restarts(pod) > 0 { SHORT } else { PROOF };
        let is_young = (unprobed || restarts(pod) > 0)
            && pod["spec"]["restartPolicy"] == "Always"
            && has_condition(pod, "Ready")
            && self.age(format!("{} {}", uid(pod), restarts(pod))) < needed;
        is_young.then(|| format!("{} to keep running", Identity::pod(pod)))
    }

    fn workload_hindrance(&self, workload: &Value, pods: &[Value]) -> Option<Hindrance> {
        let message = |kind| {
            condition(workload, kind)
                .filter(|found| found["status"] == "True")
                .map(|found| text(found, "/message"))
        };
        let no_pods = |detail: &str| {
            let advice =
                "Repair or remove the webhook, quota or policy that refuses them, or correct the add-on.";
            Hindrance::new("cannot make its pods", detail, SHORT, advice)
        };
        if let Some(why) = message("Failed").or(message("FailureTarget")) {
            let log = pods.last().map(|pod| self.last_log_lines(&Identity::pod(pod), ONLY_CONTAINER));
            return Some(Hindrance::failed(&format!("{why}\n{}", log.unwrap_or_default())));
        }
        if let Some(why) = message("ReplicaFailure") {
            return Some(no_pods(why));
        }
        if workload["kind"] == "DaemonSet" && workload["status"]["desiredNumberScheduled"] == 0 {
            let advice = "Check its nodeSelector, affinity and tolerations against the nodes.";
            return Some(Hindrance::new("cannot be scheduled", "no node fits it", SHORT, advice));
        }
        if pods.is_empty() { self.warning(workload, &["FailedCreate"]).as_deref().map(no_pods) } else { None }
    }

    fn pod_hindrance(&self, pod: &Value, others_starting: bool) -> Option<Hindrance> {
        if let Some(found) = condition(pod, "PodScheduled").filter(|found| found["reason"] == "Unschedulable")
        {
            return Some(Hindrance::unschedulable(text(found, "/message")));
        }
        if let Some(hindrance) =
            containers(pod).find_map(|status| Hindrance::of_container(status, others_starting))
        {
            return Some(hindrance);
        }
        match text(pod, "/status/phase") {
            "Failed" => Some(Hindrance::failed(text(pod, "/status/message")).with_log_of(ONLY_CONTAINER)),
            "Pending" if !has_condition(pod, "PodReadyToStartContainers") => {
                let detail =
                    self.warning(pod, &["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"])?;
                Some(Hindrance::new("cannot be set up", &detail, LONG, "Check its volumes and networks."))
            }
            _ => None,
        }
    }

    /// The message of the latest event about `subject` that has one of these reasons.
    fn warning(&self, subject: &Value, reasons: &[&str]) -> Option<String> {
        let collection = format!("/api/v1/namespaces/{}/events", object::namespace(subject));
        let about = format!("involvedObject.uid={}", uid(subject));
        let events = self.client.list(&with_query(&collection, &[("fieldSelector", &about)])).ok()?;
        let latest = events.iter().rfind(|event| reasons.contains(&text(event, "/reason")))?;
        Some(text(latest, "/message").to_owned())
    }

    /// Of the container's current run, else of the one before; empty if neither can be read.
    fn last_log_lines(&self, pod: &Identity, container: &str) -> String {
        let read = |previous| {
            let path = format!("/api/v1/namespaces/{}/pods/{}/log", pod.namespace, pod.name);
            let query = [
                ("container", container),
                ("previous", previous),
                ("tailLines", "10"),
                ("limitBytes", "4096"),
            ];
            self.client.get_text(&with_query(&path, &query)).ok().filter(|log| !log.is_empty())
        };
        read("false").or_else(|| read("true")).unwrap_or_default()
    }
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    array(pod, "/status/initContainerStatuses").iter().chain(array(pod, "/status/containerStatuses"))
}

fn restarts(pod: &Value) -> u64 {
    containers(pod).filter_map(|status| status["restartCount"].as_u64()).sum()
}

/// Pods write what they like; none of it may steer the terminal.
fn printable(text: &str) -> String {
    text.lines().map(skiff_diagnose::printable).collect::<Vec<_>>().join("\n")
}
