//! What every cluster must do, on every provider.

mod access;
mod comparison;
mod extension;
mod joining;
mod outside;
mod services;
mod shape;
mod workloads;

use serde_json::{Value, json};
use skiff_testkit::{Cluster, Feature, Host, Provider, Snapshot, checks, run_checks_in_parallel};

/// An idle pod for checks to run commands in.
const CLIENT: &str = "client";
/// Where nodes see the host's `shared` directory.
const SHARED: &str = "/mnt/shared";

#[test]
fn native_with_one_node() {
    exercise(Provider::Native, 0);
}

#[test]
fn native_with_three_nodes() {
    exercise(Provider::Native, 2);
}

#[test]
fn docker_with_two_nodes() {
    exercise(Provider::Docker, 1);
}

#[test]
fn podman_with_two_nodes() {
    exercise(Provider::Podman, 1);
}

/// Tests start in the order of their names. Under `upgrade`, the longest one would start last and run alone.
#[test]
fn upgrade_of_one_minor_with_a_stop_at_mixed_versions() {
    crate::upgrade::one_minor(Provider::Native);
}

fn exercise(provider: Provider, workers: usize) {
    let host = provider.host(&[Feature::Uplink]);
    let kept = host.write("shared/kept", "from the host");
    let config = host.write("cluster.yaml", config(&host, workers).to_string());
    outside::count_leaks(&host);
    let before = host.snapshot();

    let cluster = Cluster::create(&host, provider, &["--config", config.to_str().unwrap()]);
    shape::is_usable_on_return(&cluster, workers + 1);
    cluster.run_pod(CLIENT, "echo started; sleep 1d");
    run_checks_in_parallel(
        &cluster,
        3,
        checks![
            workloads::rolling_update,
            workloads::stateful_set,
            workloads::volume_outlives_its_pod,
            workloads::memory_limit_kills,
            workloads::job,
            services::pods_reach_pods_on_every_node,
            services::cluster_ip_and_dns,
            services::node_port,
            services::host_port,
            extension::admission_webhook,
            extension::custom_resource,
            extension::helm_chart,
            outside::image_from_a_registry,
            outside::pods_reach_what_the_host_reaches,
            outside::cluster_addresses_stay_inside,
            outside::host_loopback_is_out_of_reach,
            access::logs,
            access::exec,
            access::port_forward,
            access::cp,
            access::node_exec,
            access::host_directory,
            shape::kubeadm_objects,
            shape::skiff_impersonates_nobody,
            shape::kubeadm_commands,
            shape::dns_neither_rewrites_nor_caches_cluster_names,
            shape::access_control,
            shape::kubelet_certificates,
        ],
    );

    if workers > 1 {
        joining::rejoin_by_hand(&cluster, &cluster.node("worker2"));
    }
    cluster.delete();
    host.skiff(&["delete", "cluster", "--name=test"]).ok();
    assert_eq!(fs_err::read_to_string(kept).unwrap(), "from the host");
    assert_clean(&host, provider, &before);
}

fn config(host: &Host, workers: usize) -> Value {
    let mounts = json!([{"hostPath": host.path("shared"), "containerPath": SHARED}]);
    let ports = [services::NODE_PORT, services::HOST_PORT]
        .map(|port| json!({"listenAddress": "127.0.0.1", "hostPort": port, "containerPort": port}));
    let mut nodes = vec![json!({"role": "control-plane", "extraMounts": mounts, "extraPortMappings": ports})];
    nodes.resize(workers + 1, json!({"role": "worker", "extraMounts": mounts}));
    json!({"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "nodes": nodes})
}

fn assert_clean(host: &Host, provider: Provider, before: &Snapshot) {
    if provider == Provider::Native {
        return host.assert_unchanged(before);
    }
    let engine = |args: &[&str]| host.command(provider.name()).args(args).ok();
    assert_eq!(engine(&["ps", "--all", "--quiet"]), "");
    assert_eq!(engine(&["volume", "ls", "--quiet"]), "skiff-image-cache\n");
    // The engine keeps the shared network, with its link, routes, rules and settings.
    host.assert_unchanged_in(
        before,
        &["process", "mount", "listener", "sysctl: /proc/sys/vm", "sysctl: /proc/sys/kernel"],
    );
}

/// A pod that answers HTTP on port 8080 with its name.
fn web_pod(name: &str) -> Value {
    let mut pod =
        Cluster::pod_manifest(name, "mkdir /www; hostname >/www/index.html; exec httpd -f -p 8080 -h /www");
    pod["spec"]["containers"][0]["readinessProbe"] = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    pod
}

fn on_node(mut pod: Value, node: &str) -> Value {
    pod["spec"]["nodeName"] = node.into();
    pod
}

/// A Service named `name` in front of port `target` of the pods labelled `app=name`.
fn service(name: &str, port: u16, target: u16) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
        "spec": {"selector": {"app": name}, "ports": [{"port": port, "targetPort": target}]},
    })
}

/// Fetches `url` from the pod `from`, once it answers.
#[track_caller]
fn fetch(cluster: &Cluster, from: &str, url: &str) -> String {
    cluster.exec_until_ok(from, &format!("wget -qO- -T 3 {url}")).trim().to_owned()
}

/// Runs `pod` to its successful end, and returns its log.
#[track_caller]
fn run_to_completion(cluster: &Cluster, mut pod: Value) -> String {
    let name = format!("pod/{}", pod["metadata"]["name"].as_str().unwrap());
    pod["spec"]["restartPolicy"] = "Never".into();
    cluster.apply(pod);
    cluster.wait(&name, "jsonpath={.status.containerStatuses[0].state.terminated}");
    let log = cluster.kubectl(&["logs", &name]).ok();
    let end = &cluster.get(&[&name])["status"]["containerStatuses"][0]["state"]["terminated"];
    assert_eq!(end["exitCode"], 0, "{name} failed: {end}\n{log}");
    log
}

fn items(list: &Value) -> &[Value] {
    list["items"].as_array().expect("a list")
}

/// Each node's name and address.
fn node_addresses(cluster: &Cluster) -> Vec<(String, String)> {
    let template = r#"{range .items[*]}{.metadata.name} {.status.addresses[?(@.type=="InternalIP")].address}{"\n"}{end}"#;
    let lines = cluster.kubectl(&["get", "nodes", &format!("--output=jsonpath={template}")]).ok();
    lines
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(name, ip)| (name.into(), ip.into()))
        .collect()
}
