//! Crashes of the containers that a cluster cannot do without.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use skiff_spec::{Cause, Fault};

use super::{explained, limits, logs};
use crate::probe::read;

const ESSENTIAL: [&str; 6] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "coredns"];
/// The kubelet keeps `<pod>_<namespace>_<container>-<id>.log` here.
const LOGS: &str = "/var/log/containers";
const STATES: &str = "/var/lib/containerd/io.containerd.grpc.v1.cri/containers";
const SIGKILLED: i32 = 137;

/// A program that exits this soon objects to something; one that lived longer may just have timed out.
const AT_ONCE: Duration = Duration::from_secs(8);
/// Words with which a program gives up on another that is not there yet.
const WAITING: [&str; 6] = [
    "connection refused",
    "timeout",
    "timed out",
    "deadline exceeded",
    "is forbidden",
    "member count is unequal",
];

/// containerd's record of a container. Times are in nanoseconds.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    started_at: u64,
    finished_at: u64,
    exit_code: i32,
    reason: String,
}

impl State {
    fn of(id: &str) -> Option<Self> {
        serde_json::from_str(&read(Path::new(STATES).join(id).join("status"))).ok()
    }

    fn started(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.started_at)
    }
}

struct Essential<'a> {
    /// The pod and the container.
    owner: &'a str,
    name: &'a str,
    id: &'a str,
}

impl<'a> Essential<'a> {
    fn of(log: &'a Path) -> Option<Self> {
        let (owner, id) = log.file_stem()?.to_str()?.rsplit_once('-')?;
        let name = owner.split_once("_kube-system_")?.1;
        ESSENTIAL.contains(&name).then_some(Self { owner, name, id })
    }
}

/// The essential containers whose latest run, since `booted`, has ended in an error.
pub fn crashed(booted: SystemTime) -> Vec<Fault> {
    // The kubelet makes the directory for its first container.
    let Ok(entries) = std::fs::read_dir(LOGS) else { return Vec::new() };
    let logs: Vec<_> = entries.map_while(Result::ok).map(|entry| entry.path()).collect();
    let with_state = |log| Essential::of(log).and_then(|it| Some((State::of(it.id)?, it, log)));
    let mut runs: Vec<_> = logs.iter().map(PathBuf::as_path).filter_map(with_state).collect();
    runs.sort_by_key(|(state, ..)| state.started_at);
    let latest: BTreeMap<_, _> = runs.iter().map(|run| (run.1.owner, run)).collect();
    let failed = latest.into_values().filter(|(state, ..)| state.exit_code != 0 && state.started() >= booted);
    let fault = |(state, Essential { name, .. }, log): &(State, Essential<'_>, &Path)| {
        explained(
            &format!("{name} exits with code {}", state.exit_code),
            name,
            &logs::container_output(&logs::tail(log)),
        )
    };
    failed.map(fault).collect()
}

pub struct Containers {
    booted: SystemTime,
    /// Containers that have ended and been judged.
    ended: BTreeSet<String>,
    /// By pod and container.
    crashes: BTreeMap<String, u32>,
    replacements: Replacements,
}

impl Containers {
    pub fn since(booted: SystemTime) -> Self {
        Self {
            booted,
            ended: BTreeSet::new(),
            crashes: BTreeMap::new(),
            replacements: Replacements::default(),
        }
    }

    pub fn check(&mut self) -> Option<Fault> {
        let logs: Vec<_> = std::fs::read_dir(LOGS).ok()?.flatten().map(|entry| entry.path()).collect();
        for (log, Essential { owner, id, .. }) in
            logs.iter().filter_map(|log| Some((log, Essential::of(log)?)))
        {
            if State::of(id).is_some_and(|state| state.finished_at == 0) {
                self.replacements.saw_running(owner, pod_of(log), SystemTime::now());
            }
        }
        logs.iter().find_map(|log| self.judge(log))
    }

    /// The fault that the container with this `log` shows, if it is essential. An exit is judged only once.
    fn judge(&mut self, log: &Path) -> Option<Fault> {
        let Essential { owner, name, id } = Essential::of(log).filter(|it| !self.ended.contains(it.id))?;
        let state = State::of(id)?;
        let started = state.started();
        if name == "kube-apiserver" && state.finished_at == 0 && started >= self.booted {
            return feature_gate_without_api(&logs::container_output(&logs::tail(log)));
        }
        if state.finished_at == 0
            || !self.ended.insert(id.to_owned())
            || started < self.booted
            || state.exit_code == 0
            || self.replacements.overlaps(owner, &pod_of(log), started)
        {
            return None;
        }
        if state.reason == "OOMKilled" {
            return Some(limits::oom_killed(name));
        }
        if state.exit_code == SIGKILLED {
            return limits::killed_for_memory(name);
        }
        let text = logs::container_output(&logs::tail(log));
        let fault = explained(&format!("{name} exits with code {}", state.exit_code), name, &text);
        let was_waiting =
            logs::last_words(&text).any(|line| WAITING.iter().any(|words| line.contains(words)));
        let lifetime = Duration::from_nanos(state.finished_at.saturating_sub(state.started_at));
        let crashes = self.crashes.entry(owner.to_owned()).or_default();
        *crashes += u32::from(lifetime < AT_ONCE && !was_waiting);
        // A known cause is believed at once; an unknown one has to repeat itself.
        (fault.cause != Cause::Unknown || *crashes >= 2).then_some(fault)
    }
}

/// The directory that `log` links into, whose name holds the pod's UID.
fn pod_of(log: &Path) -> PathBuf {
    std::fs::read_link(log).unwrap_or_default().with_file_name("")
}

/// A kubelet of another version may give a static pod another UID. It then starts the new pod while the old one is
/// stopping, and the new one exits until the ports are free.
#[derive(Default)]
struct Replacements {
    /// When each container was last seen running, by its owner and its pod's directory.
    running: BTreeMap<(String, PathBuf), SystemTime>,
}

impl Replacements {
    /// The longest that a container may run on after the last look at it.
    const UNSEEN: Duration = Duration::from_secs(3);

    fn saw_running(&mut self, owner: &str, pod: PathBuf, now: SystemTime) {
        self.running.insert((owner.to_owned(), pod), now);
    }

    /// Whether the same container of another pod of that name has run since `started`.
    fn overlaps(&self, owner: &str, pod: &Path, started: SystemTime) -> bool {
        let mut others = self.running.iter().filter(|(other, _)| other.0 == owner && other.1 != pod);
        others.any(|(_, seen)| *seen + Self::UNSEEN >= started)
    }
}

/// An API server whose feature needs an API that is switched off stays up, and never becomes ready.
fn feature_gate_without_api(log: &str) -> Option<Fault> {
    const REPEATS: usize = 4;
    let is_complaint = |line: &&str| {
        ["failed to list *v1alpha", "failed to list *v1beta"].iter().any(|words| line.contains(words))
            && line.contains("the server could not find the requested resource")
    };
    let complaint = log.lines().filter(is_complaint).nth(REPEATS - 1)?;
    let fault =
        Fault::new(Cause::BadClusterConfig, "kube-apiserver has a feature gate on whose API is not served");
    let fix = "Add the API version in the evidence to `runtimeConfig`, or turn its feature gate off.";
    Some(fault.evidence(format!("kube-apiserver: {complaint}")).fix(fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_is_excused_only_beside_the_pod_that_is_being_replaced() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let mut replacements = Replacements::default();
        replacements.saw_running("etcd", "old".into(), at(100));
        assert!(replacements.overlaps("etcd", Path::new("new"), at(101)));
        assert!(!replacements.overlaps("etcd", Path::new("new"), at(110)));
        assert!(!replacements.overlaps("etcd", Path::new("old"), at(99)));
        assert!(!replacements.overlaps("coredns", Path::new("new"), at(99)));
    }
}
