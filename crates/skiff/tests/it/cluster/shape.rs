//! The cluster has kubeadm's shape and its protections.

use std::collections::BTreeSet;

use serde_json::Value;
use skiff_testkit::{BUSYBOX, Cluster};

use super::{items, node_addresses};

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Nothing here retries, since `create` has promised all of it.
pub fn is_usable_on_return(cluster: &Cluster, node_count: usize) {
    let nodes = cluster.get(&["nodes"]);
    assert_eq!(items(&nodes).iter().filter(|node| is_ready(node)).count(), node_count, "{nodes:#}");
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

/// The pods that skiff made ahead of their controllers are neither orphans nor replaced.
pub fn first_pods_are_adopted(cluster: &Cluster) {
    let system = |args: &[&str]| cluster.get(&[&["--namespace=kube-system"], args].concat());
    for workload in ["daemonset/kube-proxy", "deployment/coredns"] {
        cluster.kubectl(&["--namespace=kube-system", "rollout", "status", "--timeout=2m", workload]).ok();
    }
    let owned = system(&["pods,replicasets", "--selector=k8s-app in (kube-proxy, kube-dns)"]);
    assert_eq!(items(&owned).len(), cluster.nodes().len() + 2, "{owned:#}");
    for object in items(&owned) {
        assert_eq!(object["metadata"]["ownerReferences"][0]["controller"], true, "{object:#}");
    }
    let made = system(&["events", "--field-selector=reason=SuccessfulCreate"]);
    assert!(items(&made).is_empty(), "{made:#}");

    let nodes = cluster.get(&["nodes"]);
    let ranges: BTreeSet<_> =
        items(&nodes).iter().filter_map(|node| node["spec"]["podCIDR"].as_str()).collect();
    assert_eq!(ranges.len(), items(&nodes).len(), "{ranges:?}");
}

pub fn access_control(cluster: &Cluster) {
    cluster
        .kubectl(&["get", "secrets", "--as=system:serviceaccount:default:default"])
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
