//! Provisions volumes as directories on this node.

mod claims;
mod directory;
mod layout;
mod lost;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::Value;
use skiff_kube::object::{annotation, array, is_terminating, name, text};
use skiff_kube::{ApiError, Client};
use skiff_spec::layout::VOLUME_DIR;

use self::layout::Layout;
pub use self::lost::LostData;
use crate::controller::{Context, Controller, log, try_all};
use crate::events::Warnings;
use crate::nodes;
use crate::paths::{CLAIMS, CLASSES, NODES, VOLUMES};

const LOCAL_PATH: &str = "rancher.io/local-path";
const MICROK8S: &str = "microk8s.io/hostpath";
/// The provisioners that kind's and MicroK8s's classes name.
const PROVISIONERS: [&str; 2] = [LOCAL_PATH, MICROK8S];
const LOCAL_PATH_CONFIG: &str = "/api/v1/namespaces/local-path-storage/configmaps/local-path-config";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// The annotation of a volume that names the node with its directory.
const OWNER: &str = "skiff.internal/node";
/// The annotation of a volume that names the directory which its own was made in.
const ROOT: &str = "skiff.internal/root";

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
                let result = claims::check(claim).and_then(|()| self.provision(context, claim, class, node));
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
                Some(owner) if owner == name(node) => delete(client, volume, &volumes),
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

impl Provisioner {
    fn provision(&mut self, context: &Context<'_>, claim: &Value, class: &Value, node: &Value) -> Result<()> {
        let client = context.client;
        let config = client.get_opt(LOCAL_PATH_CONFIG)?.unwrap_or_default();
        let layout = Layout::of(claim, class, name(node), &config["data"])?;
        let mut warnings: Vec<_> = layout.ignored.iter().map(|why| ("SettingIgnored", why.clone())).collect();
        let mut mounts = context.spec.plan.node(name(node)).into_iter().flat_map(|planned| &planned.mounts);
        if layout.root != Path::new(VOLUME_DIR)
            && !mounts.any(|mount| layout.path.starts_with(&mount.container_path))
        {
            let root = layout.root.display();
            let why = format!(
                "{root} is the node's own; to keep volumes on the host, give the node extraMounts for it"
            );
            warnings.push(("NotOnHost", why));
        }
        let is_shared = |mode: &Value| mode == "ReadWriteMany" || mode == "ReadOnlyMany";
        if class["provisioner"] == LOCAL_PATH && array(claim, "/spec/accessModes").iter().any(is_shared) {
            let why = "only pods of one node can share this volume; local-path-provisioner refuses these access modes";
            warnings.push(("SingleNodeVolume", why.to_owned()));
        }
        self.warnings.say(client, ("v1", "PersistentVolumeClaim"), claim, warnings);

        directory::create(&layout.path)?;
        let created = client.create(VOLUMES, &claims::volume(claim, class, node, &layout));
        // A conflict means that the mirror does not show an earlier pass's volume yet.
        if ApiError::allow(ApiError::CONFLICT, created)?.is_some() {
            log(format_args!("made the volume {}", layout.path.display()));
        }
        Ok(())
    }
}

fn is_due_for_deletion(volume: &Value) -> bool {
    volume["status"]["phase"] == "Released"
        && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        && annotation(volume, PROVISIONED_BY).is_some_and(|provisioner| PROVISIONERS.contains(&provisioner))
}

fn directory_of(volume: &Value) -> &Path {
    Path::new(volume["spec"]["local"]["path"].as_str().unwrap_or(text(volume, "/spec/hostPath/path")))
}

fn delete(client: &Client, volume: &Value, volumes: &[Arc<Value>]) -> Result<()> {
    let (path, root) = (directory_of(volume), annotation(volume, ROOT));
    let is_named_for_it =
        path.file_name().is_some_and(|file| file.to_string_lossy().starts_with(name(volume)));
    ensure!(
        root.is_some() || is_named_for_it,
        "{} is not a directory that the provisioner made; remove it and the volume yourself",
        path.display()
    );
    // A `pathPattern` can give one directory to several volumes. It goes with the last of them.
    let is_shared = volumes.iter().any(|other| {
        annotation(other, OWNER) == annotation(volume, OWNER)
            && !is_due_for_deletion(other)
            && (directory_of(other).starts_with(path) || path.starts_with(directory_of(other)))
    });
    if !is_shared {
        directory::remove(Path::new(root.unwrap_or(VOLUME_DIR)), path)?;
    }
    delete_object(client, volume)
}

fn delete_object(client: &Client, volume: &Value) -> Result<()> {
    client.delete(&format!("{VOLUMES}/{}", name(volume)))
}
