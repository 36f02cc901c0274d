//! Patches are written against kind's documents and kind's nodes. This makes them hold together with skiff's.

use serde_json::{Value, json};

use super::{Documents, Target, args, base, patch};
use crate::layout;

const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";

/// Returns a warning for each thing that a patch asked for and does not get.
pub(super) fn apply(target: Target<'_>, documents: &mut Documents) -> Vec<String> {
    // `--ephemeral` makes an `etcd.local`, which a patch for an external etcd does not expect to have to undo.
    if !documents.cluster["etcd"]["external"].is_null() {
        patch::merge(&mut documents.cluster, &json!({ "etcd": { "local": null } }), target.version);
    }
    let images = base::images(&target.facts.images, &documents.cluster);
    patch::fill(&mut documents.cluster, images);

    // The preflight checks are for whole machines, and they pull images. skiff has probed the host by then.
    for setup in [&mut documents.init, &mut documents.join] {
        patch::append(&mut setup["skipPhases"], &[json!("preflight")]);
    }
    let file = json!({ "kubeConfigPath": layout::DISCOVERY_KUBECONFIG });
    let discovery = json!({ "file": file, "bootstrapToken": null, "tlsBootstrapToken": null });
    patch::merge(&mut documents.join, &json!({ "discovery": discovery }), target.version);

    let mut warnings = Vec::new();
    let asks_for_systemd = documents.kubelet["cgroupDriver"] == "systemd";
    documents.kubelet["cgroupDriver"] = json!("cgroupfs");
    let setup = target.setup_mut(documents);
    let registration = &setup["nodeRegistration"];
    if registration["name"].as_str().is_some_and(|name| name != target.node.name) {
        warnings.push(format!("`nodeRegistration.name` is ignored: the Node is called {}", target.node.name));
    }
    let mut repairs = json!({ "name": target.node.name });
    let driver_flag = args::get(&registration["kubeletExtraArgs"], "cgroup-driver");
    if asks_for_systemd || driver_flag.as_deref() == Some("systemd") {
        warnings.push("the kubelet's cgroup driver stays cgroupfs: nodes run no systemd".to_owned());
        repairs["kubeletExtraArgs"] = json!({ "cgroup-driver": null });
    }
    // As in kind, a lone node is not tainted as a control plane.
    if target.plan.kubernetes_nodes().count() == 1 {
        let taints = registration["taints"].as_array().into_iter().flatten();
        repairs["taints"] =
            taints.filter(|taint| taint["key"] != CONTROL_PLANE_TAINT).cloned().collect::<Value>();
    }
    patch::merge(setup, &json!({ "nodeRegistration": repairs }), target.version);
    warnings
}
