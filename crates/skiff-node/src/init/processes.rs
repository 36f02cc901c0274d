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

/// Asks every process in the node to end, and waits for those that may have something to save.
pub fn end_all(grace: Duration) {
    // The API server would wait a minute for its watches, and keeps nothing itself.
    const NOT_AWAITED: [&str; 6] =
        ["skiff", "containerd-shim", "kube-apiserver", "coredns", "kube-proxy", "sleep"];
    let _ = system::run("sh", &["-c", "kill -s TERM -- -1"]);
    wait_until(grace, || all().all(|(_, name)| NOT_AWAITED.contains(&name.as_str())));
}

/// Runs `skiff node controllers hold|release`, which suspends the controller manager or lets it go on.
pub fn hold_controllers(held: bool) -> Result<()> {
    let mut managers =
        all().filter(|(_, name)| name == "kube-controller").filter_map(|(pid, _)| Identity::of(pid));
    managers.try_for_each(|manager| manager.signal(if held { Signal::STOP } else { Signal::CONT }))
}
