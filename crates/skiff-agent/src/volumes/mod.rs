//! Provisions volumes as directories on this node.

mod claims;
mod directory;
mod layout;
mod lost;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Node, ObjectReference, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, Client, Resource};
use skiff_spec::layout::VOLUME_DIR;
use skiff_spec::node::NodeSpec;

use self::layout::Layout;
pub use self::lost::LostData;
use crate::controller::{Context, Controller, try_all};
use crate::events::{Warnings, uids};
use crate::object::{Object, items, named, text};
use crate::task::blocking;
use crate::{api, nodes};

const LOCAL_PATH: &str = "rancher.io/local-path";
const MICROK8S: &str = "microk8s.io/hostpath";
/// The provisioners that kind's and MicroK8s's classes name.
const PROVISIONERS: [&str; 2] = [LOCAL_PATH, MICROK8S];
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// The annotation of a volume that names the node with its directory.
const OWNER: &str = "skiff.internal/node";
/// The annotation of a volume that names the directory which its own was made in.
const ROOT: &str = "skiff.internal/root";

pub struct Provisioner {
    spec: &'static NodeSpec,
    warnings: Warnings,
}

impl Controller for Provisioner {
    const NAME: &str = "volumes";

    async fn reconcile(&mut self, context: &mut Context) -> Result<()> {
        let claims = context.list::<PersistentVolumeClaim>().await?;
        let volumes = context.list::<PersistentVolume>().await?;
        let classes = context.list::<StorageClass>().await?;
        let nodes = context.list::<Node>().await?;
        let (client, node) = (&context.client, nodes::own(&nodes, self.spec)?);
        self.warnings.retain(uids(&claims).chain(uids(&volumes)));
        let mut results = Vec::new();

        for claim in claims.iter().filter(|claim| needs_volume(claim, &volumes)) {
            let Some(class) = served_class(claim, &classes) else { continue };
            if claims::holder(claim, class, &nodes) == Some(node.name()) {
                let result = self.provision(client, claim, class, node).await;
                results.push(self.report(client, claim.object_ref(&()), "ProvisioningFailed", result).await);
            }
        }
        for volume in volumes.iter().filter(|volume| is_due_for_deletion(volume)) {
            let result = match volume.annotation(OWNER) {
                Some(owner) if owner == node.name() => delete(client, volume, &volumes).await,
                // The directory went with its node.
                Some(owner) if named(&nodes, owner).is_none() => api::delete(client, volume.as_ref()).await,
                _ => continue,
            };
            results.push(self.report(client, volume.object_ref(&()), "VolumeFailedDelete", result).await);
        }
        try_all(results)
    }
}

impl Provisioner {
    pub fn new(spec: &'static NodeSpec) -> Self {
        Self { spec, warnings: Warnings::default() }
    }

    async fn provision(
        &mut self,
        client: &Client,
        claim: &PersistentVolumeClaim,
        class: &StorageClass,
        node: &Node,
    ) -> Result<()> {
        claims::check(claim)?;
        let config_maps = Api::<ConfigMap>::namespaced(client.clone(), "local-path-storage");
        let config = config_maps.get_opt("local-path-config").await.map_err(api::plain)?.unwrap_or_default();
        let layout = Layout::of(claim, class, node.name(), &config)?;
        let mut warnings: Vec<_> = layout.ignored.iter().map(|why| ("SettingIgnored", why.clone())).collect();
        let mut mounts = self.spec.plan.node(node.name()).into_iter().flat_map(|planned| &planned.mounts);
        if layout.root != Path::new(VOLUME_DIR)
            && !mounts.any(|mount| layout.path.starts_with(&mount.container_path))
        {
            let root = layout.root.display();
            let why = format!(
                "{root} is the node's own; to keep volumes on the host, give the node extraMounts for it"
            );
            warnings.push(("NotOnHost", why));
        }
        let is_shared = |mode: &String| mode == "ReadWriteMany" || mode == "ReadOnlyMany";
        if class.provisioner == LOCAL_PATH
            && items(&claim.spec, |spec| &spec.access_modes).iter().any(is_shared)
        {
            let why = "only pods of one node can share this volume; local-path-provisioner refuses these access modes";
            warnings.push(("SingleNodeVolume", why.to_owned()));
        }
        for (reason, message) in warnings {
            self.warnings.record(client, &claim.object_ref(&()), reason, &message).await;
        }

        let path = layout.path.clone();
        blocking(move || directory::create(&path)).await?;
        // It exists already if the informer does not show an earlier pass's volume yet.
        if api::create(client, &claims::volume(claim, class, node, &layout)).await? {
            tracing::info!("made the volume {}", layout.path.display());
        }
        Ok(())
    }

    /// Passes `result` on, after recording an error in it as a warning about `object`.
    async fn report(
        &mut self,
        client: &Client,
        object: ObjectReference,
        reason: &str,
        result: Result<()>,
    ) -> Result<()> {
        if let Err(error) = &result {
            self.warnings.record(client, &object, reason, &format!("{error:#}")).await;
        }
        result.with_context(|| {
            format!("{} {}", object.kind.unwrap_or_default(), object.name.unwrap_or_default())
        })
    }
}

fn needs_volume(claim: &PersistentVolumeClaim, volumes: &[Arc<PersistentVolume>]) -> bool {
    text(&claim.spec, |spec| &spec.volume_name).is_empty()
        && !claim.is_terminating()
        // Kubernetes sets this once it has found no existing volume that fits.
        && claim.annotation("volume.kubernetes.io/storage-provisioner").is_some()
        && named(volumes, &claims::volume_name(claim)).is_none()
}

fn served_class<'a>(
    claim: &PersistentVolumeClaim,
    classes: &'a [Arc<StorageClass>],
) -> Option<&'a StorageClass> {
    let old_style = claim.annotation("volume.beta.kubernetes.io/storage-class");
    named(classes, old_style.unwrap_or(text(&claim.spec, |spec| &spec.storage_class_name)))
        .filter(|class| PROVISIONERS.contains(&class.provisioner.as_str()))
}

fn is_due_for_deletion(volume: &PersistentVolume) -> bool {
    text(&volume.status, |status| &status.phase) == "Released"
        && text(&volume.spec, |spec| &spec.persistent_volume_reclaim_policy) == "Delete"
        && volume.annotation(PROVISIONED_BY).is_some_and(|provisioner| PROVISIONERS.contains(&provisioner))
}

fn directory_of(volume: &PersistentVolume) -> &Path {
    let path = volume.spec.as_ref().and_then(|spec| match &spec.local {
        Some(local) => Some(&local.path),
        None => Some(&spec.host_path.as_ref()?.path),
    });
    path.map_or(Path::new(""), Path::new)
}

async fn delete(client: &Client, volume: &PersistentVolume, volumes: &[Arc<PersistentVolume>]) -> Result<()> {
    let (path, root) = (directory_of(volume), volume.annotation(ROOT));
    let is_named_for_it =
        path.file_name().is_some_and(|file| file.as_encoded_bytes().starts_with(volume.name().as_bytes()));
    ensure!(
        root.is_some() || is_named_for_it,
        "{} is not a directory that the provisioner made; remove it and the volume yourself",
        path.display()
    );
    // A `pathPattern` can give one directory to several volumes. It goes with the last of them.
    let is_shared = volumes.iter().any(|other| {
        other.annotation(OWNER) == volume.annotation(OWNER)
            && !is_due_for_deletion(other)
            && (directory_of(other).starts_with(path) || path.starts_with(directory_of(other)))
    });
    if !is_shared {
        let (root, path) = (root.unwrap_or(VOLUME_DIR).to_owned(), path.to_owned());
        blocking(move || directory::remove(Path::new(&root), &path)).await?;
    }
    api::delete(client, volume).await
}
