//! Engines that share no files, ports or loopback with the caller.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;
use skiff_testkit::{
    Cluster, Feature, Host, TestImage, UPLINK_ADDRESS, checks, eventually, run_checks, seconds,
};

use super::containers;
use crate::addons::host_with;

const PROXY: &str = "127.0.0.1:3128";

/// A cluster, and the address at which the caller finds its published ports.
struct Apart<'h> {
    cluster: Cluster<'h>,
    address: String,
}

/// Docker Desktop and Colima: a socket leads to the engine, and its ports are passed on to the caller's loopback.
#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_desktop_engine_is_chosen_where_pasta_cannot_start_and_does_everything() {
    let host = host_with(&[Feature::DockerDesktop]);
    host.sh(r#"engine=/proc/$(cat "$SANDBOX/docker/pid")
        test ! -e "$engine/root$HOME"
        test "$(readlink "$engine/ns/net")" != "$(readlink /proc/self/ns/net)""#)
        .ok();
    let chosen = || host.skiff(&["doctor", "--format=json"]).json()["provider"].clone();
    assert_eq!(chosen(), "native");
    host.sh("mount -t tmpfs tmpfs /dev/net; touch /dev/net/tun").ok();
    assert_eq!(chosen(), "docker");

    let proxy = host.in_network(|| TcpListener::bind(PROXY)).unwrap();
    std::thread::spawn(move || refuse_requests(&proxy));
    let cluster = Cluster::attach(&host, "test");
    let create =
        cluster.skiff(&["create", "cluster", "--retain"]).env("HTTPS_PROXY", format!("http://{PROXY}"));
    let created = create.deadline(seconds(900)).run();
    assert!(created.success(), "{created}");
    created.says("Using docker, because").says("pasta cannot start");
    let through_proxy = cluster.node_exec("test-control-plane", "curl -sS -m 10 https://far.example.test");
    through_proxy.fails().says("418");
    exercise(&host, Apart { cluster, address: "127.0.0.1".into() });
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn an_engine_on_another_machine_does_everything() {
    let host = host_with(&[Feature::Uplink, Feature::DockerOnUplink]);
    let cluster = Cluster::create(&host, skiff_testkit::Provider::Docker, &[]);
    exercise(&host, Apart { cluster, address: UPLINK_ADDRESS.to_string() });
}

/// Stands in for a proxy, with a status that nothing else gives.
fn refuse_requests(listener: &TcpListener) {
    for mut client in listener.incoming().map_while(Result::ok) {
        BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
        let _ = client.write_all(b"HTTP/1.1 418 Proxy\r\nContent-Length: 0\r\n\r\n");
    }
}

fn exercise(host: &Host, apart: Apart<'_>) {
    run_checks(&apart, checks![load, ports, ingress, registry, snapshot]);
    apart.cluster.delete();
    assert_eq!(containers(host, skiff_testkit::Provider::Docker), [""; 0]);
    assert_eq!(host.docker(&["volume", "ls", "--quiet"]).ok(), "skiff-image-cache\n");
    eventually(seconds(30), "the ports to close", || {
        let listening = host.sh("ss -Hltn '( sport = 80 or sport = 8080 or sport = 32000 )'").ok();
        if listening.is_empty() { Ok(()) } else { Err(listening) }
    });
}

impl Apart<'_> {
    fn expect_page(&self, port: u16, page: &str) {
        let url = format!("http://{}:{port}/", self.address);
        eventually(seconds(90), &format!("{page:?} from {url}"), || {
            let curl = self.cluster.host.command("curl").args(["-sS", "-m3", "-H", "Host: web.test", &url]);
            let answer = curl.run();
            if answer.stdout.trim() == page { Ok(()) } else { Err(answer.to_string()) }
        });
    }
}

/// Starts the pod `web`, which serves the node's /tmp/site, from an image that only the engine has.
fn load(Apart { cluster, .. }: &Apart<'_>) {
    let image = TestImage::build(cluster.host, "echo loaded >mark");
    cluster.host.docker(&["load"]).stdin(image.archive("app:1")).ok();
    cluster.skiff(&["load", "docker-image", "app:1"]).ok();
    let mut pod =
        Cluster::pod_manifest("web", "cp -n /mark /site/index.html; exec httpd -f -p 8080 -h /site");
    pod["spec"]["volumes"] =
        json!([{"name": "site", "hostPath": {"path": "/tmp/site", "type": "DirectoryOrCreate"}}]);
    let container = &mut pod["spec"]["containers"][0];
    container["image"] = "app:1".into();
    container["ports"] = json!([{"containerPort": 8080, "hostPort": 8080}]);
    container["volumeMounts"] = json!([{"name": "site", "mountPath": "/site"}]);
    cluster.start_pod(&pod);
}

fn ports(apart: &Apart<'_>) {
    let added = apart.cluster.skiff(&["port", "add", "8080:8080"]).ok();
    assert!(added.starts_with(&format!("{}:8080:", apart.address)), "{added}");
    apart.expect_page(8080, "loaded");
}

fn ingress(apart: &Apart<'_>) {
    let cluster = &apart.cluster;
    cluster.skiff(&["enable", "ingress", "registry"]).deadline(seconds(600)).ok();
    cluster.kubectl(&["expose", "pod/web", "--port=8080"]).ok();
    cluster.kubectl(&["create", "ingress", "web", "--rule=web.test/*=web:8080"]).ok();
    apart.expect_page(80, "loaded");
}

/// The engine pushes from its own machine, and the caller's tools read from theirs.
fn registry(Apart { cluster, address }: &Apart<'_>) {
    let (host, image) = (cluster.host, TestImage::build(cluster.host, "echo pushed >mark"));
    let name = format!("{}:32000/app:2", address.replace("127.0.0.1", "localhost"));
    host.docker(&["load"]).stdin(image.archive(&name)).ok();
    eventually(seconds(60), "the push", || host.docker(&["push", &name]).attempt());
    let catalog =
        || host.command("curl").args(["-fsS", "-m3", &format!("http://{address}:32000/v2/_catalog")]);
    assert!(eventually(seconds(30), "the catalog", || catalog().attempt()).contains("\"app\""));
    let mut pod = Cluster::pod_manifest("pulled", "sleep 1d");
    pod["spec"]["containers"][0]["image"] = "localhost:32000/app:2".into();
    cluster.start_pod(&pod);
    assert_eq!(cluster.exec("pulled", "cat /mark").ok(), "pushed\n");
}

fn snapshot(apart: &Apart<'_>) {
    let cluster = &apart.cluster;
    cluster.exec("web", "echo saved >/site/index.html").ok();
    cluster.skiff(&["stop"]).deadline(seconds(300)).ok();
    cluster.skiff(&["snapshot", "save", "first"]).deadline(seconds(600)).ok();
    let node = || cluster.host.docker(&["inspect", "--format={{.Id}}", "test-control-plane"]).ok();
    let before = node();
    cluster.skiff(&["snapshot", "restore", "first"]).deadline(seconds(600)).ok();
    assert_ne!(node(), before);
    for port in [8080, 80] {
        apart.expect_page(port, "saved");
    }
}
