//! The objects of an add-on that run pods, and those pods.

use anyhow::Result;
use serde_json::Value;
use skiff_kube::object::{self, has_condition, text};
use skiff_kube::url::with_query;
use skiff_kube::{Client, selector};

use super::Identity;

pub(super) fn is_workload(identity: &Identity) -> bool {
    ["DaemonSet", "Deployment", "Job", "Pod", "ReplicaSet", "StatefulSet"].contains(&identity.kind.as_str())
}

/// The pods of the workloads among `objects`.
pub(super) fn pods_of(client: &Client, objects: &[Identity]) -> Result<Vec<Value>> {
    Ok(workloads(client, objects)?.into_iter().flat_map(|(_, pods)| pods).collect())
}

/// The workloads among `objects` that exist, each with its pods.
pub(super) fn workloads(client: &Client, objects: &[Identity]) -> Result<Vec<(Value, Vec<Value>)>> {
    let mut found = Vec::new();
    for identity in objects.iter().filter(|identity| is_workload(identity)) {
        let Some(workload) = identity.get(client)? else { continue };
        let pods = if identity.kind == "Pod" {
            vec![workload.clone()]
        } else {
            let collection = format!("/api/v1/namespaces/{}/pods", object::namespace(&workload));
            let labels = selector::to_query(&workload["spec"]["selector"]);
            let mut pods = client.list(&with_query(&collection, &[("labelSelector", &labels)]))?;
            // A user's pod may have the same labels.
            pods.retain(|pod| text(pod, "/metadata/ownerReferences/0/name").starts_with(&identity.name));
            pods
        };
        found.push((workload, pods));
    }
    Ok(found)
}

/// Deletes those of `pods` that are stuck and have an owner, so that they start afresh without their back-off.
pub(super) fn restart_stuck(client: &Client, pods: &[Value]) -> Result<()> {
    let is_stuck = |pod: &&Value| {
        !has_condition(pod, "Ready")
            && pod["spec"]["restartPolicy"] == "Always"
            && pod["metadata"]["ownerReferences"].is_array()
    };
    pods.iter().filter(is_stuck).try_for_each(|pod| Identity::pod(pod).delete(client))
}
