//! Keeps a volume whose directory is gone, as on a node that was deleted and made again, from mounting empty.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume};
use kube::Resource;
use skiff_spec::node::NodeSpec;

use super::{OWNER, directory_of, is_due_for_deletion};
use crate::controller::{Context, Controller, try_all};
use crate::events::{Warnings, uids};
use crate::object::{Object, text};
use crate::task::blocking;

/// Does not wait for the node to register, so it acts before the kubelet is given any pod.
pub struct LostData {
    spec: &'static NodeSpec,
    warnings: Warnings,
}

impl LostData {
    pub fn new(spec: &'static NodeSpec) -> Self {
        Self { spec, warnings: Warnings::default() }
    }
}

impl Controller for LostData {
    const NAME: &str = "lost volumes";

    async fn reconcile(&mut self, context: &mut Context) -> Result<()> {
        let node = self.spec.name.as_str();
        let mut volumes = context.list::<PersistentVolume>().await?;
        volumes.retain(|volume| {
            volume.annotation(OWNER) == Some(node) && !volume.is_terminating() && !is_due_for_deletion(volume)
        });
        let claims = volumes.iter().filter_map(|volume| bound_claim(volume)?.uid.as_deref());
        self.warnings.retain(uids(&volumes).chain(claims));
        if volumes.is_empty() {
            return Ok(());
        }
        let (lost, blocked) = blocking(move || {
            volumes.retain(|volume| !directory_of(volume).is_dir());
            let blocked = try_all(volumes.iter().map(Arc::as_ref).map(block));
            Ok((volumes, blocked))
        })
        .await?;
        for volume in lost {
            let message = format!(
                "the data of the volume {} is gone: {node} has no directory {}. Restore that, or delete the claim",
                volume.name(),
                directory_of(&volume).display()
            );
            for object in [&volume.object_ref(&())].into_iter().chain(bound_claim(&volume)) {
                self.warnings.record(&context.client, object, "VolumeDataLost", &message).await;
            }
        }
        blocked
    }
}

fn bound_claim(volume: &PersistentVolume) -> Option<&ObjectReference> {
    volume
        .spec
        .as_ref()?
        .claim_ref
        .as_ref()
        .filter(|_| text(&volume.status, |status| &status.phase) == "Bound")
}

/// Volumes that an earlier skiff made have the type `DirectoryOrCreate`, which cannot be changed. A file at the path keeps the
/// kubelet from making the directory.
fn block(volume: &PersistentVolume) -> Result<()> {
    let path = directory_of(volume);
    let kind = volume.spec.as_ref().and_then(|spec| spec.host_path.as_ref()?.type_.as_deref());
    if kind == Some("DirectoryOrCreate") && !path.try_exists()? {
        fs_err::create_dir_all(path.parent().unwrap_or(Path::new("/")))?;
        fs_err::write(
            path,
            "The data of this volume is gone. This file keeps it from being mounted empty.\n",
        )?;
    }
    Ok(())
}
