//! Upgrades that fail, or are killed.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use skiff_testkit::{Cluster, Output, Provider, seconds};

use super::traffic::{deploy_web, with_writes};
use super::{assert_system_runs, assert_things_are_kept, host_with, minors, store_things, upgrade};

/// Has the node's kubeadm do its work, run `afterwards`, and fail.
fn sabotage(cluster: &Cluster, node: &str, afterwards: &str) {
    let script = format!(
        "#!/bin/sh\n/usr/bin/kubeadm \"$@\" || exit\n[ \"$1\" = upgrade ] || exit 0\n{afterwards}\necho sabotaged >&2\nexit 1\n"
    );
    cluster
        .node_exec(&cluster.node(node), "cat >/usr/local/bin/kubeadm; chmod +x /usr/local/bin/kubeadm")
        .stdin(script)
        .ok();
}

fn fail_to_upgrade(cluster: &Cluster, args: &[&str]) -> Output {
    let output =
        cluster.skiff(&["upgrade", "--kubernetes-version=1.34"]).args(args).deadline(seconds(1800)).fails();
    output.says("back as it was");
    output
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_native_upgrade_that_fails_goes_back_with_every_write() {
    goes_back(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_docker_upgrade_that_fails_goes_back_with_every_write() {
    goes_back(Provider::Docker);
}

fn goes_back(provider: Provider) {
    let host = host_with(provider, &["1.33"]);
    let cluster = Cluster::create(&host, provider, &["--kubernetes-version=1.33", "--workers=1"]);
    store_things(&cluster);
    sabotage(&cluster, "worker", "");
    with_writes(&cluster, || fail_to_upgrade(&cluster, &[])).says("sabotaged");
    assert_eq!(minors(&cluster), "33 33 33");
    assert_system_runs(&cluster, "1.33");
    assert_things_are_kept(&cluster);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn an_upgrade_that_ruins_etcd_goes_back_to_its_snapshot() {
    let host = host_with(Provider::Native, &["1.33"]);
    let cluster = Cluster::create(&host, Provider::Native, &["--kubernetes-version=1.33"]);
    store_things(&cluster);
    let ruin = "systemctl stop kubelet; pkill -KILL -x etcd; sleep 1; seq 9999 >/var/lib/etcd/member/snap/db";
    sabotage(&cluster, "control-plane", ruin);
    fail_to_upgrade(&cluster, &[]).says("since the upgrade began is lost");
    assert_eq!(minors(&cluster), "33 33");
    assert_things_are_kept(&cluster);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_budget_that_allows_no_disruption_is_named_before_anything_changes() {
    let host = host_with(Provider::Native, &["1.33"]);
    let cluster = Cluster::create(&host, Provider::Native, &["--kubernetes-version=1.33", "--workers=2"]);
    deploy_web(&cluster);
    cluster.kubectl(&["patch", "pdb/web", "--patch", &json!({"spec": {"minAvailable": 2}}).to_string()]).ok();
    cluster.wait("pdb/web", "jsonpath={.status.desiredHealthy}=2");
    cluster
        .skiff(&["upgrade", "--kubernetes-version=1.34"])
        .fails()
        .says("default/web")
        .says("allows no disruption");
    assert_eq!(minors(&cluster), "33 33 33 33");
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_native_upgrade_may_be_killed_at_any_moment() {
    killed(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_docker_upgrade_may_be_killed_at_any_moment() {
    killed(Provider::Docker);
}

/// Each command goes on from where the last was killed. They are given longer and longer, so that one gets through.
fn killed(provider: Provider) {
    let host = host_with(provider, &["1.33"]);
    let began = Instant::now();
    let cluster = Cluster::create(&host, provider, &["--kubernetes-version=1.33", "--workers=1"]);
    let pace = began.elapsed() / 8;
    store_things(&cluster);
    let mut random = fastrand::Rng::with_seed(crate::lifecycle::setting("SKIFF_TEST_SEED", 7));
    with_writes(&cluster, || {
        for kills in 0..60 {
            let mut victim = cluster.skiff(&["upgrade", "--kubernetes-version=1.34"]).spawn();
            let end = Instant::now() + pace.mul_f64(random.f64() * f64::from(2 + kills));
            while victim.is_running() && Instant::now() < end {
                std::thread::sleep(Duration::from_millis(20));
            }
            if victim.is_running() {
                victim.signal(Signal::KILL);
            }
            let output = victim.wait();
            if output.code.is_some() {
                assert!(output.success() && kills > 2, "after {kills} kills: {output}");
                assert!(!output.stderr.contains("going back"), "{output}");
                return println!("{kills} kills");
            }
            println!("killed after: {}", output.stderr.lines().last().unwrap_or_default());
        }
    });
    upgrade(&cluster, &["--kubernetes-version=1.34"]).says("is up to date");
    assert_eq!(minors(&cluster), "34 34 34");
    assert_system_runs(&cluster, "1.34");
    assert_things_are_kept(&cluster);
}
