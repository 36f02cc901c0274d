//! Lets the kernel merge the wake-ups of an idle control plane.
//!
//! Kubernetes' programs run hundreds of timers a second, and after each one Go's runtime polls at intervals of 20
//! microseconds. With some slack, one wake-up serves many. Requests wake a program at once, as before.

use std::time::Duration;

use super::processes;

const SLACK: Duration = Duration::from_millis(20);
/// How soon a program that has restarted gets its slack again.
const INTERVAL: Duration = Duration::from_secs(5);
/// Not containerd: children inherit the slack, and pods keep the default.
const PROGRAMS: [&str; 5] = ["etcd", "kube-apiserver", "kube-controller", "kube-scheduler", "kubelet"];

/// Runs for as long as the node does. A kernel that refuses the setting only costs CPU time.
pub fn keep_slack() -> ! {
    loop {
        let ours =
            processes::all().filter(|(pid, name)| PROGRAMS.contains(&name.as_str()) && is_the_nodes(*pid));
        for thread in
            ours.flat_map(|(pid, _)| std::fs::read_dir(format!("/proc/{pid}/task"))).flatten().flatten()
        {
            let setting = format!("/proc/{}/timerslack_ns", thread.file_name().display());
            let _ = std::fs::write(setting, SLACK.as_nanos().to_string());
        }
        std::thread::sleep(INTERVAL);
    }
}

/// An etcd that the user runs in a pod has a network of its own.
fn is_the_nodes(pid: u32) -> bool {
    let network = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).ok();
    network(&pid.to_string()) == network("self")
}
