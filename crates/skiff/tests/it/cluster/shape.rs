//! The cluster has kubeadm's shape and its protections.

use std::collections::BTreeSet;

use serde_json::Value;
use skiff_testkit::{BUSYBOX, Cluster, eventually, seconds};

use super::{items, node_addresses};

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Nothing here retries, since `create` has promised all of it.
pub fn is_usable_on_return(cluster: &Cluster, node_count: usize) {
    let nodes = cluster.get(&["nodes"]);
    assert_eq!(items(&nodes).iter().filter(|node| is_ready(node)).count(), node_count, "{nodes:#}");
    for node in items(&nodes) {
        assert!(!node["spec"]["taints"].to_string().contains("not-ready"), "{node:#}");
    }
    let rights =
        cluster.kubectl(&["get", "clusterroles,clusterrolebindings,roles,rolebindings", "-A", "-oname"]).ok();
    let own: BTreeSet<_> = rights.lines().filter_map(|line| Some(line.split_once("/skiff:")?.1)).collect();
    assert_eq!(own, ["agent"].into(), "no right that shortens the start may outlast it");
    let run = cluster.kubectl(&["run", "first", "--restart=Never", "--image", BUSYBOX]);
    run.args(["--", "sh", "-c", "nc -w 30 kubernetes.default 443 -e true"]).ok();
    cluster.wait("pod/first", "jsonpath={.status.containerStatuses[0].state.terminated}");
    let status = &cluster.get(&["pod/first"])["status"]["containerStatuses"][0];
    assert_eq!(status["state"]["terminated"]["exitCode"], 0, "{}", cluster.kubectl(&["logs", "first"]).run());
}

pub fn kubeadm_objects(cluster: &Cluster) {
    let system = |args: &[&str]| cluster.get(&[&["--namespace=kube-system"], args].concat());
    let pods = system(&["pods", "--selector=tier=control-plane"]);
    let mut components: Vec<_> =
        items(&pods).iter().map(|pod| &pod["metadata"]["labels"]["component"]).collect();
    components.sort_by_key(|name| name.as_str());
    assert_eq!(components, ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"]);
    for pod in items(&pods) {
        assert_eq!(pod["metadata"]["annotations"]["kubernetes.io/config.source"], "file", "{pod:#}");
    }
    system(&[
        "daemonset/kube-proxy",
        "deployment/coredns",
        "service/kube-dns",
        "configmap/coredns",
        "configmap/kubeadm-config",
    ]);

    let aggregation = system(&["configmap/extension-apiserver-authentication"]);
    assert!(aggregation["data"]["requestheader-client-ca-file"].is_string(), "{aggregation:#}");
    let class = cluster.get(&["storageclass/standard"]);
    assert_eq!(class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"], "true");
    let version = cluster.kubectl(&["version", "--output=json"]).json();
    assert_eq!(version["serverVersion"]["gitVersion"], version["clientVersion"]["gitVersion"]);
}

/// Controllers make their own objects, and kubelets report their own status.
pub fn skiff_impersonates_nobody(cluster: &Cluster) {
    let kinds = "nodes,pods,replicasets,serviceaccounts,leases";
    let objects = cluster.get(&[kinds, "--namespace=kube-system", "--show-managed-fields"]);
    for object in items(&objects) {
        let writers = object["metadata"]["managedFields"].as_array().into_iter().flatten();
        let ours: Vec<_> = writers.filter(|entry| entry["manager"] == "skiff").collect();
        assert!(ours.is_empty(), "{}: {ours:#?}", object["metadata"]["name"]);
    }
    let made =
        cluster.get(&["events", "--namespace=kube-system", "--field-selector=reason=SuccessfulCreate"]);
    let makers: BTreeSet<_> =
        items(&made).iter().filter_map(|event| event["source"]["component"].as_str()).collect();
    assert!(
        makers.contains("daemonset-controller") && makers.contains("replicaset-controller"),
        "{makers:?}"
    );
    let nodes = cluster.get(&["nodes"]);
    let ranges: BTreeSet<_> =
        items(&nodes).iter().filter_map(|node| node["spec"]["podCIDR"].as_str()).collect();
    assert_eq!(ranges.len(), items(&nodes).len(), "{ranges:?}");
}

pub fn kubeadm_commands(cluster: &Cluster) {
    let kubeadm = |args: &str| cluster.node_exec(&cluster.node("control-plane"), &format!("kubeadm {args}"));
    assert!(kubeadm("token create --print-join-command").ok().contains("--discovery-token-ca-cert-hash"));
    let expiry = kubeadm("certs check-expiration").ok();
    assert!(expiry.contains("apiserver-kubelet-client") && !expiry.contains("MISSING"), "{expiry}");
    // Its health check gives a Job 15 seconds, which the other checks' load may use up.
    let version = kubeadm("version --output=short").ok();
    let plan = eventually(seconds(120), "an upgrade plan", || {
        kubeadm(&format!("upgrade plan {}", version.trim())).attempt()
    });
    assert!(plan.contains(&format!("Cluster version: {}", version.trim().trim_start_matches('v'))), "{plan}");
}

pub fn dns_neither_rewrites_nor_caches_cluster_names(cluster: &Cluster) {
    let lookup = |name: &str| cluster.exec(super::CLIENT, &format!("nslookup -type=a {name}"));
    lookup("kubernetes.default.").fails();
    let name = "brief.default.svc.cluster.local";
    cluster.kubectl(&["create", "service", "clusterip", "brief", "--tcp=80"]).ok();
    let corefile = &cluster.get(&["configmap/coredns", "--namespace=kube-system"])["data"]["Corefile"];
    let corefile = corefile.as_str().unwrap();
    assert!(!corefile.contains("cache") || corefile.contains("disable success"), "{corefile}");
    eventually(seconds(30), "the name to resolve", || lookup(name).attempt());
}

pub fn access_control(cluster: &Cluster) {
    cluster
        .kubectl(&["get", "secrets", "--as=system:serviceaccount:default:default"])
        .fails()
        .says("Forbidden");

    let as_node = ["--as=system:node:nobody", "--as-group=system:nodes", "--namespace=kube-system"];
    cluster
        .kubectl(&["get", "configmaps", "--field-selector=metadata.name=coredns"])
        .args(as_node)
        .fails()
        .says("Forbidden");

    // Only the NodeRestriction admission plugin keeps a kubelet from giving its own node such a label.
    let node = cluster.node("control-plane");
    let as_kubelet = [format!("--as=system:node:{node}"), "--as-group=system:nodes".into()];
    let label = |label| cluster.kubectl(&["label", "node", &node, label]).args(&as_kubelet);
    label("example.test/allowed=yes").ok();
    label("node-restriction.kubernetes.io/trusted=yes").fails().says("is not allowed to modify labels");
}

pub fn kubelet_certificates(cluster: &Cluster) {
    for (node, address) in node_addresses(cluster) {
        let script = format!("curl -sS --cacert /etc/kubernetes/pki/ca.crt https://{address}:10250/pods");
        assert_eq!(
            cluster.node_exec(&cluster.node("control-plane"), &script).ok().trim(),
            "Unauthorized",
            "{node}"
        );
    }
}
