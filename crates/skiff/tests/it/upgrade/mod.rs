//! `skiff upgrade`, on clusters whose users go on working meanwhile.

mod failures;
mod traffic;

use serde_json::json;
use skiff_testkit::{Cluster, Feature, Host, Provider, TestImage, seconds, store};

use self::traffic::{CONFIG, deploy_web, with_traffic};

const LOADED: &str = "example.test/app:1";
const KEPT_FLAG: &str = "--audit-log-maxage=17";

/// Images are built before the sandbox is entered.
fn host_with(provider: Provider, versions: &[&str]) -> Host {
    for version in versions {
        store().node_image(Some(version), &skiff_process::Silent).unwrap();
    }
    provider.host(&[Feature::Tools])
}

#[track_caller]
pub fn upgrade(cluster: &Cluster, args: &[&str]) -> skiff_testkit::Output {
    let output = cluster.skiff(&["upgrade"]).args(args).deadline(seconds(1800)).run();
    assert!(output.success(), "{output}");
    output
}

/// The minor version of each node's kubelet, and then that of the API server.
fn minors(cluster: &Cluster) -> String {
    let nodes = cluster.get(&["nodes"]);
    let kubelets = nodes["items"].as_array().unwrap().iter().map(|node| {
        assert_eq!(node["spec"]["unschedulable"], json!(null), "{} is cordoned", node["metadata"]["name"]);
        node["status"]["nodeInfo"]["kubeletVersion"].clone()
    });
    let server = cluster.kubectl(&["get", "--raw=/version"]).json()["gitVersion"].clone();
    let minor = |version: serde_json::Value| version.as_str().unwrap().split('.').nth(1).unwrap().to_owned();
    kubelets.chain([server]).map(minor).collect::<Vec<_>>().join(" ")
}

/// A StatefulSet on a loaded image with a line in its volume, a pod with no controller, and a file in a node.
fn store_things(cluster: &Cluster) {
    let archive = cluster.host.write("app.tar", TestImage::build(cluster.host, "").archive(LOADED));
    cluster.skiff(&["load", "image-archive"]).arg(archive).ok();
    let mut pod = Cluster::pod_manifest("db", "trap exit TERM; sleep 1d & wait");
    pod["spec"]["restartPolicy"] = "Always".into();
    pod["spec"]["containers"][0]["image"] = LOADED.into();
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    cluster.apply(json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"},
        "spec": {
            "serviceName": "db",
            "selector": {"matchLabels": {"app": "db"}},
            "template": {"metadata": {"labels": {"app": "db"}}, "spec": pod["spec"]},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        },
    }));
    cluster.run_pod("bare", "trap exit TERM; sleep 1d & wait");
    cluster.exec_until_ok("db-0", "echo kept >/data/row");
    cluster.node_exec(&cluster.node("control-plane"), "mkdir -p /mnt/data; echo kept >/mnt/data/row").ok();
}

#[track_caller]
fn assert_things_are_kept(cluster: &Cluster) {
    assert_eq!(cluster.exec("db-0", "cat /data/row").ok(), "kept\n");
    assert_eq!(cluster.node_exec(&cluster.node("control-plane"), "cat /mnt/data/row").ok(), "kept\n");
    cluster.kubectl(&["get", "pod/bare"]).ok();
    cluster.exec("db-0", "nslookup kubernetes.default.svc.cluster.local").ok();
}

/// Checks that no system pod has stayed behind.
#[track_caller]
fn assert_system_runs(cluster: &Cluster, version: &str) {
    let images =
        cluster.kubectl(&["get", "pods", "-nkube-system", "-ojsonpath={..containerStatuses[*].image}"]).ok();
    let own: Vec<_> = images.split(' ').filter(|image| image.contains("/kube-")).collect();
    assert!(own.len() > 3 && own.iter().all(|image| image.contains(&format!(":v{version}."))), "{images}");
    let config = cluster.get(&["configmap/kubeadm-config", "-nkube-system"])["data"].to_string();
    assert!(config.contains(&format!("kubernetesVersion: v{version}.")), "{config}");
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn one_minor_with_a_stop_at_mixed_versions_on_docker() {
    one_minor(Provider::Docker);
}

pub fn one_minor(provider: Provider) {
    let host = host_with(provider, &["1.33"]);
    let patch = "kind: ClusterConfiguration\napiServer: {extraArgs: {audit-log-maxage: '17'}}";
    let config =
        json!({"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "kubeadmConfigPatches": [patch]});
    let config = host.write("config.yaml", config.to_string());
    let args = ["--kubernetes-version=1.33", "--workers=1", "--config", config.to_str().unwrap()];
    let cluster = Cluster::create(&host, provider, &args);
    store_things(&cluster);
    let kubeconfig = std::fs::read(host.kubeconfig()).unwrap();

    let refused = |args: &[&str]| cluster.skiff(&["upgrade"]).args(args).fails();
    refused(&["--kubernetes-version=1.32"]).says("downgrade");
    refused(&["--kubernetes-version=1.34", "--nodes=worker"]).says("add test-control-plane to --nodes");
    refused(&["--kubernetes-version=1.34", "--nodes=other"]).says("has no node");
    let plan = cluster.skiff(&["upgrade", "--kubernetes-version=1.35", "--dry-run"]).ok();
    let steps: Vec<_> = plan.lines().skip(1).map(|line| line.split_whitespace().last().unwrap()).collect();
    assert_eq!(steps, ["apply", "node", "apply", "node"], "{plan}");
    upgrade(&cluster, &[]).says("is up to date");
    assert_eq!(minors(&cluster), "33 33 33");

    upgrade(&cluster, &["--kubernetes-version=1.34", "--nodes=control-plane"]);
    assert_eq!(minors(&cluster), "34 33 34");
    upgrade(&cluster, &[]);
    assert_eq!(minors(&cluster), "34 34 34");
    assert_system_runs(&cluster, "1.34");
    assert_things_are_kept(&cluster);
    let server = cluster.get(&["pod", "-nkube-system", "kube-apiserver-test-control-plane"]);
    assert!(server["spec"]["containers"][0]["command"].as_array().unwrap().contains(&json!(KEPT_FLAG)));
    assert_eq!(std::fs::read(host.kubeconfig()).unwrap(), kubeconfig);
    assert_eq!(host.skiff(&["get", "clusters", "--format=json"]).json()[0]["kubernetesVersion"], "v1.34.3");
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn three_minors_on_three_nodes_that_answer_throughout() {
    let host = host_with(Provider::Native, &["1.31", "1.32", "1.33"]);
    let config = host.write("config.yaml", CONFIG);
    let args = ["--kubernetes-version=1.31", "--config", config.to_str().unwrap()];
    let cluster = Cluster::create(&host, Provider::Native, &args);
    store_things(&cluster);
    deploy_web(&cluster);
    with_traffic(&cluster, || upgrade(&cluster, &["--kubernetes-version=1.34"]));
    assert_eq!(minors(&cluster), "34 34 34 34");
    assert_system_runs(&cluster, "1.34");
    assert_things_are_kept(&cluster);
    cluster.skiff(&["create", "node"]).deadline(seconds(600)).ok();
    assert_eq!(minors(&cluster), "34 34 34 34 34");
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn three_control_planes_answer_throughout() {
    let host = host_with(Provider::Native, &["1.33"]);
    let config = host.write("config.yaml", CONFIG);
    let args = ["--kubernetes-version=1.33", "--control-planes=3", "--config", config.to_str().unwrap()];
    let cluster = Cluster::create(&host, Provider::Native, &args);
    store_things(&cluster);
    deploy_web(&cluster);
    with_traffic(&cluster, || upgrade(&cluster, &["--kubernetes-version=1.34"]));
    assert_eq!(minors(&cluster), "34 34 34 34 34 34");
    assert_system_runs(&cluster, "1.34");
    assert_things_are_kept(&cluster);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_native_snapshot_goes_back_across_an_upgrade() {
    snapshot_goes_back(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_docker_snapshot_goes_back_across_an_upgrade() {
    snapshot_goes_back(Provider::Docker);
}

fn snapshot_goes_back(provider: Provider) {
    let host = host_with(provider, &["1.33"]);
    let cluster = Cluster::create(&host, provider, &["--kubernetes-version=1.33"]);
    store_things(&cluster);
    cluster.skiff(&["snapshot", "save", "before"]).deadline(seconds(600)).ok();
    upgrade(&cluster, &["--kubernetes-version=1.34"]);
    assert_eq!(minors(&cluster), "34 34");
    assert_things_are_kept(&cluster);
    cluster.skiff(&["snapshot", "restore", "before"]).deadline(seconds(600)).ok();
    assert_eq!(minors(&cluster), "33 33");
    assert_things_are_kept(&cluster);
    upgrade(&cluster, &[]).says("is up to date");
}
