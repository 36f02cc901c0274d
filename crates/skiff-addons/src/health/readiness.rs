//! Reads from an object's status whether it is ready.

use anyhow::Result;
use kube::api::DynamicObject;
use skiff_kube::Conditions;
use skiff_kube::blocking::Client;

use crate::objects::workload::{Workload, phase, restarts_always};
use crate::objects::{DEFINITION, ObjectRef, is_terminating};
use crate::wait::Pending;

/// Those of `objects` that are ready only some time after they are made.
pub(crate) fn slow_to_start(objects: &[ObjectRef]) -> Vec<ObjectRef> {
    objects
        .iter()
        .filter(|id| Workload::is_kind_of(id) || readiness_condition(id).is_some())
        .cloned()
        .collect()
}

fn readiness_condition(id: &ObjectRef) -> Option<&'static str> {
    match id.kind.as_str() {
        "APIService" => Some("Available"),
        DEFINITION => Some("Established"),
        _ => None,
    }
}

pub(super) fn object_pending(client: &Client, id: &ObjectRef) -> Result<Pending> {
    let state = if Workload::is_kind_of(id) {
        Workload::get(client, id)?.map(|it| (it.metadata().deletion_timestamp.is_some(), why_unready(&it)))
    } else {
        let unmet = |found| condition_unmet(&found, readiness_condition(id)?);
        id.get(client)?.map(|found| (is_terminating(&found), unmet(found)))
    };
    Ok(match state {
        // A finished Job may have been cleared away by its time to live.
        None if id.kind == "Job" => None,
        None => Some(format!("{id}, which does not exist")),
        Some((true, _)) => Some(format!("{id}, which is being deleted")),
        Some((false, why)) => why.map(|why| format!("{id}: {why}")),
    })
}

/// How far a controller has come with a workload's pods.
struct Rollout {
    observed_generation: Option<i64>,
    wanted: i32,
    available: i32,
    updated: i32,
    all: i32,
}

fn why_unready(workload: &Workload) -> Option<String> {
    let rollout = match workload {
        Workload::Job(job) => return typed_condition_unmet(&**job, "Complete"),
        Workload::Pod(pod) if phase(pod) == Some("Succeeded") => return None,
        Workload::Pod(pod) if !restarts_always(pod) => return Some("not finished".to_owned()),
        Workload::Pod(pod) => return typed_condition_unmet(&**pod, "Ready"),
        Workload::Deployment(deployment) => {
            let status = deployment.status.clone().unwrap_or_default();
            Rollout {
                observed_generation: status.observed_generation,
                wanted: deployment.spec.replicas.unwrap_or(1),
                available: status.available_replicas.unwrap_or(0),
                updated: status.updated_replicas.unwrap_or(0),
                all: status.replicas.unwrap_or(0),
            }
        }
        Workload::ReplicaSet(set) => {
            let status = set.status.clone().unwrap_or_default();
            let wanted = set.spec.replicas.unwrap_or(1);
            let available = status.available_replicas.unwrap_or(0);
            Rollout {
                observed_generation: status.observed_generation,
                wanted,
                available,
                updated: wanted,
                all: status.replicas,
            }
        }
        Workload::StatefulSet(set) => {
            let (spec, status) = (&set.spec, set.status.clone().unwrap_or_default());
            let on_delete =
                spec.update_strategy.as_ref().is_some_and(|it| it.type_.as_deref() == Some("OnDelete"));
            Rollout {
                observed_generation: status.observed_generation,
                wanted: spec.replicas.unwrap_or(1),
                available: status.available_replicas.unwrap_or(0),
                updated: if on_delete { status.replicas } else { status.updated_replicas.unwrap_or(0) },
                all: status.replicas,
            }
        }
        Workload::DaemonSet(set) => {
            let (spec, status) = (&set.spec, set.status.clone().unwrap_or_default());
            let on_delete =
                spec.update_strategy.as_ref().is_some_and(|it| it.type_.as_deref() == Some("OnDelete"));
            let wanted = status.desired_number_scheduled;
            Rollout {
                observed_generation: status.observed_generation,
                wanted,
                available: status.number_available.unwrap_or(0),
                updated: if on_delete { wanted } else { status.updated_number_scheduled.unwrap_or(0) },
                all: wanted,
            }
        }
    };
    let Rollout { observed_generation, wanted, available, updated, all } = rollout;
    if observed_generation < workload.metadata().generation {
        Some("its controller has not seen it".to_owned())
    } else if wanted == 0 && matches!(workload, Workload::DaemonSet(_)) {
        Some("no node fits it".to_owned())
    } else if available < wanted {
        Some(format!("{available} of {wanted} pods ready"))
    } else {
        (updated < wanted || all > updated).then(|| "old pods are still being replaced".to_owned())
    }
}

fn typed_condition_unmet(object: &impl Conditions, kind: &str) -> Option<String> {
    (!object.is(kind)).then(|| not(kind, object.condition(kind).map_or("", |condition| condition.message)))
}

/// For an object of any kind that follows the convention of `status.conditions`.
pub(super) fn condition_unmet(object: &DynamicObject, kind: &str) -> Option<String> {
    let conditions = object.data["status"]["conditions"].as_array();
    match conditions.and_then(|all| all.iter().find(|condition| condition["type"] == kind)) {
        Some(condition) if condition["status"] == "True" => None,
        condition => Some(not(kind, condition.and_then(|it| it["message"].as_str()).unwrap_or(""))),
    }
}

fn not(condition: &str, message: &str) -> String {
    if message.is_empty() { format!("not {condition}") } else { format!("not {condition} ({message})") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deployment_is_ready_once_only_new_pods_are_left() {
        let why = |seen, available, updated, all| {
            let status = json!({
                "observedGeneration": seen, "availableReplicas": available, "updatedReplicas": updated, "replicas": all,
            });
            let deployment =
                json!({"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status});
            why_unready(&Workload::Deployment(serde_json::from_str(&deployment.to_string()).unwrap()))
        };
        assert_eq!(why(1, 2, 2, 2).unwrap(), "its controller has not seen it");
        assert_eq!(why(2, 1, 2, 2).unwrap(), "1 of 2 pods ready");
        assert_eq!(why(2, 2, 2, 3).unwrap(), "old pods are still being replaced");
        assert_eq!(why(2, 2, 2, 2), None);
    }
}
