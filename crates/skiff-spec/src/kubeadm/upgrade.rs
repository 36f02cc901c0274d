//! What `kubeadm upgrade` is given.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Target;
use crate::node::{Facts, NodeSpec};
use crate::{layout, yaml};

/// The fields of a ClusterConfiguration that say which images the control plane runs.
const IMAGE_FIELDS: [&str; 5] = [
    "/imageRepository",
    "/dns/imageRepository",
    "/dns/imageTag",
    "/etcd/local/imageRepository",
    "/etcd/local/imageTag",
];

/// The `--config` of both `kubeadm upgrade apply` and `kubeadm upgrade node`. Each static pod has `limit` to start.
pub fn config(version: &str, limit: Duration) -> Result<String> {
    // As at `kubeadm init`, the checks are for whole machines. skiff has checked the version skew by now.
    let (ignored, patches) = (["all"], json!({"directory": layout::KUBEADM_PATCHES}));
    yaml::to_string(&json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "UpgradeConfiguration",
        "apply": {"kubernetesVersion": version, "forceUpgrade": true, "ignorePreflightErrors": ignored, "patches": patches},
        "node": {"ignorePreflightErrors": ignored, "patches": patches},
        "timeouts": {"upgradeManifests": format!("{}s", limit.as_secs().clamp(30, 3600))},
    }))
}

/// Brings a cluster's live ClusterConfiguration and KubeletConfiguration in line with the node image of `facts`:
/// its images, and the settings that skiff chooses only from its version on. `spec` is the first control plane's.
pub fn update(spec: &NodeSpec, facts: &Facts, cluster: &mut Value, kubelet: &mut Value) -> Result<()> {
    let node = spec.plan.node(&spec.name).with_context(|| format!("the plan has no node {}", spec.name))?;
    let target = Target::new(&spec.plan, node, spec.provider, facts)?;
    let before = cluster["kubernetesVersion"].as_str().context("kubeadm's configuration names no version")?;
    let (earlier, _) = Target { version: before.parse()?, ..target }.documents()?;
    let (now, _) = target.documents()?;
    for pointer in IMAGE_FIELDS {
        let (parent, field) = pointer.rsplit_once('/').unwrap_or_default();
        if let Some((parent, value)) =
            cluster.pointer_mut(parent).and_then(Value::as_object_mut).zip(now.cluster.pointer(pointer))
        {
            parent.insert(field.to_owned(), value.clone());
        }
    }
    let settings = kubelet.as_object_mut().context("the kubelet's configuration is not an object")?;
    for (key, value) in
        now.kubelet.as_object().into_iter().flatten().filter(|(key, _)| earlier.kubelet[key].is_null())
    {
        settings.insert(key.clone(), value.clone());
    }
    Ok(())
}
