//! A host that is shared with other commands, other users and other data.

use skiff_testkit::{Cluster, Feature, Host, Provider, TestImage, seconds};

use super::state;

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn five_creates_at_once_succeed_and_of_two_with_one_name_one_does() {
    let host = Host::new();
    let create = |name| {
        host.skiff(&["create", "cluster", "--wait=15m", "--name", name]).deadline(seconds(900)).spawn()
    };
    let outcomes = ["a", "b", "c", "d", "twin", "twin"].map(create).map(|running| running.wait());
    let (succeeded, failed): (Vec<_>, Vec<_>) = outcomes.iter().partition(|outcome| outcome.success());
    assert_eq!(
        (succeeded.len(), failed.len()),
        (5, 1),
        "{}",
        failed.iter().map(ToString::to_string).collect::<String>()
    );
    failed[0].says("\"twin\" already exists");

    let kubeconfig = std::fs::read_to_string(host.kubeconfig()).unwrap();
    for name in ["a", "b", "c", "d", "twin"] {
        assert_eq!(kubeconfig.matches(&format!("name: skiff-{name}\n")).count(), 3, "{kubeconfig}");
    }
    host.skiff(&["delete", "clusters", "--all"]).ok();
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn other_users_are_kept_out_and_a_full_disk_loses_nothing() {
    let mut host = Host::with(&[Feature::Tools]);
    host.sh("mkdir -p data; mount -t tmpfs -o size=3G,mode=755 tmpfs data").ok();
    host.set_env("XDG_DATA_HOME", host.path("data").to_str().unwrap());
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    other_users_are_kept_out(&host);

    cluster.kubectl(&["create", "configmap", "kept"]).ok();
    let image = TestImage::build(&host, "head -c 200M /dev/zero >large").archive("example.test/large:1");
    host.sh("fallocate -l $(($(df --output=avail -B1 data | tail -1) - 100000000)) data/ballast").ok();
    cluster.skiff(&["load", "image-archive"]).arg(host.write("large.tar", image)).fails().says("space");
    let free: u64 = host.sh("df --output=avail -B1 data | tail -1").ok().trim().parse().unwrap();
    assert!(free > 50_000_000, "of 100 MB, the failed load left {free} bytes free");
    cluster.skiff(&["stop"]).ok();
    host.sh("fallocate -l $(($(df --output=avail -B1 data | tail -1) - 1000000)) data/more").ok();
    cluster.skiff(&["snapshot", "save", "full"]).fails().says("No space left");
    assert_eq!(cluster.skiff(&["snapshot", "list"]).ok(), "");

    host.sh("rm data/ballast data/more").ok();
    super::patiently(&cluster, &["start"]);
    cluster.kubectl(&["get", "configmap/kept"]).ok();

    // The disk fills up while the nodes stop.
    cluster.node_exec(&cluster.node("control-plane"), "head -c 300M /dev/urandom >/var/large").ok();
    super::patiently(&cluster, &["snapshot", "save", "large"]);
    cluster.kubectl(&["create", "configmap", "later"]).ok();
    host.sh("fallocate -l $(($(df --output=avail -B1 data | tail -1) - 100000000)) data/ballast").ok();
    let restore = cluster.skiff(&["snapshot", "restore", "large"]).deadline(seconds(900));
    restore.fails().says("No space left").says("the cluster is as it was");
    cluster.kubectl(&["get", "configmap/later"]).ok();
    assert_eq!(state(&cluster), "running");
}

fn other_users_are_kept_out(host: &Host) {
    let as_nobody = |script: &str| {
        host.command("setpriv").args([
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "sh",
            "-ec",
            script,
        ])
    };
    assert_eq!(as_nobody("ls data/skiff/clusters").ok(), "test\n");
    for secret in
        ["data/skiff/clusters/test/keys.json", "data/skiff/clusters/test/native/keeper.sock", ".kube/config"]
    {
        host.command("test").args(["-e", secret]).ok();
        as_nobody(&format!("cat {secret}")).fails().says("Permission denied");
    }
    let listeners = host.sh("ss -Hlntu | awk '{ print $5 }'").ok();
    assert!(
        !listeners.is_empty() && listeners.lines().all(|address| address.starts_with("127.0.0.1:")),
        "{listeners}"
    );
}
