//! skiff and the real kind on one engine.

use skiff_testkit::{Cluster, Host, Provider, TestImage};

use super::{containers, load};

/// Has the real kind make a node. Its image only pretends to boot, so kind gives up later and keeps the container.
fn create_with_real_kind(host: &Host, name: &str) {
    let image = "localhost/idle-node:1";
    let boot = r#"printf '#!/bin/sh\necho Reached target Multi-User System\nexec sleep 1d\n' >bin/boot; chmod +x bin/boot"#;
    load(host, Provider::Docker, &TestImage::build(host, boot), image);
    host.sh(
        r#"docker commit --change 'CMD ["boot"]' "$(docker create --name base "$1")" "$1"; docker rm base"#,
    )
    .arg(image)
    .ok();
    host.command("real-kind")
        .args(["create", "cluster", "--retain", "--image", image, "--name", name])
        .fails();
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn neither_deletes_the_others_clusters() {
    let host = Provider::Docker.host(&[]);
    let real_kind = |args: &[&str]| host.command("real-kind").args(args).ok();
    create_with_real_kind(&host, "theirs");
    assert_eq!(containers(&host, Provider::Docker), ["theirs-control-plane"]);

    host.skiff(&["create", "cluster", "--provider=docker", "--name=theirs"])
        .fails()
        .says("theirs-control-plane");
    host.kind(&["create", "cluster", "--name=theirs"]).fails().says("already exist");
    host.skiff(&["delete", "cluster", "--name=theirs"]).ok();

    let ours = Cluster::create_named(&host, "ours", Provider::Docker, &[]);
    assert_eq!(real_kind(&["get", "clusters"]), "theirs\n");
    assert_eq!(host.skiff(&["get", "clusters"]).ok(), "ours\n");
    real_kind(&["delete", "cluster", "--name=ours"]);
    real_kind(&["delete", "clusters", "--all"]);
    ours.kubectl(&["get", "--raw=/readyz"]).ok();

    create_with_real_kind(&host, "theirs");
    host.skiff(&["delete", "clusters", "--all"]).ok();
    assert_eq!(containers(&host, Provider::Docker), ["theirs-control-plane"]);

    // Under kind's name, skiff stands in for kind and so manages its clusters.
    assert_eq!(host.kind(&["get", "nodes", "--name=theirs"]).ok(), "theirs-control-plane\n");
    host.kind(&["delete", "cluster", "--name=theirs"]).ok();
    assert_eq!(containers(&host, Provider::Docker), [""; 0]);
}
