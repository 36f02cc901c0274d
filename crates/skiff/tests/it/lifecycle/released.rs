//! Clusters that the released skiff made, in the hands of today's.

use rustix::process::Signal;
use serde_json::json;
use skiff_testkit::{Cluster, Feature, Provider, Release, TestImage, cache_dir, eventually, seconds};

use super::{claim, patiently, pod_with_volume, state};

const IMAGE: &str = "example.test/app:1";
/// The release shared such a file between a snapshot and the volume.
const BLOB: &str = "/data/io.containerd.content.v1.content/blobs/x";

#[test]
#[ignore = "builds the released skiff and its image; scripts/test-long runs it"]
fn a_native_cluster_of_the_release_goes_on() {
    goes_on(Provider::Native);
}

#[test]
#[ignore = "builds the released skiff and its image; scripts/test-long runs it"]
fn a_docker_cluster_of_the_release_goes_on() {
    goes_on(Provider::Docker);
}

fn goes_on(provider: Provider) {
    let mut host = provider.host(&[Feature::Tools]);
    let release = Release::install(&mut host);
    let root = make_with_release(&Cluster::attach(&host, "test"), &release, provider);
    release.skiff(&host, &["stop"]).ok();
    host.use_own_cache(&cache_dir());

    let cluster = Cluster::attach(&host, "test");
    assert_eq!(state(&cluster), "stopped");
    patiently(&cluster, &["start"]);
    assert_works(&cluster, "saved\nlater\n");
    cluster.kubectl(&["get", "configmap/later"]).ok();
    cluster.exec("keeper", &format!("echo today >>{BLOB}")).ok();

    host.sh("rm -r cache/skiff/{images,names}").ok();
    let added = patiently(&cluster, &["create", "node"]);
    for node in cluster.nodes() {
        assert_eq!(cluster.node_exec(&node, FINGERPRINT).ok(), root, "{node} has another image");
    }
    for (name, image) in [("loaded", IMAGE), ("pulled", "localhost:32000/pushed:1")] {
        let mut pod = Cluster::pod_manifest(name, "trap exit TERM; sleep 1d & wait");
        (pod["spec"]["nodeName"], pod["spec"]["containers"][0]["image"]) =
            (added.trim().into(), image.into());
        cluster.start_pod(&pod);
    }

    patiently(&cluster, &["snapshot", "restore", "old"]);
    assert_works(&cluster, "saved\n");
    assert_eq!(cluster.exec("keeper", &format!("cat {BLOB}")).ok(), "saved\n");
    cluster.kubectl(&["get", "configmap/later"]).fails().says("NotFound");
    assert_eq!(cluster.nodes(), ["test-control-plane", "test-worker"]);
    assert_eq!(cluster.node_exec("test-worker", FINGERPRINT).ok(), root);

    cluster.delete();
    assert_eq!(host.sh("ls -A $XDG_DATA_HOME/skiff/clusters; pgrep -af '^/skiff/skiff' || true").ok(), "");
    assert!(!std::fs::read_to_string(host.kubeconfig()).unwrap().contains("test"));
}

#[test]
#[ignore = "builds the released skiff and its image; scripts/test-long runs it"]
fn a_native_cluster_that_the_release_left_running_moves_to_todays_image() {
    moves_to_todays_image(Provider::Native);
}

#[test]
#[ignore = "builds the released skiff and its image; scripts/test-long runs it"]
fn a_docker_cluster_that_the_release_left_running_moves_to_todays_image() {
    moves_to_todays_image(Provider::Docker);
}

fn moves_to_todays_image(provider: Provider) {
    let mut host = provider.host(&[Feature::Tools]);
    let release = Release::install(&mut host);
    let root = make_with_release(&Cluster::attach(&host, "test"), &release, provider);
    host.use_own_cache(&cache_dir());

    let cluster = Cluster::attach(&host, "test");
    crate::upgrade::upgrade(&cluster, &[]);
    for node in cluster.nodes() {
        assert!(cluster.node_exec(&node, FINGERPRINT).ok().contains(" 2."), "{node} has its old containerd");
    }
    assert_works(&cluster, "saved\nlater\n");
    crate::upgrade::upgrade(&cluster, &[]).says("is up to date");
    patiently(&cluster, &["create", "node"]);

    patiently(&cluster, &["snapshot", "restore", "old"]);
    assert_works(&cluster, "saved\n");
    assert_eq!(cluster.node_exec("test-worker", FINGERPRINT).ok(), root);
}

const FINGERPRINT: &str = "containerd --version; cksum $(command -v containerd runc)";

/// Leaves a running cluster, and returns the fingerprint of its nodes' image.
fn make_with_release(cluster: &Cluster, release: &Release, provider: Provider) -> String {
    let host = cluster.host;
    let old = |args: &[&str]| release.skiff(host, args);
    let kubectl = |args: &[&str]| old(&["kubectl"]).args(args);
    old(&[
        "create",
        "cluster",
        "--workers=1",
        "--wait=15m",
        "--enable=ingress,registry",
        "--provider",
        provider.name(),
    ])
    .ok();
    let image = TestImage::build(host, "");
    old(&["load", "image-archive"]).arg(host.write("app.tar", image.archive(IMAGE))).ok();

    let mut pod = pod_with_volume("keeper", "trap exit TERM; httpd -f -h /data & wait", 8080);
    pod["spec"]["containers"][0]["image"] = IMAGE.into();
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [claim(), pod]});
    kubectl(&["apply", "--filename=-"]).stdin(objects.to_string()).ok();
    kubectl(&["expose", "pod/keeper", "--port=80"]).ok();
    kubectl(&["create", "ingress", "keeper", "--rule=keeper.test/*=keeper:80"]).ok();
    let write = |script: &str| {
        eventually(seconds(180), "the pod", || {
            kubectl(&["exec", "keeper", "--", "sh", "-ec", script]).attempt()
        })
    };
    write(&format!("mkdir -p $(dirname {BLOB}); echo saved | tee {BLOB} >/data/index.html"));
    push(cluster, &image);

    old(&["snapshot", "save", "old"]).ok();
    write("echo later >>/data/index.html");
    kubectl(&["create", "configmap", "later"]).ok();
    kubectl(&["wait", "--for=condition=Ready", "--timeout=5m", "--all", "--all-namespaces", "pods"]).ok();
    old(&["exec", "test-worker", "--", "sh", "-ec", FINGERPRINT]).ok()
}

/// Pushes with curl, since a native host has no engine.
fn push(cluster: &Cluster, image: &TestImage) {
    let script = r#"tar -x; registry=http://127.0.0.1:32000/v2/pushed
        describe() { printf '{"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s}' \
            "$2" "$(sha256sum <"$1" | cut -d' ' -f1)" "$(stat -c%s "$1")"; }
        for file in layer.tar config.json; do
            upload=$(curl -fsS -X POST -o /dev/null -w '%header{location}' $registry/blobs/uploads/)
            curl -fsS -T $file "$upload&digest=sha256:$(sha256sum <$file | cut -d' ' -f1)"
        done
        curl -fsS -X PUT -H 'Content-Type: application/vnd.oci.image.manifest.v1+json' $registry/manifests/1 --data \
            "{\"schemaVersion\":2,\"config\":$(describe config.json config.v1+json),\"layers\":[$(describe layer.tar layer.v1.tar)]}""#;
    cluster.host.sh(script).stdin(image.archive(IMAGE)).ok();
}

/// Asks once, since the command that started the cluster has returned.
#[track_caller]
fn assert_works(cluster: &Cluster, page: &str) {
    let curl = || cluster.host.command("curl").args(["-fsS", "-m20"]);
    assert_eq!(curl().args(["-H", "Host: keeper.test", "http://127.0.0.1/"]).ok(), page);
    assert_eq!(curl().arg("http://127.0.0.1:32000/v2/pushed/tags/list").json()["tags"], json!(["1"]));
}

#[test]
#[ignore = "builds the released skiff and its image; scripts/test-long runs it"]
fn a_native_restore_that_the_release_left_unfinished_loses_nothing() {
    unfinished_restore(Provider::Native);
}

#[test]
#[ignore = "builds the released skiff and its image; scripts/test-long runs it"]
fn a_docker_restore_that_the_release_left_unfinished_loses_nothing() {
    unfinished_restore(Provider::Docker);
}

fn unfinished_restore(provider: Provider) {
    let mut host = provider.host(&[]);
    let release = Release::install(&mut host);
    let old = |args: &[&str]| release.skiff(&host, args);
    old(&["create", "cluster", "--wait=15m", "--provider", provider.name()]).ok();
    old(&["snapshot", "save", "old"]).ok();
    old(&["kubectl", "create", "configmap", "before"]).ok();
    let mut restore = old(&["snapshot", "restore", "old"]).spawn();
    restore.wait_for("Starting the nodes");
    eventually(seconds(60), "the restored node", || host.sh("pgrep -f '^/skiff/skiff node boot'").attempt());
    restore.signal(Signal::KILL);
    assert_eq!(restore.wait().code, None, "the restore ended before the kill");
    eventually(seconds(180), "a write", || old(&["kubectl", "create", "configmap", "after"]).attempt());

    let cluster = Cluster::attach(&host, "test");
    patiently(&cluster, &["stop"]);
    cluster.skiff(&["start"]).run().says("skiff snapshot restore before-restore");
    cluster.kubectl(&["get", "configmap/after"]).ok();
    patiently(&cluster, &["snapshot", "restore", "before-restore"]);
    cluster.kubectl(&["get", "configmap/before"]).ok();
}
