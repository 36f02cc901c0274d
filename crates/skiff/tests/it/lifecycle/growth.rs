//! Adding and removing nodes, and their sizes.

use serde_json::json;
use skiff_testkit::{Cluster, Feature, Provider, TestImage, seconds};

use super::{patiently, start_pod_with_volume, state};

#[test]
fn native_gains_and_loses_a_sized_worker() {
    sized_worker(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn docker_gains_and_loses_a_sized_worker() {
    sized_worker(Provider::Docker);
}

fn sized_worker(provider: Provider) {
    let host = provider.host(&[Feature::Tools]);
    let cluster = Cluster::create(&host, provider, &[]);
    let archive = host.write("app.tar", TestImage::build(&host, "").archive("example.test/app:1"));
    cluster.skiff(&["load", "image-archive"]).arg(archive).ok();

    assert_eq!(patiently(&cluster, &["create", "node", "--cpus=1", "--memory=768Mi"]), "test-worker\n");
    let allocatable = &cluster.get(&["node/test-worker"])["status"]["allocatable"];
    assert_eq!((&allocatable["cpu"], &allocatable["memory"]), (&json!("1"), &json!("768Mi")));
    let limits = "cd /sys/fs/cgroup; cat memory.max cpu.max 2>/dev/null || cat memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us";
    assert!(cluster.node_exec("test-worker", limits).ok().starts_with("805306368\n100000"));

    cluster.kubectl(&["cordon", "test-control-plane"]).ok();
    let script = "trap exit TERM; sleep 1d & wait";
    cluster
        .kubectl(&["create", "deployment", "app", "--image=example.test/app:1", "--", "sh", "-c", script])
        .ok();
    cluster.wait("deployment/app", "condition=Available");
    start_pod_with_volume(&cluster);
    cluster.exec("keeper", "echo kept >/data/file").ok();
    cluster.kubectl(&["uncordon", "test-control-plane"]).ok();

    cluster.skiff(&["delete", "node", "test-control-plane"]).fails().says("cannot run without");
    cluster
        .skiff(&["delete", "node", "test-worker"])
        .fails()
        .says("claim default/data")
        .says("--delete-volumes");
    assert_eq!(cluster.exec("keeper", "cat /data/file").ok(), "kept\n");
    assert!(cluster.get(&["node/test-worker"])["spec"]["unschedulable"].is_null());
    patiently(&cluster, &["delete", "node", "test-worker", "--delete-volumes"]);
    assert_eq!(cluster.kubectl(&["get", "pv,pvc", "--output=name"]).ok(), "");
    assert_eq!(cluster.kubectl(&["get", "nodes", "--output=name"]).ok(), "node/test-control-plane\n");
    assert_eq!(cluster.get(&["pods"])["items"][0]["spec"]["nodeName"], "test-control-plane");
    assert_eq!(state(&cluster), "running");
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn native_control_planes_come_and_go_and_restart_together() {
    control_planes(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn docker_control_planes_come_and_go_and_restart_together() {
    control_planes(Provider::Docker);
}

fn control_planes(provider: Provider) {
    let host = provider.host(&[]);
    let cluster = Cluster::create(&host, provider, &["--control-planes=2"]);
    assert_eq!(patiently(&cluster, &["create", "node", "--role=control-plane"]), "test-control-plane3\n");
    patiently(&cluster, &["delete", "node", "test-control-plane"]);
    cluster.kubectl(&["create", "configmap", "saved"]).ok();

    cluster.skiff(&["stop"]).ok();
    cluster.skiff(&["snapshot", "save", "two"]).ok();
    cluster.skiff(&["snapshot", "restore", "two"]).deadline(seconds(900)).ok();
    cluster.kubectl(&["get", "configmap/saved"]).ok();
    let nodes = cluster.kubectl(&["get", "nodes", "--output=name"]).ok();
    assert_eq!(nodes, "node/test-control-plane2\nnode/test-control-plane3\n");
}
