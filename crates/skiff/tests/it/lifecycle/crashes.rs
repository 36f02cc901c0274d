//! `kill -9` of a cluster's own processes while a client writes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use skiff_testkit::{Cluster, Host, Provider, eventually, seconds};

use super::{patiently, state};

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn every_acknowledged_write_outlives_a_killed_component() {
    let host = Host::new();
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    // The host's processes are all this test's own.
    let kill = |pattern: &str| host.sh(r#"kill -KILL $(pgrep -f "$1")"#).arg(pattern).ok();
    let done = AtomicBool::new(false);
    let acknowledged = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let names =
                (0..).map(|number| format!("write-{number}")).take_while(|_| !done.load(Ordering::Relaxed));
            let write = |name: &String| cluster.kubectl(&["create", "configmap", name]).run().success();
            names.inspect(|_| std::thread::sleep(Duration::from_secs(1))).filter(write).collect::<Vec<_>>()
        });
        let killed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for pattern in ["^containerd ", "^kubelet ", "^etcd ", "bin/[p]asta "] {
                let running = || host.command("pgrep").args(["-f", pattern]).attempt();
                let old = running().ok();
                kill(pattern);
                eventually(seconds(120), &format!("{pattern} to come back"), || {
                    running().ok().filter(|new| Some(new) != old.as_ref()).ok_or("not yet")
                });
                eventually(seconds(120), "the cluster to heal", || {
                    let logs = ["logs", "--namespace=kube-system", "--tail=1", "etcd-test-control-plane"];
                    cluster.kubectl(&logs).arg("--request-timeout=5s").attempt()
                });
            }
            for pattern in ["^/skiff/skiff node init", "native [k]eeper"] {
                kill(pattern);
                eventually(seconds(60), "the node to end", || {
                    (state(&cluster) == "stopped").then_some(()).ok_or("it runs")
                });
                patiently(&cluster, &["start"]);
            }
        }));
        done.store(true, Ordering::Relaxed);
        killed.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        writer.join().unwrap()
    });
    assert!(acknowledged.len() >= 3, "{acknowledged:?}");
    cluster.kubectl(&["get", "configmap"]).args(acknowledged).ok();
    cluster.run_pod("after", "sleep 1d");
}
