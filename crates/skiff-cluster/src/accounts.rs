//! The ServiceAccounts of the controller manager's controllers, and the one that users' pods get by default.
//!
//! It makes each one before it starts the next controller, and nothing is scheduled until all have started. A new API
//! server idles for a second before that, in which they can be stored several at a time.

use anyhow::Result;
use serde_json::json;
use skiff_kube::Client;
use skiff_spec::parallel::in_parallel;

/// Those that every supported version has. The controller manager makes the others itself.
const CONTROLLERS: &str = "attachdetach-controller bootstrap-signer certificate-controller \
    clusterrole-aggregation-controller cronjob-controller daemon-set-controller deployment-controller \
    disruption-controller endpoint-controller endpointslice-controller endpointslicemirroring-controller \
    ephemeral-volume-controller expand-controller generic-garbage-collector horizontal-pod-autoscaler job-controller \
    namespace-controller node-controller persistent-volume-binder pod-garbage-collector pv-protection-controller \
    pvc-protection-controller replicaset-controller replication-controller resourcequota-controller \
    root-ca-cert-publisher service-account-controller statefulset-controller token-cleaner \
    ttl-after-finished-controller ttl-controller";
const PER_CONNECTION: usize = 11;

/// A failure only leaves the work to the controller manager.
pub fn make_early(client: &Client) -> Result<()> {
    let names: Vec<_> = CONTROLLERS.split_whitespace().collect();
    let create = |namespace: &str, name: &str| {
        let account = json!({"metadata": {"name": name}});
        client.create(&format!("/api/v1/namespaces/{namespace}/serviceaccounts"), &account).map(drop)
    };
    in_parallel(names.chunks(PER_CONNECTION), |names| {
        names.iter().try_for_each(|name| create("kube-system", name))
    })?;
    create("default", "default")
}
