//! Decides which node serves a claim, and with what volume.

use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{
    HostPathVolumeSource, LocalVolumeSource, Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
    PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec, TopologySelectorLabelRequirement,
    VolumeNodeAffinity,
};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use skiff_kube::Conditions;

use super::layout::Layout;
use super::{OWNER, PROVISIONED_BY, ROOT};
use crate::object::{Object, items};

pub fn volume_name(claim: &PersistentVolumeClaim) -> String {
    format!("pvc-{}", claim.uid().unwrap_or_default())
}

/// The node that is to hold the claim's volume, if that is known yet. Every node comes to the same answer.
pub fn holder<'a>(
    claim: &'a PersistentVolumeClaim,
    class: &StorageClass,
    nodes: &'a [Arc<Node>],
) -> Option<&'a str> {
    if class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer") {
        return claim.annotation("volume.kubernetes.io/selected-node");
    }
    let allowed = nodes.iter().filter(|node| in_topology(class, node));
    allowed.min_by_key(|node| (!takes_pods(node), node.name())).map(|node| node.name())
}

fn in_topology(class: &StorageClass, node: &Node) -> bool {
    let holds = |wanted: &TopologySelectorLabelRequirement| {
        wanted.values.iter().any(|value| Some(value.as_str()) == node.label(&wanted.key))
    };
    let terms = class.allowed_topologies.as_deref().unwrap_or_default();
    terms.is_empty() || terms.iter().any(|term| term.match_label_expressions.iter().flatten().all(holds))
}

fn takes_pods(node: &Node) -> bool {
    let taints = items(&node.spec, |spec| &spec.taints);
    node.is("Ready") && taints.iter().all(|taint| taint.effect == "PreferNoSchedule")
}

/// Fails, in words for the claim's owner, if a directory cannot give what the claim asks for.
pub fn check(claim: &PersistentVolumeClaim) -> Result<()> {
    let Some(spec) = &claim.spec else { return Ok(()) };
    ensure!(
        spec.volume_mode.as_deref() != Some("Block"),
        "this class provides directories; use volumeMode Filesystem"
    );
    ensure!(spec.selector.is_none(), "this class makes new volumes, which no selector matches; remove it");
    ensure!(spec.data_source_ref.is_none(), "this class cannot fill a volume from a data source; remove it");
    Ok(())
}

/// The PersistentVolume for `claim` on `node`.
pub fn volume(
    claim: &PersistentVolumeClaim,
    class: &StorageClass,
    node: &Node,
    layout: &Layout,
) -> PersistentVolume {
    let (path, root) = (layout.path.display().to_string(), layout.root.display().to_string());
    let annotations = [(PROVISIONED_BY, class.provisioner.as_str()), (OWNER, node.name()), (ROOT, &root)];
    let on_node = NodeSelectorRequirement {
        key: layout.affinity_key.clone(),
        operator: "In".to_owned(),
        values: Some(vec![node.label(&layout.affinity_key).unwrap_or(node.name()).to_owned()]),
    };
    let node_selector_terms =
        vec![NodeSelectorTerm { match_expressions: Some(vec![on_node]), match_fields: None }];
    let wanted = claim.spec.clone().unwrap_or_default();
    let size = wanted.resources.and_then(|resources| resources.requests?.remove_entry("storage"));
    let mut spec = PersistentVolumeSpec {
        access_modes: wanted.access_modes,
        capacity: size.map(|size| [size].into()),
        claim_ref: Some(claim.object_ref(&())),
        node_affinity: Some(VolumeNodeAffinity { required: Some(NodeSelector { node_selector_terms }) }),
        persistent_volume_reclaim_policy: class.reclaim_policy.clone(),
        storage_class_name: class.metadata.name.clone(),
        ..PersistentVolumeSpec::default()
    };
    // The kubelet makes no directory for either kind, so a volume whose data is gone does not mount.
    if layout.is_local {
        spec.local = Some(LocalVolumeSource { path, fs_type: None });
    } else {
        spec.host_path = Some(HostPathVolumeSource { path, type_: Some("Directory".to_owned()) });
    }
    let metadata = ObjectMeta {
        name: Some(volume_name(claim)),
        annotations: Some(annotations.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
        ..ObjectMeta::default()
    };
    PersistentVolume { metadata, spec: Some(spec), status: None }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::informer::received;

    #[test]
    fn immediate_binding_prefers_an_allowed_node_that_takes_pods() {
        let node = |name: &str, taints: Value| {
            received(json!({
                "metadata": {"name": name, "labels": {"zone": name}},
                "spec": {"taints": taints},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            }))
        };
        let nodes =
            [node("a", json!([{"effect": "NoSchedule"}])), node("b", json!([])), node("c", json!([]))];
        let only = |zone| json!({"allowedTopologies": [{"matchLabelExpressions": [{"key": "zone", "values": [zone]}]}]});
        let claim = PersistentVolumeClaim::default();
        let holder = |class| holder(&claim, &received(class), &nodes);
        assert_eq!(holder(json!({})), Some("b"));
        assert_eq!(holder(only("c")), Some("c"));
        assert_eq!(holder(only("d")), None);
        assert_eq!(holder(json!({"volumeBindingMode": "WaitForFirstConsumer"})), None);
    }
}
