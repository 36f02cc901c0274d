//! Provisions volumes as directories on this node.

mod claims;
mod directory;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;
use skiff_kube::object::{annotation, is_terminating, name, namespace, text};
use skiff_kube::{ApiError, Client};
use skiff_spec::layout;

use crate::controller::{Context, Controller, log, try_all};
use crate::events::Warnings;
use crate::nodes;
use crate::paths::{CLAIMS, CLASSES, NODES, VOLUMES};

/// The provisioners that kind's and MicroK8s's classes name.
const PROVISIONERS: [&str; 2] = ["rancher.io/local-path", "microk8s.io/hostpath"];
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// The annotation of a volume that names the node with its directory.
const OWNER: &str = "skiff.internal/node";

#[derive(Default)]
pub struct Provisioner {
    warnings: Warnings,
}

impl Controller for Provisioner {
    fn name(&self) -> &'static str {
        "volumes"
    }

    fn reconcile(&mut self, context: &mut Context<'_>) -> Result<()> {
        let [claims, volumes, classes, nodes] = context.watch([CLAIMS, VOLUMES, CLASSES, NODES])?;
        let (client, node) = (context.client, nodes::own(&nodes, &context.spec.name)?);
        self.warnings.forget_all_but(claims.iter().chain(&volumes));
        let mut results = Vec::new();

        for claim in claims.iter().filter(|claim| needs_volume(claim, &volumes)) {
            let Some(class) = served_class(claim, &classes) else { continue };
            if claims::holder(claim, class, &nodes) == Some(name(node)) {
                let result = claims::check(claim).and_then(|()| provision(client, claim, class, node));
                results.push(self.warnings.on_error(
                    client,
                    "PersistentVolumeClaim",
                    claim,
                    "ProvisioningFailed",
                    result,
                ));
            }
        }
        for volume in volumes.iter().filter(|volume| is_due_for_deletion(volume)) {
            let result = match annotation(volume, OWNER) {
                Some(owner) if owner == name(node) => delete(client, volume),
                // The directory went with its node.
                Some(owner) if nodes::named(&nodes, owner).is_none() => delete_object(client, volume),
                _ => continue,
            };
            results.push(self.warnings.on_error(
                client,
                "PersistentVolume",
                volume,
                "VolumeFailedDelete",
                result,
            ));
        }
        try_all(results)
    }
}

fn needs_volume(claim: &Value, volumes: &[Arc<Value>]) -> bool {
    text(claim, "/spec/volumeName").is_empty()
        && !is_terminating(claim)
        // Kubernetes sets this once it has found no existing volume that fits.
        && annotation(claim, "volume.kubernetes.io/storage-provisioner").is_some()
        && nodes::named(volumes, &claims::volume_name(claim)).is_none()
}

fn served_class<'a>(claim: &Value, classes: &'a [Arc<Value>]) -> Option<&'a Value> {
    let old_style = annotation(claim, "volume.beta.kubernetes.io/storage-class");
    nodes::named(classes, old_style.unwrap_or(text(claim, "/spec/storageClassName")))
        .filter(|class| PROVISIONERS.contains(&text(class, "/provisioner")))
}

fn provision(client: &Client, claim: &Value, class: &Value, node: &Value) -> Result<()> {
    let root = Path::new(layout::VOLUME_DIR);
    let path = directory::create(root, &claims::volume_name(claim), namespace(claim), name(claim))?;
    let created = client.create(VOLUMES, &claims::volume(claim, class, node, &path));
    // A conflict means that the mirror does not show an earlier pass's volume yet.
    if ApiError::allow(ApiError::CONFLICT, created)?.is_some() {
        log(format_args!("made the volume {}", path.display()));
    }
    Ok(())
}

fn is_due_for_deletion(volume: &Value) -> bool {
    volume["status"]["phase"] == "Released"
        && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        && annotation(volume, PROVISIONED_BY).is_some_and(|provisioner| PROVISIONERS.contains(&provisioner))
}

fn delete(client: &Client, volume: &Value) -> Result<()> {
    let path = Path::new(text(volume, "/spec/hostPath/path"));
    directory::remove(Path::new(layout::VOLUME_DIR), name(volume), path)?;
    delete_object(client, volume)
}

fn delete_object(client: &Client, volume: &Value) -> Result<()> {
    client.delete(&format!("{VOLUMES}/{}", name(volume)))
}
