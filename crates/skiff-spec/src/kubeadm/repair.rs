//! Patches are written against kind's documents and kind's nodes. This makes them hold together with skiff's.

use serde_json::{Value, json};

use super::{Documents, Target, args, base, patch};

/// Returns a warning for each thing that a patch asked for and does not get.
pub(super) fn apply(target: Target<'_>, documents: &mut Documents) -> Vec<String> {
    etcd(target, &mut documents.cluster);
    let images = base::images(&target.facts.images, &documents.cluster);
    patch::fill(&mut documents.cluster, images);

    let mut warnings = Vec::new();
    let setup = if target.is_first() { &mut documents.init } else { &mut documents.join };
    let registration = &setup["nodeRegistration"];
    if registration["name"].as_str().is_some_and(|name| name != target.node.name) {
        warnings.push(format!("`nodeRegistration.name` is ignored: the Node is called {}", target.node.name));
    }
    let driver_flag = args::get(&registration["kubeletExtraArgs"], "cgroup-driver");
    if driver_flag.as_deref() == Some("systemd") || documents.kubelet["cgroupDriver"] == "systemd" {
        warnings.push("the kubelet's cgroup driver stays cgroupfs: nodes run no systemd".to_owned());
        let no_flag = json!({ "nodeRegistration": { "kubeletExtraArgs": { "cgroup-driver": null } } });
        patch::merge(setup, &no_flag, target.version);
        documents.kubelet["cgroupDriver"] = json!("cgroupfs");
    }
    warnings
}

/// kind generates no `etcd.local`, so patches do not expect to have to undo any of it.
fn etcd(target: Target<'_>, cluster: &mut Value) {
    /// etcd refuses an election time-out of fewer heartbeats.
    const MIN_HEARTBEATS: u64 = 5;
    let flags = &cluster["etcd"]["local"]["extraArgs"];
    let millis = |name| args::get(flags, name)?.parse::<u64>().ok();
    let timing = millis("heartbeat-interval").zip(millis("election-timeout"));
    // A patch that slows the heartbeat alone would break etcd beside skiff's short election time-out.
    let undo = if !cluster["etcd"]["external"].is_null() {
        json!({ "local": null })
    } else if timing.is_some_and(|(heartbeat, election)| election / MIN_HEARTBEATS < heartbeat) {
        json!({ "local": { "extraArgs": { "election-timeout": null } } })
    } else {
        return;
    };
    patch::merge(cluster, &json!({ "etcd": undo }), target.version);
}
