//! What an engine's containers cannot do by themselves: late ports and snapshots.

use std::net::{TcpListener, UdpSocket};

use serde_json::json;
use skiff_testkit::{Cluster, Provider, eventually, seconds};

use super::{assert_names_resolve, containers};

const NODE: &str = "test-control-plane";

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn docker_keeps_ports_sizes_and_files() {
    exercise(Provider::Docker);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn podman_keeps_ports_sizes_and_files() {
    exercise(Provider::Podman);
}

fn exercise(engine: Provider) {
    let host = engine.host(&[]);
    let cluster = Cluster::create(&host, engine, &["--cpus=1.5", "--memory=3Gi"]);
    let limits = "--format={{.HostConfig.NanoCpus}} {{.HostConfig.Memory}}";
    assert_eq!(host.command(engine.name()).args(["inspect", limits, NODE]).ok(), "1500000000 3221225472\n");
    assert_names_resolve(&cluster, engine);
    publish_late_ports(&cluster, engine);

    let saved =
        "mkdir -p /opt/new/tree; echo saved | tee /etc/mark /opt/new/tree/mark /var/mark /usr/bin/zcat
        ln -s mark /etc/link; chown 12:34 /etc/mark /var/mark";
    cluster.node_exec(NODE, saved).ok();
    cluster.skiff(&["snapshot", "save", "before"]).ok();
    cluster.node_exec(NODE, "echo later | tee /etc/mark /var/mark /var/later /later").ok();
    cluster.kubectl(&["create", "configmap", "later"]).ok();
    let listed = containers(&host, engine);
    kill_a_restore(&cluster, engine);
    cluster.skiff(&["snapshot", "restore", "before"]).ok();
    assert_eq!(containers(&host, engine), listed);

    let restored =
        "test ! -e /later -a ! -e /var/later; cat /etc/link /opt/new/tree/mark /var/mark /usr/bin/zcat
        stat -c %u:%g /etc/mark /var/mark";
    assert_eq!(cluster.node_exec(NODE, restored).ok(), "saved\nsaved\nsaved\nsaved\n12:34\n12:34\n");
    cluster.kubectl(&["get", "configmap/later"]).fails().says("NotFound");
    assert_late_ports_answer(&cluster);

    cluster.skiff(&["port", "remove", "8080"]).ok();
    host.in_network(|| TcpListener::bind("127.0.0.1:8080")).expect("the port is free again");
    cluster.skiff(&["pause"]).ok();
    cluster.delete();
    assert_eq!(containers(&host, engine), ["neighbour", "on-host"]);
    assert_eq!(host.command(engine.name()).args(["volume", "ls", "--quiet"]).ok(), "skiff-image-cache\n");
}

/// Once the snapshot's nodes have replaced the present ones, `start` must go back to those.
fn kill_a_restore(cluster: &Cluster, engine: Provider) {
    let listed = containers(cluster.host, engine);
    let fatal = r#"#!/bin/sh
        "$REAL" "$@" || exit
        case "$1 $2" in rename\ *_restored) kill -KILL $PPID ;; esac"#;
    cluster.host.write(format!("fatal/{}", engine.name()), fatal);
    let restore =
        "chmod +x fatal/*; REAL=$(command -v $1) PATH=$PWD/fatal:$PATH skiff snapshot restore before -n test";
    cluster.host.sh(restore).arg(engine.name()).fails();
    assert!(containers(cluster.host, engine).contains(&format!("{NODE}_replaced")));
    assert_eq!(cluster.nodes().iter().find(|node| *node != NODE), None);

    cluster.skiff(&["start"]).deadline(seconds(900)).ok();
    assert_eq!(cluster.node_exec(NODE, "cat /var/mark /later").ok(), "later\nlater\n");
    cluster.kubectl(&["get", "configmap/later"]).ok();
    assert_late_ports_answer(cluster);
    assert_eq!(containers(cluster.host, engine), listed);
}

fn publish_late_ports(cluster: &Cluster, engine: Provider) {
    let mut pod = Cluster::pod_manifest("late", "echo late >/tmp/index.html; exec httpd -f -p 8080 -h /tmp");
    pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 8080, "hostPort": 80}]);
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "late-dns", "namespace": "kube-system"},
        "spec": {
            "type": "NodePort", "selector": {"k8s-app": "kube-dns"},
            "ports": [{"port": 53, "nodePort": 30053, "protocol": "UDP"}],
        },
    }));
    cluster.start_pod(&pod);
    cluster.skiff(&["port", "add", "8080:80", "5353:30053/udp"]).ok();
    assert_late_ports_answer(cluster);
    assert_eq!(cluster.nodes(), [NODE]);

    let before = containers(cluster.host, engine);
    let _taken = cluster.host.in_network(|| UdpSocket::bind("127.0.0.1:5454")).unwrap();
    cluster.skiff(&["port", "add", "5454:30053/udp"]).fails().says("port-in-use");
    assert_eq!(containers(cluster.host, engine), before);
}

fn assert_late_ports_answer(cluster: &Cluster) {
    let curl = || cluster.host.command("curl").args(["-fsS", "-m3", "http://127.0.0.1:8080"]).attempt();
    assert_eq!(eventually(seconds(90), "the TCP port to answer", curl), "late\n");

    let lookup =
        ["nslookup", "-type=a", "-timeout=2", "kubernetes.default.svc.cluster.local", "127.0.0.1:5353"];
    let answer = eventually(seconds(90), "the UDP port to answer", || {
        cluster.host.command("busybox").args(lookup).attempt()
    });
    assert!(answer.contains("10.96.0.1"), "{answer}");
}
