//! `kill -9` of skiff at random moments, and of a cluster's own processes while a client writes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use skiff_testkit::{Cluster, Host, Provider, eventually, seconds};

use super::{patiently, setting, state};

const OTHER_KUBECONFIG: &str =
    "apiVersion: v1\nkind: Config\nclusters:\n- {name: other, cluster: {server: 'https://other.test'}}\n";

/// Commands, and about how long each runs on an idle machine.
const VICTIMS: [(&[&str], u64); 5] = [
    (&["create", "cluster"], 8000),
    (&["snapshot", "save", "later"], 1000),
    (&["snapshot", "restore", "first"], 6000),
    (&["stop"], 1000),
    (&["delete", "cluster"], 500),
];

#[test]
fn skiff_may_be_killed_at_any_moment() {
    kill_skiff(Provider::Native, setting("SKIFF_TEST_KILLS", 5));
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn skiff_may_be_killed_at_any_moment_on_docker() {
    kill_skiff(Provider::Docker, setting("SKIFF_TEST_KILLS", 5));
}

fn kill_skiff(provider: Provider, kills: u64) {
    let mut host = provider.host(&[]);
    host.set_env("SKIFF_PROVIDER", provider.name());
    host.write(".kube/config", OTHER_KUBECONFIG);
    let before = host.snapshot();
    let cluster = Cluster::attach(&host, "test");
    let mut random = fastrand::Rng::with_seed(setting("SKIFF_TEST_SEED", 7));

    for &(command, millis) in VICTIMS.iter().cycle().take(kills.try_into().unwrap()) {
        // Squared, so that the early moments, when things are being made, come up most.
        let delay = (seconds(millis) / 1000).mul_f64(random.f64().powi(2));
        eprintln!("killing {command:?} after {delay:?}");
        let mut victim = cluster.skiff(command).spawn();
        std::thread::sleep(delay);
        victim.signal(Signal::KILL);
        victim.wait();
        recover(&cluster, command);
        assert!(std::fs::read_to_string(host.kubeconfig()).unwrap().contains("https://other.test"));
        if command[0] == "delete" {
            assert_clean(&host, provider, &before);
        }
    }
    cluster.delete();
    assert_clean(&host, provider, &before);
}

/// Runs the command that a user would run next, and checks what it leads to.
fn recover(cluster: &Cluster, killed: &[&str]) {
    match killed {
        ["create", ..] => {
            if state(cluster) != "running" {
                patiently(cluster, killed);
            }
            cluster.kubectl(&["create", "configmap", "saved"]).ok();
            cluster.skiff(&["stop"]).ok();
            cluster.skiff(&["snapshot", "save", "first"]).ok();
        }
        ["delete", ..] => drop(cluster.skiff(killed).ok()),
        ["snapshot", "save", _] => assert!(cluster.skiff(&["snapshot", "list"]).ok().starts_with("first\n")),
        // Going back to the earlier snapshot shows that no kill has damaged it.
        _ => {
            patiently(
                cluster,
                if killed == ["stop"] { &["snapshot", "restore", "first"] } else { &["start"] },
            );
            cluster.kubectl(&["get", "configmap/saved"]).ok();
        }
    }
}

fn assert_clean(host: &Host, provider: Provider, before: &skiff_testkit::Snapshot) {
    if provider == Provider::Native {
        host.assert_unchanged(before);
    } else {
        assert_eq!(host.docker(&["ps", "--all", "--quiet"]).ok(), "");
    }
    assert_eq!(host.sh("ls -A $XDG_DATA_HOME/skiff/clusters").ok(), "");
}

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
