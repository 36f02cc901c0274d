//! Reads from an object's status whether it is ready.

use serde_json::Value;
use skiff_kube::object::{condition, has_condition, text};

use super::Identity;
use super::identity::DEFINITION;
use super::workloads::is_workload;

/// Kinds that are ready only some time after they are made.
pub(super) fn takes_time(identity: &Identity) -> bool {
    is_workload(identity) || ["APIService", DEFINITION].contains(&identity.kind.as_str())
}

/// Why an object is not ready.
pub(super) fn unready(kind: &str, object: &Value) -> Option<String> {
    let count = |field: &str| object["status"][field].as_u64().unwrap_or(0);
    let replicas = object["spec"]["replicas"].as_u64().unwrap_or(1);
    let on_delete = text(object, "/spec/updateStrategy/type") == "OnDelete";
    let (wanted, ready, updated, all) = match kind {
        "Deployment" | "StatefulSet" => {
            (replicas, count("availableReplicas"), count("updatedReplicas"), count("replicas"))
        }
        "ReplicaSet" => (replicas, count("availableReplicas"), replicas, count("replicas")),
        "DaemonSet" => {
            let wanted = count("desiredNumberScheduled");
            (wanted, count("numberAvailable"), count("updatedNumberScheduled"), wanted)
        }
        "Job" => return condition_unmet(object, "Complete"),
        "Pod" if object["status"]["phase"] == "Succeeded" => return None,
        "Pod" if object["spec"]["restartPolicy"] != "Always" => return Some("not finished".to_owned()),
        "Pod" => return condition_unmet(object, "Ready"),
        "APIService" => return condition_unmet(object, "Available"),
        DEFINITION => return condition_unmet(object, "Established"),
        _ => return None,
    };
    let updated = if on_delete { all } else { updated };
    if count("observedGeneration") < object["metadata"]["generation"].as_u64().unwrap_or(0) {
        Some("its controller has not seen it".to_owned())
    } else if kind == "DaemonSet" && wanted == 0 {
        Some("no node fits it".to_owned())
    } else if ready < wanted {
        Some(format!("{ready} of {wanted} pods ready"))
    } else {
        (updated < wanted || all > updated).then(|| "old pods are still being replaced".to_owned())
    }
}

pub(super) fn condition_unmet(object: &Value, kind: &str) -> Option<String> {
    if has_condition(object, kind) {
        return None;
    }
    Some(match condition(object, kind).map_or("", |condition| text(condition, "/message")) {
        "" => format!("not {kind}"),
        message => format!("not {kind} ({message})"),
    })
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
            unready(
                "Deployment",
                &json!({"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status}),
            )
        };
        assert_eq!(why(1, 2, 2, 2).unwrap(), "its controller has not seen it");
        assert_eq!(why(2, 1, 2, 2).unwrap(), "1 of 2 pods ready");
        assert_eq!(why(2, 2, 2, 3).unwrap(), "old pods are still being replaced");
        assert_eq!(why(2, 2, 2, 2), None);
    }
}
