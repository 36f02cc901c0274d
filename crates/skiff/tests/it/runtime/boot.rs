//! Nodes that a boot, or a request, finds in an unusual state.

use skiff_testkit::{Cluster, Feature, Provider, Release, TestImage, seconds};

use super::in_node;

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_node_that_is_killed_during_kubeadm_init_runs_it_again() {
    let host = Provider::Native.host(&[]);
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    // This is the node just before kubeadm's last phase.
    let undo =
        "kubectl delete --namespace=kube-system daemonset/kube-proxy && touch /etc/skiff/kubeadm-unfinished";
    in_node(&cluster, undo).ok();
    cluster.skiff(&["stop", "--grace-period=0s"]).ok();
    cluster.skiff(&["start"]).deadline(seconds(600)).ok();

    let log = in_node(&cluster, "cat /var/log/skiff/init.log").ok();
    assert_eq!(log.matches("Applied essential addon: kube-proxy").count(), 2, "{log}");
    in_node(&cluster, "test -e /etc/skiff/kubeadm-unfinished").fails();
    cluster.run_pod("probe", "sleep 1d");
    cluster.exec_until_ok("probe", "nslookup kubernetes.default.svc.cluster.local");
}

#[test]
#[ignore = "builds the released skiff and its image; scripts/test-long runs it"]
fn a_native_node_that_the_release_left_running_takes_requests() {
    left_running(Provider::Native);
}

#[test]
#[ignore = "builds the released skiff and its image; scripts/test-long runs it"]
fn a_docker_node_that_the_release_left_running_takes_requests() {
    left_running(Provider::Docker);
}

fn left_running(provider: Provider) {
    const COPY: &str = "test -e /var/lib/skiff/copied";
    let mut host = provider.host(&[Feature::Tools]);
    let release = Release::install(&mut host);
    release.skiff(&host, &["create", "cluster", "--wait=15m", "--provider", provider.name()]).ok();
    let cluster = Cluster::attach(&host, "test");

    cluster.skiff(&["export", "logs", "logs"]).ok();
    assert!(host.path("logs/test-control-plane/kubelet.log").exists());
    in_node(&cluster, COPY).fails();

    let archive = TestImage::build(&host, "").archive("app:1");
    let loaded = cluster.skiff(&["load", "image-archive", "-"]).stdin(archive).run();
    assert!(loaded.says("stop and start the cluster").success(), "{loaded}");
    in_node(&cluster, "crictl inspecti app:1").ok();
    in_node(&cluster, COPY).ok();
    cluster.skiff(&["status"]).ok();
    cluster.skiff(&["enable", "host-access"]).ok();

    cluster.skiff(&["stop"]).ok();
    cluster.skiff(&["start"]).deadline(seconds(600)).ok();
    in_node(&cluster, COPY).fails();
    in_node(&cluster, "crictl inspecti app:1 && grep -x 'version = 2' /etc/containerd/config.toml").ok();
    cluster.delete();
}
