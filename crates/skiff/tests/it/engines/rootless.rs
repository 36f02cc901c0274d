//! Docker and Podman of an ordinary user. The sandbox delegates no cgroups to them, so pods run without limits.

use skiff_testkit::{Feature, Host, seconds};

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn rootless_docker_starts_a_cluster() {
    start_a_cluster(Feature::RootlessDocker, "docker", "{{.SecurityOptions}}", "name=rootless");
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn rootless_podman_starts_a_cluster() {
    start_a_cluster(Feature::RootlessPodman, "podman", "{{.Host.Security.Rootless}}", "true");
}

/// `engine info` answers `question` with `rootless` if the engine has no root.
fn start_a_cluster(feature: Feature, engine: &str, question: &str, rootless: &str) {
    let host = Host::with(&[Feature::Uplink, feature]);
    crate::hosts::install_for_user(&host);
    let as_user = |script: &str| host.command("as-user").args(["sh", "-ec", script]).deadline(seconds(900));
    assert!(as_user(&format!("{engine} info --format '{question}'")).ok().contains(rootless));

    let created = as_user(&format!("skiff create cluster --provider {engine} --workers 1")).run();
    assert!(created.success(), "{created}");
    assert_eq!(host.sh("ps -o uid= -C kubelet | xargs").ok(), "1000 1000\n");
    let printed = as_user(
        "skiff kubectl run probe --image=localhost/skiff/busybox --restart=Never -- sh -ec \
            'nslookup kubernetes.default.svc.cluster.local; nslookup -type=a web.example.test'
        skiff kubectl wait pod/probe --for=jsonpath={.status.phase}=Succeeded --timeout=180s ||
            skiff kubectl logs probe >&2
        skiff kubectl logs probe",
    )
    .ok();
    assert!(printed.contains("10.96.0.1") && printed.contains("198.51.100.1"), "{printed}");

    as_user("skiff delete cluster").ok();
    assert_eq!(as_user(&format!("{engine} ps --all --quiet")).ok(), "");
}
