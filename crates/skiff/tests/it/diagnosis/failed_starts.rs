//! Causes that show only once nodes run. Each must be named, and be found again in the saved logs.

use std::path::Path;

use serde_json::{Value, json};
use skiff_testkit::{Cmd, Host, Output, Provider};

use super::{assert_report, cause_in};

fn create(host: &Host, provider: Provider, mut config: Value) -> Cmd {
    config["kind"] = json!("Cluster");
    config["apiVersion"] = json!("kind.x-k8s.io/v1alpha4");
    host.skiff(&["create", "cluster", "--config=-", "--provider", provider.name()]).stdin(config.to_string())
}

fn patched(patch: &Value) -> Value {
    json!({"kubeadmConfigPatches": [patch.to_string()]})
}

fn api_server_flag(name: &str, value: &str) -> Value {
    patched(&json!({"kind": "ClusterConfiguration", "apiServer": {"extraArgs": {name: value}}}))
}

#[track_caller]
fn assert_fails(host: &Host, create: Cmd, cause: &str) -> Output {
    let output = assert_report(host, create.env("TMPDIR", host.path("")), cause);
    output.says("\nEvidence:\n");
    assert!(!output.stderr.contains("gave up after"), "the fault was waited out: {output}");
    let logs =
        output.stderr.lines().find_map(|line| line.strip_prefix("Logs: ")).expect("a line with the logs");
    assert_eq!(cause_in(host, Path::new(logs)), cause);
    output
}

#[test]
fn a_bad_api_server_flag() {
    for provider in [Provider::Native, Provider::Docker] {
        let host = provider.host(&[]);
        assert_fails(
            &host,
            create(&host, provider, api_server_flag("no-such-flag", "1")),
            "bad-cluster-config",
        )
        .says("unknown flag: --no-such-flag");
    }
}

#[test]
fn a_crash_that_the_catalogue_does_not_know() {
    let host = Host::new();
    assert_fails(&host, create(&host, Provider::Native, api_server_flag("apiserver-count", "0")), "unknown")
        .says("kube-apiserver exits with code 1")
        .says("--apiserver-count");
}

#[test]
fn a_scheduler_that_cannot_start() {
    let host = Host::new();
    let patch = json!({"kind": "ClusterConfiguration", "scheduler": {"extraArgs": {"no-such-flag": "1"}}});
    assert_fails(&host, create(&host, Provider::Native, patched(&patch)), "bad-cluster-config")
        .says("kube-scheduler");
}

#[test]
fn an_unknown_feature_gate() {
    let host = Host::new();
    let config = json!({"featureGates": {"NoSuchGate": true}});
    assert_fails(&host, create(&host, Provider::Native, config), "bad-cluster-config").says("NoSuchGate");
}

#[test]
fn a_disk_that_fills() {
    let host = Host::new();
    host.sh("mkdir small; mount -t tmpfs -o size=8m none small").ok();
    let mount = json!({"hostPath": host.path("small"), "containerPath": "/var/lib/etcd"});
    let config = json!({"nodes": [{"role": "control-plane", "extraMounts": [mount]}]});
    assert_fails(&host, create(&host, Provider::Native, config), "disk-full").says("no space left on device");
}

#[test]
fn a_memory_limit() {
    let host = Host::new();
    assert_fails(&host, create(&host, Provider::Native, json!({})).arg("--memory=160Mi"), "out-of-memory");
}

#[test]
fn a_pids_limit() {
    let host = Host::new();
    let script = r#"
        (for _ in {1..3000}; do
            limit=$(find /sys/fs/cgroup/ -path '*/skiff-control-plane/pids.max' 2>/dev/null) || true
            [ -z "$limit" ] || exec echo 60 >"$limit"
            sleep 0.1
        done) >/dev/null 2>&1 &
        skiff create cluster --provider native"#;
    assert_fails(&host, host.sh(script), "pids-limit");
}
