//! Decides which node serves a claim, and with what volume.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use skiff_kube::object::{annotation, array, has_condition, label, name, namespace, text, uid};

use super::layout::Layout;
use super::{OWNER, PROVISIONED_BY, ROOT};

pub fn volume_name(claim: &Value) -> String {
    format!("pvc-{}", uid(claim))
}

/// The node that is to hold the claim's volume, if that is known yet. Every node comes to the same answer.
pub fn holder<'a>(claim: &'a Value, class: &Value, nodes: &'a [Arc<Value>]) -> Option<&'a str> {
    if class["volumeBindingMode"] == "WaitForFirstConsumer" {
        return annotation(claim, "volume.kubernetes.io/selected-node");
    }
    let allowed = nodes.iter().filter(|node| in_topology(class, node));
    allowed.min_by_key(|node| (!takes_pods(node), name(node))).map(|node| name(node))
}

fn in_topology(class: &Value, node: &Value) -> bool {
    let holds = |expression: &Value| {
        let actual = label(node, text(expression, "/key"));
        array(expression, "/values").iter().any(|value| value.as_str() == actual)
    };
    let terms = array(class, "/allowedTopologies");
    terms.is_empty() || terms.iter().any(|term| array(term, "/matchLabelExpressions").iter().all(holds))
}

fn takes_pods(node: &Value) -> bool {
    has_condition(node, "Ready")
        && array(node, "/spec/taints").iter().all(|taint| taint["effect"] == "PreferNoSchedule")
}

/// Fails, in words for the claim's owner, if a directory cannot give what the claim asks for.
pub fn check(claim: &Value) -> Result<()> {
    let spec = &claim["spec"];
    ensure!(spec["volumeMode"] != "Block", "this class provides directories; use volumeMode Filesystem");
    ensure!(spec["selector"].is_null(), "this class makes new volumes, which no selector matches; remove it");
    ensure!(spec["dataSourceRef"].is_null(), "this class cannot fill a volume from a data source; remove it");
    Ok(())
}

/// The PersistentVolume for `claim` on `node`.
pub fn volume(claim: &Value, class: &Value, node: &Value, layout: &Layout) -> Value {
    let Layout { root, path, affinity_key, .. } = layout;
    let place = label(node, affinity_key).unwrap_or(name(node));
    // The kubelet makes no directory for either kind, so a volume whose data is gone does not mount.
    let (kind, source) = if layout.is_local {
        ("local", json!({"path": path}))
    } else {
        ("hostPath", json!({"path": path, "type": "Directory"}))
    };
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {
            "name": volume_name(claim),
            "annotations": {PROVISIONED_BY: class["provisioner"], OWNER: name(node), ROOT: root},
        },
        "spec": {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": {"storage": claim["spec"]["resources"]["requests"]["storage"]},
            "claimRef": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": namespace(claim),
                "name": name(claim),
                "uid": uid(claim),
            },
            kind: source,
            "nodeAffinity": {"required": {"nodeSelectorTerms": [
                {"matchExpressions": [{"key": affinity_key, "operator": "In", "values": [place]}]},
            ]}},
            "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
            "storageClassName": name(class),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn immediate_binding_prefers_an_allowed_node_that_takes_pods() {
        let node = |name: &str, taints: Value| {
            Arc::new(json!({
                "metadata": {"name": name, "labels": {"zone": name}},
                "spec": {"taints": taints},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            }))
        };
        let nodes =
            [node("a", json!([{"effect": "NoSchedule"}])), node("b", json!([])), node("c", json!([]))];
        let only = |zone| json!({"allowedTopologies": [{"matchLabelExpressions": [{"key": "zone", "values": [zone]}]}]});
        let claim = json!({});
        assert_eq!(holder(&claim, &json!({}), &nodes), Some("b"));
        assert_eq!(holder(&claim, &only("c"), &nodes), Some("c"));
        assert_eq!(holder(&claim, &only("d"), &nodes), None);
        assert_eq!(holder(&claim, &json!({"volumeBindingMode": "WaitForFirstConsumer"}), &nodes), None);
    }
}
