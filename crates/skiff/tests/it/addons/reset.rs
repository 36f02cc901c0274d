//! What `reset` leaves.

use serde_json::{Value, json};
use skiff_testkit::*;

use super::{deployment, exists, namespace};
use crate::network::list;

/// A network that comes as Calico's does: a DaemonSet in a namespace of its own, with rights to its own kinds.
fn pod_network() -> Value {
    let mut installer = deployment("mesh", "installer", "sleep 1d");
    installer["kind"] = "DaemonSet".into();
    let pod = &mut installer["spec"]["template"]["spec"];
    pod["volumes"] = json!([{"name": "config", "hostPath": {"path": "/etc/cni/net.d"}}]);
    let rbac = "rbac.authorization.k8s.io";
    list([
        namespace("mesh"),
        installer,
        definition("mesh.test"),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": "mesh"},
            "rules": [{"apiGroups": ["mesh.test"], "resources": ["pools"], "verbs": ["list"]}],
        }),
        json!({
            "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": "mesh"},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "mesh"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "mesh", "name": "default"}],
        }),
    ])
}

fn definition(group: &str) -> Value {
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("pools.{group}")},
        "spec": {"group": group, "scope": "Cluster", "names": {"kind": "Pool", "plural": "pools"}, "versions": [version]},
    })
}

/// The name and the directory of a new volume with this reclaim policy.
fn volume(cluster: &Cluster, policy: &str) -> (String, String) {
    let name = policy.to_lowercase();
    cluster.apply(list([
        json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
            "provisioner": "microk8s.io/hostpath", "reclaimPolicy": policy,
        }),
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
            "spec": {"storageClassName": name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}},
        }),
    ]));
    cluster.wait(&format!("pvc/{name}"), "jsonpath={.status.phase}=Bound");
    let volume = cluster.get(&["pvc", &name])["spec"]["volumeName"].as_str().unwrap().to_owned();
    let path = cluster.get(&["pv", &volume])["spec"]["hostPath"]["path"].as_str().unwrap().to_owned();
    (volume, path)
}

pub fn spares_what_it_must(cluster: &Cluster) {
    let own = || {
        let kinds =
            "clusterroles,clusterrolebindings,roles,rolebindings,configmaps,serviceaccounts,daemonsets";
        let all = cluster.kubectl(&["get", kinds, "--all-namespaces", "--output=name"]).ok();
        all.lines()
            .filter(|line| line.contains("kube") || line.contains("system:"))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    cluster.apply(pod_network());
    cluster.apply(definition("app.test"));
    let ((retained, kept_path), (deleted, deleted_path)) =
        (volume(cluster, "Retain"), volume(cluster, "Delete"));
    let in_node = |script: &str| cluster.node_exec(&cluster.node("control-plane"), script).ok();
    in_node(&format!("echo precious >{kept_path}/file"));
    let before = own();

    cluster.host.skiff(&["reset"]).fails().says("\"skiff\"");
    let plan = cluster.skiff(&["reset", "--dry-run"]).ok();
    assert!(plan.contains(&format!("delete PersistentVolume {deleted}\n")), "{plan}");
    assert!(plan.contains(&format!("keep PersistentVolume {retained}")), "{plan}");
    assert!(exists(cluster, &["pvc/delete"]) && exists(cluster, &["crd/pools.app.test"]));

    cluster.skiff(&["reset"]).run().says(&format!("Kept PersistentVolume {retained}"));
    assert_eq!(in_node(&format!("test ! -e {deleted_path}; cat {kept_path}/file")), "precious\n");
    assert_eq!(cluster.get(&["pv", &retained])["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert!(!exists(cluster, &["crd/pools.app.test", "pvc/retain"]));
    for part in ["daemonset/installer", "crd/pools.mesh.test", "clusterrole/mesh", "clusterrolebinding/mesh"]
    {
        assert!(exists(cluster, &["-n", "mesh", part]), "{part}");
    }
    assert_eq!(own(), before);
}
