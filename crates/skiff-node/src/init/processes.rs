//! Signals for the node's processes, by name.

use std::time::Duration;

use anyhow::Result;
use skiff_linux::process::{Identity, Signal, wait_until};

use super::system;

/// The pid and name of each process in the node. The kernel cuts names to 15 bytes.
pub(super) fn all() -> impl Iterator<Item = (u32, String)> {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        Some((pid, std::fs::read_to_string(entry.path().join("comm")).ok()?.trim().to_owned()))
    })
}

/// These keep nothing themselves. Asked to end, the API server would wait a minute for its watches.
pub fn kill_api_server_and_clients() {
    const NAMES: [&str; 3] = ["kube-controller", "kube-scheduler", "kube-apiserver"];
    let found = all().filter(|(_, name)| NAMES.contains(&name.as_str()));
    let found: Vec<_> = found.filter_map(|(pid, _)| Identity::of(pid)).collect();
    found.iter().for_each(|process| drop(process.signal(Signal::KILL)));
    wait_until(Duration::from_secs(1), || !found.iter().any(Identity::is_alive));
}

/// Asks every process in the node to end, and waits for those that may have something to save.
pub fn end_all(grace: Duration) {
    // CoreDNS would go on answering for five seconds, with no client left.
    const NOT_AWAITED: [&str; 4] = ["skiff", "containerd-shim", "coredns", "kube-proxy"];
    let _ = system::run("sh", &["-c", "kill -s TERM -- -1"]);
    wait_until(grace, || all().all(|(_, name)| NOT_AWAITED.contains(&name.as_str())));
}

/// Suspends the controller manager until the node ends.
pub fn suspend_controllers() -> Result<()> {
    let mut managers =
        all().filter(|(_, name)| name == "kube-controller").filter_map(|(pid, _)| Identity::of(pid));
    managers.try_for_each(|manager| manager.signal(Signal::STOP))
}
