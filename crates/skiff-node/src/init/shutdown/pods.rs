//! Ends pods as the kubelet does: the preStop hook, the stop signal, and a kill after the grace period.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::api::ListParams;
use skiff_containerd::Connection;
use skiff_containerd::cri::{Container, Pod, RUNNING, Runtime};
use skiff_kube::Credentials;
use skiff_kube::blocking::Client;
use skiff_process::Silent;
use skiff_process::parallel::map_in_parallel;
use skiff_process::wait::Wait;
use skiff_spec::layout;
use skiff_spec::shutdown::Stage;

use super::hooks;
use crate::init::system;

/// The kubelet keeps this on each container, so that it can end a pod that the API has forgotten.
const GRACE_PERIOD: &str = "io.kubernetes.pod.terminationGracePeriod";
const DEFAULT_GRACE_SECONDS: u64 = 30;
/// The kubelet leaves every container this long after its signal, however long the hook took.
const MINIMUM_GRACE: Duration = Duration::from_secs(2);
/// That of the class `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
const KILLED: i32 = 137;
/// How long the runtime may take over a call, besides the wait that the call asks for.
const RUNTIME_PATIENCE: Duration = Duration::from_secs(10);
const API_PATIENCE: Duration = Duration::from_secs(3);

pub(super) fn runtime(wait: Duration) -> Runtime {
    Runtime(Connection::local(wait.saturating_add(RUNTIME_PATIENCE)))
}

struct RunningPod {
    sandbox: Pod,
    containers: Vec<Container>,
    /// Empty if the API does not answer, or the pod is static.
    spec: api::PodSpec,
}

/// Ends the pods of `stage`, all at once. Returns those that were killed because `limit` came first.
pub fn end(stage: Stage, limit: Duration) -> Result<Vec<String>> {
    let mut pods = running()?;
    pods.retain(|pod| stage == Stage::Critical || !pod.is_critical());
    let cut_short = map_in_parallel(&pods, |pod| Ok(pod.end(limit).then(|| pod.name())))?;
    Ok(cut_short.into_iter().flatten().collect())
}

/// The pods with running containers, but for those that end with the node.
fn running() -> Result<Vec<RunningPod>> {
    let runtime = runtime(Duration::ZERO);
    let mut containers = runtime.containers()?;
    containers.retain(|container| container.state as usize == RUNNING);
    let with_containers = |sandbox: Pod| {
        let own = containers.extract_if(.., |container| container.pod_sandbox_id == sandbox.id).collect();
        RunningPod { sandbox, containers: own, spec: api::PodSpec::default() }
    };
    let mut pods: Vec<_> = runtime.pods()?.into_iter().map(with_containers).collect();
    pods.retain(|pod| !pod.containers.is_empty() && !pod.ends_with_node());
    if pods.is_empty() {
        return Ok(pods);
    }
    match objects() {
        Ok(objects) => {
            for pod in &mut pods {
                let is_it =
                    |object: &&api::Pod| object.metadata.uid.as_ref() == Some(&pod.sandbox.metadata.uid);
                pod.spec =
                    objects.iter().find(is_it).and_then(|object| object.spec.clone()).unwrap_or_default();
            }
        }
        Err(error) => {
            tracing::warn!("ending pods without knowing their priorities and sidecars: {error:#}")
        }
    }
    Ok(pods)
}

fn objects() -> Result<Vec<api::Pod>> {
    let client = Client::new(&Credentials::from_kubeconfig(layout::AGENT_KUBECONFIG.as_ref())?)?;
    let own = ListParams::default().fields(&format!("spec.nodeName={}", system::node_name()));
    client.with_timeout(API_PATIENCE).all().list_with(&own)
}

impl RunningPod {
    fn name(&self) -> String {
        format!("{}/{}", self.sandbox.metadata.namespace, self.sandbox.metadata.name)
    }

    fn is_system(&self) -> bool {
        self.sandbox.metadata.namespace == "kube-system"
    }

    /// The control plane, DNS and the network, which every other pod may need to its end.
    fn ends_with_node(&self) -> bool {
        const LABELS: [(&str, &str); 4] = [
            ("tier", "control-plane"),
            ("k8s-app", "kube-dns"),
            ("k8s-app", "kube-proxy"),
            ("app", "kindnet"),
        ];
        let has = |(key, value): &(&str, &str)| self.sandbox.labels.get(*key).is_some_and(|own| own == value);
        self.is_system() && LABELS.iter().any(has) && !self.containers.iter().any(hooks::has_pre_stop)
    }

    fn is_critical(&self) -> bool {
        let source = self.sandbox.annotations.get("kubernetes.io/config.source");
        source.is_some_and(|source| source != "api")
            || self.spec.priority.map_or(self.is_system(), |priority| priority >= CRITICAL_PRIORITY)
    }

    /// Containers end in this order: the main ones, and then the sidecars from the last to the first.
    fn turn(&self, container: &Container) -> usize {
        let is_it = |init: &api::Container| {
            init.name == container.metadata.name && init.restart_policy.as_deref() == Some("Always")
        };
        self.spec.init_containers.iter().flatten().rev().position(is_it).map_or(0, |place| place + 1)
    }

    /// Whether `limit` cut the pod's grace period short, and a container had to be killed.
    fn end(&self, limit: Duration) -> bool {
        let seconds = self.containers.iter().find_map(|one| one.annotations.get(GRACE_PERIOD)?.parse().ok());
        let own = Duration::from_secs(seconds.unwrap_or(DEFAULT_GRACE_SECONDS));
        let (start, grace) = (Instant::now(), own.min(limit));
        let left = || grace.saturating_sub(start.elapsed());
        let ended: Vec<_> =
            self.containers.iter().map(|one| (self.turn(one), AtomicBool::new(false))).collect();
        let killed = map_in_parallel(self.containers.iter().zip(&ended), |(container, (turn, done))| {
            if let Err(error) = hooks::pre_stop(container, grace) {
                tracing::warn!("the preStop hook of {} failed: {error:#}", self.name());
            }
            // When the grace period is over, a sidecar stops waiting for its turn.
            let _ = Wait::new(&Silent, left()).until_true("the other containers", || {
                ended.iter().all(|(other, done)| other >= turn || done.load(Ordering::Relaxed))
            });
            let stopped = self.stop(container, left().max(MINIMUM_GRACE.min(limit)));
            done.store(true, Ordering::Relaxed);
            stopped
        });
        let killed = killed.inspect_err(|error| tracing::warn!("cannot stop {}: {error:#}", self.name()));
        limit < own && killed.is_ok_and(|killed| killed.contains(&true))
    }

    /// Returns whether the container had to be killed.
    fn stop(&self, container: &Container, grace: Duration) -> Result<bool> {
        let runtime = runtime(grace);
        runtime.stop_container(&container.id, grace.as_millis().div_ceil(1000).try_into()?)?;
        let code = runtime.container(&container.id)?.status.exit_code;
        // The kubelet would take a clean exit for finished work, and never start the container again.
        if code == 0 && self.spec.restart_policy.as_deref() == Some("OnFailure") {
            runtime.act_on("RemoveContainer", &container.id)?;
        }
        Ok(code == KILLED)
    }
}
