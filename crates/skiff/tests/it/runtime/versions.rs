//! `--kubernetes-version` and `get versions`.

use serde_json::json;
use skiff_testkit::{Cluster, Host, Provider, store};

#[test]
fn versions_are_listed_with_their_sources() {
    let host = Host::new();
    let offers = host.skiff(&["get", "versions", "--format", "json"]).json();
    let called = |alias: &str| {
        let mut offers = offers.as_array().unwrap().iter();
        offers.find(|offer| offer["aliases"].as_array().unwrap().contains(&json!(alias))).unwrap().clone()
    };
    assert_eq!(called("default")["image"], "localhost/skiff/node:v1.34.3");
    assert_eq!(called("latest"), offers[0]);
    for (minor, source, api) in [("1.31", "packages", 3), ("1.35", "published", 3), ("1.36", "published", 4)]
    {
        assert_eq!(called(minor)["source"], source);
        assert_eq!(called(minor)["kubeadmApiVersion"], format!("kubeadm.k8s.io/v1beta{api}"));
    }
    let image = called("1.37")["image"].as_str().unwrap().to_owned();
    assert!(image.starts_with("kindest/node:v1.37.") && image.contains("@sha256:"), "{image}");
    assert!(host.skiff(&["get", "versions"]).ok().contains(&image));
}

#[test]
fn a_version_that_cannot_be_had_is_named_and_never_replaced() {
    let host = Host::new();
    // Nothing listens at this proxy, so every pull fails without leaving the host's loopback.
    let create = |version: &str| {
        let create =
            host.skiff(&["create", "cluster", "--provider", "native", "--kubernetes-version", version]);
        create.env("HTTPS_PROXY", "http://127.0.0.1:9").fails()
    };
    create("newest").says("is not a Kubernetes version").says("skiff get versions");
    create("1.22.0").says("too old");
    create("1.34.11").says("cannot get Kubernetes v1.34.11").says("kindest/node:v1.34.11@sha256:");
    create("1.99").says("newer than this skiff knows").says("kindest/node:v1.99.0");
    assert_eq!(host.skiff(&["get", "clusters"]).ok(), "");
}

#[test]
#[ignore = "builds another node image; scripts/test-long runs it"]
fn the_oldest_packaged_version_runs() {
    store().node_image(Some("1.31"), &skiff_process::Silent).unwrap();
    let host = Host::new();
    let cluster =
        Cluster::create(&host, Provider::Native, &["--kubernetes-version", "1.31", "--workers", "1"]);
    assert_eq!(
        cluster.get(&["node", &cluster.node("worker")])["status"]["nodeInfo"]["kubeletVersion"],
        "v1.31.4"
    );
    cluster.run_pod("probe", "sleep 1d");
    cluster.exec_until_ok("probe", "nslookup kubernetes.default.svc.cluster.local");
}
