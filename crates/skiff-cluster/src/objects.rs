//! The fields of pods and nodes that lie under several options. What an object does not have reads as empty.

use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod, Taint};
use kube::ResourceExt;
use kube::api::ListParams;

pub const KUBE_SYSTEM: &str = "kube-system";

pub fn full_name(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

/// Selects the pods that are bound to `node`.
pub fn on_node(node: &str) -> ListParams {
    ListParams::default().fields(&format!("spec.nodeName={node}"))
}

pub fn node_name(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

/// Whether it has run to its end, or is being deleted.
pub fn is_over(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some() || ["Succeeded", "Failed"].contains(&phase(pod))
}

/// Those of its containers, and then of its init containers.
pub fn container_statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists =
        pod.status.iter().flat_map(|it| it.container_statuses.iter().chain(&it.init_container_statuses));
    lists.flatten()
}

/// A pod's name, and why it is not ready.
pub fn unready(pod: &Pod) -> String {
    let waiting =
        container_statuses(pod).find_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
    let mut conditions = pod.status.iter().filter_map(|status| status.conditions.as_ref()).flatten();
    let reason = waiting.or_else(|| conditions.find_map(|condition| condition.message.as_deref()));
    format!("{} ({})", full_name(pod), reason.unwrap_or(phase(pod)))
}

pub fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

pub fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}
