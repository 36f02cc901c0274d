//! Stop, start, pause, snapshots and certificates, on one cluster after another.

use skiff_testkit::{Cluster, Feature, Provider, TestImage, cache_dir, eventually, seconds};

use super::shutdown::{assert_slow_pod_is_back, start_slow_pod};
use super::{patiently, start_pod_with_volume, state};

const NODE: &str = "test-control-plane";
/// A path that anybody has who runs a registry or containerd on a volume.
const BLOB: &str = "/data/io.containerd.content.v1.content/blobs/x";

#[test]
fn native_keeps_everything() {
    exercise(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn docker_keeps_everything() {
    exercise(Provider::Docker);
}

fn exercise(provider: Provider) {
    let mut host = provider.host(&[Feature::Tools]);
    host.use_own_cache(&cache_dir());
    let cluster = Cluster::create(&host, provider, &[]);
    start_pod_with_volume(&cluster);
    cluster.exec("keeper", "echo first >/data/index.html").ok();
    cluster.exec("keeper", &format!("mkdir -p $(dirname {BLOB}); echo first >{BLOB}")).ok();
    cluster.node_exec(NODE, "rm /etc/debian_version").ok();
    start_slow_pod(&cluster, NODE);
    let archive = host.write("first.tar", TestImage::build(&host, "").archive("example.test/first:1"));
    cluster.skiff(&["load", "image-archive"]).arg(archive).ok();
    cluster.skiff(&["port", "add", "8080:80"]).ok();
    let kubeconfig = std::fs::read(host.kubeconfig()).unwrap();

    pausing(&cluster);
    cluster.skiff(&["stop"]).ok();
    assert_eq!(state(&cluster), "stopped");
    if provider == Provider::Docker {
        host.sh(&format!("docker rmi --force $(docker inspect --format '{{{{.Image}}}}' {NODE})")).ok();
    }
    cluster.skiff(&["snapshot", "save", "first"]).ok();
    cluster.skiff(&["snapshot", "save", "first"]).fails().says("already");
    cluster.skiff(&["snapshot", "save", "../up"]).fails().says("cannot name a snapshot");
    listing(&cluster);
    // The cluster must not notice, and there is no network from which to fill the cache again.
    host.sh("rm -r cache/skiff/{images,names}").ok();
    if provider == Provider::Docker {
        host.sh("docker images --format '{{.Repository}}:{{.Tag}}' localhost/skiff/node | xargs docker rmi --force").ok();
    }
    starting_on_another_address(&cluster, provider);
    assert_slow_pod_is_back(&cluster, NODE);
    cluster.kubectl(&["delete", "pod/slow", "--now", "--wait=false"]).ok();
    restoring(&cluster);
    assert_eq!(std::fs::read(host.kubeconfig()).unwrap(), kubeconfig);
    cluster.delete();
}

fn listing(cluster: &Cluster) {
    assert_eq!(cluster.skiff(&["snapshot", "list"]).ok(), "first\n");
    let listed = &cluster.skiff(&["snapshot", "list", "--format=json"]).json()[0];
    assert!(listed["bytes"].as_u64().unwrap() > 1 << 20, "{listed}");
    let table = cluster.skiff(&["snapshot", "list", "--long"]).ok();
    assert!(table.contains(listed["created"].as_str().unwrap()) && table.contains("iB"), "{table}");
}

fn page(cluster: &Cluster) -> String {
    let fetch = || cluster.host.command("curl").args(["-fsS", "-m3", "http://127.0.0.1:8080"]).attempt();
    eventually(seconds(120), "the pod to answer on its published port", fetch)
}

fn pausing(cluster: &Cluster) {
    cluster.skiff(&["pause"]).ok();
    assert_eq!(state(cluster), "paused");
    cluster.host.command("curl").args(["-fsS", "-m1", "http://127.0.0.1:8080"]).fails();
    cluster.skiff(&["unpause"]).ok();
    assert_eq!((page(cluster).as_str(), state(cluster).as_str()), ("first\n", "running"));
}

fn address(cluster: &Cluster) -> String {
    cluster.get(&["node", NODE])["status"]["addresses"][0]["address"].as_str().unwrap().to_owned()
}

fn starting_on_another_address(cluster: &Cluster, provider: Provider) {
    if provider == Provider::Native {
        cluster.host.sh("ip route add 172.27.0.0/16 dev lo").ok();
    } else {
        let neighbour = "docker import - neighbour < <(tar -xOf first.tar layer.tar)
            docker run -d --network skiff neighbour sleep 1d; docker inspect $(docker ps -q) | grep '\"IPAddress\": \"1'";
        cluster.host.sh(neighbour).ok();
    }
    patiently(cluster, &["start"]);
    let initial = cluster.node_exec(NODE, "cat /var/log/skiff/init.log").ok();
    assert!(
        initial.contains(&format!("to [{}]", address(cluster))),
        "the address did not change:\n{initial}"
    );
    assert_eq!(page(cluster), "first\n");
    cluster.exec("keeper", "nslookup kubernetes.default.svc.cluster.local").ok();
}

fn restoring(cluster: &Cluster) {
    cluster.exec("keeper", "echo second >/data/index.html").ok();
    cluster.exec("keeper", &format!("echo second >>{BLOB}")).ok();
    cluster.kubectl(&["create", "configmap", "second"]).ok();
    cluster.node_exec(NODE, "crictl rmi example.test/first:1").ok();
    cluster.skiff(&["snapshot", "restore", "absent"]).fails().says("no snapshot");

    patiently(cluster, &["snapshot", "restore", "first"]);
    assert_eq!(page(cluster), "first\n");
    assert_eq!(cluster.exec("keeper", &format!("cat {BLOB}")).ok(), "first\n");
    cluster.kubectl(&["get", "configmap/second"]).fails().says("NotFound");
    cluster.node_exec(NODE, "crictl inspecti example.test/first:1").ok();
    cluster.node_exec(NODE, "test ! -e /etc/debian_version").ok();
    cluster.skiff(&["snapshot", "delete", "first"]).ok();
    assert_eq!(cluster.skiff(&["snapshot", "list"]).ok(), "");
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_certificate_near_its_end_is_renewed_and_a_failed_restore_changes_nothing() {
    let host = Provider::Native.host(&[]);
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    let days_left = || {
        let table = cluster.skiff(&["refresh-certs", "--check"]).ok();
        let row = table.lines().find(|row| row.starts_with("apiserver.crt")).unwrap();
        row.split_whitespace().nth(1).unwrap().parse::<u32>().unwrap()
    };
    let shorten =
        "cd /etc/kubernetes/pki; openssl x509 -in apiserver.crt -CA ca.crt -CAkey ca.key -days 3 -out short
        mv short apiserver.crt";
    cluster.node_exec(NODE, shorten).ok();
    assert!(days_left() <= 3);
    patiently(&cluster, &["snapshot", "save", "doomed"]);
    assert!(days_left() > 300);

    cluster.kubectl(&["create", "configmap", "kept"]).ok();
    host.sh("cd $XDG_DATA_HOME/skiff/clusters/test/snapshots/doomed/nodes; echo '{' >*/overlay/upper/etc/containerd/config.toml").ok();
    cluster
        .skiff(&["snapshot", "restore", "doomed"])
        .deadline(seconds(900))
        .fails()
        .says("the cluster is as it was");
    cluster.kubectl(&["get", "configmap/kept"]).ok();
    assert_eq!(state(&cluster), "running");
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_native_restore_that_ends_while_it_copies_leaves_nothing() {
    let damage = "echo '{' >*/node.json";
    copying_ends_early(
        Provider::Native,
        "ls -d $XDG_DATA_HOME/skiff/clusters/test/native/node*",
        "nodes.other",
        damage,
    );
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_docker_restore_that_ends_while_it_copies_leaves_nothing() {
    let list = "docker ps --all --format '{{.Names}}' | sort; docker volume ls --quiet | sort";
    copying_ends_early(Provider::Docker, list, "_restored", "truncate --size=100000001 */var.tar");
}

/// `list` prints what the cluster takes up, with `mark` in the name of a restore's copy.
fn copying_ends_early(provider: Provider, list: &str, mark: &str, damage: &str) {
    let host = provider.host(&[]);
    let cluster = Cluster::create(&host, provider, &[]);
    patiently(&cluster, &["snapshot", "save", "first"]);
    cluster.kubectl(&["create", "configmap", "kept"]).ok();
    let before = host.sh(list).ok();
    let assert_as_before = || {
        cluster.kubectl(&["get", "configmap/kept"]).ok();
        assert_eq!(host.sh(list).ok(), before);
    };

    let mut restore = cluster.skiff(&["snapshot", "restore", "first"]).spawn();
    host.sh(&format!("until ({list}) | grep -F {mark}; do :; done")).ok();
    restore.signal(rustix::process::Signal::KILL);
    assert_eq!(restore.wait().code, None, "the restore ended before the kill");
    patiently(&cluster, &["start"]);
    assert_as_before();

    host.sh(&format!("cd $XDG_DATA_HOME/skiff/clusters/test/snapshots/first/nodes; {damage}")).ok();
    let restore = cluster.skiff(&["snapshot", "restore", "first"]).deadline(seconds(900));
    restore.fails().says("the cluster is as it was");
    assert_as_before();
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_killed_restore_keeps_the_writes_that_the_restored_cluster_took() {
    let host = Provider::Native.host(&[]);
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    patiently(&cluster, &["stop"]);
    patiently(&cluster, &["snapshot", "save", "first"]);
    let mut restore = cluster.skiff(&["snapshot", "restore", "first"]).spawn();
    eventually(seconds(60), "the restored node", || host.sh("pgrep -f '^/skiff/skiff node boot'").attempt());
    restore.signal(rustix::process::Signal::KILL);
    assert_eq!(restore.wait().code, None, "the restore ended before the kill");
    eventually(seconds(180), "a write", || cluster.kubectl(&["create", "configmap", "after"]).attempt());
    patiently(&cluster, &["stop"]);
    patiently(&cluster, &["start"]);
    cluster.kubectl(&["get", "configmap/after"]).ok();
    assert_eq!(cluster.skiff(&["snapshot", "list"]).ok(), "first\n");
}
