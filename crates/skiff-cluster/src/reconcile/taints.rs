//! The taints that keep pods off a node.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, PodSpec, Taint, Toleration};
use kube::ResourceExt;
use serde_json::json;
use skiff_kube::blocking::Api;

use crate::objects::{is_cordoned, taints};

/// Whether it is one that a node has while it is still starting.
pub fn is_of_start(taint: &Taint) -> bool {
    ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].contains(&taint.key.as_str())
}

/// Takes the `unwanted` taints off `node`. Fails if the node has changed since it was read.
pub fn lift(nodes: &Api<Node>, node: &Node, unwanted: fn(&Taint) -> bool) -> Result<()> {
    let others: Vec<_> = taints(node).iter().filter(|taint| !unwanted(taint)).collect();
    if others.len() < taints(node).len() {
        let unchanged = json!({"resourceVersion": node.resource_version()});
        nodes.merge_patch(&node.name_any(), json!({"metadata": unchanged, "spec": {"taints": others}}))?;
    }
    Ok(())
}

/// A taint that keeps `pod` off `node` also after the node has started.
pub fn repelling_taint<'a>(node: &'a Node, pod: &PodSpec) -> Option<&'a Taint> {
    let tolerates = |toleration: &Toleration, taint: &Taint| {
        let matches =
            |own: &Option<String>, theirs| own.as_deref().is_none_or(|it| it.is_empty() || it == theirs);
        let [value, wanted] = [&toleration.value, &taint.value].map(|it| it.as_deref().unwrap_or_default());
        matches(&toleration.key, &taint.key)
            && matches(&toleration.effect, &taint.effect)
            && (toleration.operator.as_deref() == Some("Exists") || value == wanted)
    };
    // That taint outlasts an uncordon by a moment.
    let is_stale_cordon =
        |taint: &Taint| taint.key == "node.kubernetes.io/unschedulable" && !is_cordoned(node);
    taints(node).iter().find(|taint| {
        taint.effect != "PreferNoSchedule"
            && !is_of_start(taint)
            && !is_stale_cordon(taint)
            && !pod.tolerations.iter().flatten().any(|toleration| tolerates(toleration, taint))
    })
}
