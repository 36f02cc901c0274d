//! Tries what a node will do, in namespaces that end with this process. No packet is sent.

mod cgroups;
mod network;
mod privilege;
mod resources;
mod storage;

use std::path::Path;

use super::{Check, Request, Scope, Status, Sysctl, read};

/// A probe gives nothing where its cause cannot arise.
type Probe = fn(&Request) -> Option<Check>;

/// Probes of the host as the caller sees it, each with the least scope that runs it.
const OUTSIDE: &[(Scope, Probe)] = &[
    (Scope::Blockers, privilege::subordinate_ids),
    (Scope::Blockers, cgroups::namespace),
    (Scope::Blockers, cgroups::controllers),
    (Scope::Everything, cgroups::version),
    (Scope::Blockers, cgroups::nesting),
    (Scope::Blockers, resources::memory),
    (Scope::Blockers, resources::tasks),
    (Scope::Blockers, resources::keys),
    (Scope::Blockers, resources::inotify),
    (Scope::Everything, resources::swap),
    (Scope::Blockers, storage::space),
    (Scope::Everything, storage::sync_time),
    (Scope::Everything, storage::propagation),
    (Scope::Everything, privilege::security_module),
    (Scope::Everything, network::routes),
    (Scope::Everything, network::mtu),
    (Scope::Everything, network::resolver),
];

/// Probes that run as root of new namespaces.
const INSIDE: &[(Scope, Probe)] = &[
    (Scope::Everything, privilege::capabilities),
    (Scope::Everything, storage::overlay),
    (Scope::Blockers, network::features),
    (Scope::Everything, network::iptables),
    (Scope::Blockers, network::ipv6),
];

pub fn run(request: &Request) -> Vec<Check> {
    let run = |probes: &[(Scope, Probe)]| -> Vec<Check> {
        probes
            .iter()
            .filter(|(scope, _)| *scope <= request.scope)
            .filter_map(|(_, probe)| probe(request))
            .collect()
    };
    let mut checks = run(OUTSIDE);
    if checks.iter().any(|check| check.id == privilege::SUBORDINATE_IDS && check.status == Status::Blocking) {
        return checks;
    }
    match privilege::enter_namespaces() {
        Ok(entered) => checks.extend(entered.into_iter().chain(run(INSIDE))),
        Err(refused) => checks.insert(0, refused),
    }
    checks
}

/// The least that the nodes need, given what one of each role does.
fn need(request: &Request, control_plane: u64, worker: u64) -> u64 {
    request.control_planes * control_plane + request.workers * worker
}

fn nodes(request: &Request) -> String {
    match request.control_planes + request.workers {
        1 => "one node needs".to_owned(),
        count => format!("{count} nodes need"),
    }
}

fn sysctl(name: &str) -> Option<u64> {
    read(Path::new("/proc/sys").join(name.replace('.', "/"))).parse().ok()
}

/// Those of the settings that are below the wanted values.
fn raised(wanted: &[(&str, u64)]) -> Vec<Sysctl> {
    let low = wanted.iter().filter(|&&(name, value)| sysctl(name).is_some_and(|now| now < value));
    low.map(|&(name, value)| Sysctl { name: name.to_owned(), value }).collect()
}
