//! Nodes that join with kubeadm, and joins that go wrong.

use rustix::process::Signal;
use skiff_testkit::{Cluster, Provider, eventually, seconds};

use super::{items, on_node, run_to_completion};

/// Takes a worker out of the cluster and brings it back, as on a machine.
pub fn rejoin_by_hand(cluster: &Cluster, worker: &str) {
    cluster.node_exec(worker, "kubeadm reset --force").ok();
    cluster.kubectl(&["delete", "node", worker]).ok();
    let command =
        cluster.node_exec(&cluster.node("control-plane"), "kubeadm token create --print-join-command").ok();
    // That check reads the kernel's build configuration, which a node does not have.
    cluster
        .node_exec(worker, &format!("{} --ignore-preflight-errors=SystemVerification", command.trim()))
        .ok();
    cluster.wait(&format!("node/{worker}"), "condition=Ready");
    let pod = Cluster::pod_manifest(
        "rejoined",
        "until nslookup kubernetes.default.svc.cluster.local; do sleep 1; done",
    );
    assert!(run_to_completion(cluster, on_node(pod, worker)).contains("10.96.0.1"));
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn native_keeps_its_quorum_when_a_control_plane_fails_to_join() {
    failed_joins(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn docker_keeps_its_quorum_when_a_control_plane_fails_to_join() {
    failed_joins(Provider::Docker);
}

fn failed_joins(provider: Provider) {
    const SURVIVOR: &str = "test-control-plane";
    let host = provider.host(&[]);
    let cluster = Cluster::create(&host, provider, &["--control-planes=2"]);
    cluster.skiff(&["delete", "node", "test-control-plane2"]).ok();
    let members = || {
        let tls = "--cacert=ca.crt --cert=peer.crt --key=peer.key";
        cluster
            .node_exec(SURVIVOR, &format!("cd /etc/kubernetes/pki/etcd; etcdctl {tls} member list"))
            .attempt()
    };
    let assert_alone = |written: &str| {
        cluster.kubectl(&["create", "configmap", written]).ok();
        assert_eq!(members().unwrap().lines().count(), 1);
        assert_eq!(cluster.kubectl(&["get", "nodes", "--output=name"]).ok(), format!("node/{SURVIVOR}\n"));
    };
    let add = || cluster.skiff(&["create", "node", "--role=control-plane"]).deadline(seconds(900));

    add().arg("--memory=160Mi").fails();
    assert_alone("after-the-failure");

    // The worst moment: the new member votes, and the cluster's record does not have it.
    let mut adding = add().spawn();
    eventually(seconds(300), "a second member that votes", || match members() {
        Ok(list) if list.lines().filter(|member| member.ends_with("false")).count() == 2 => Ok(()),
        other => Err(format!("{other:?}")),
    });
    adding.signal(Signal::KILL);
    adding.wait();
    cluster.kubectl(&["create", "configmap", "after-the-kill"]).ok();
    cluster.skiff(&["stop"]).ok();
    cluster.skiff(&["start"]).deadline(seconds(900)).ok();
    assert_alone("after-the-start");
    cluster.get(&["configmap/after-the-failure", "configmap/after-the-kill"]);

    let nodes = cluster.get(&["nodes", "--show-managed-fields"]);
    let writers = items(&nodes)[0]["metadata"]["managedFields"].as_array().unwrap();
    let forged = writers.iter().find(|entry| entry["manager"] == "skiff" && entry["subresource"] == "status");
    assert_eq!(forged, None);

    add().ok();
    assert_eq!(members().unwrap().lines().count(), 2);
}
