//! Keeps a volume whose directory is gone, as on a node that was deleted and made again, from mounting empty.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use skiff_kube::object::{annotation, is_terminating, name, text};

use super::{OWNER, directory_of};
use crate::controller::{Context, Controller, try_all};
use crate::events::Warnings;
use crate::paths::VOLUMES;

/// Does not wait for the node to register, so it acts before the kubelet is given any pod.
#[derive(Default)]
pub struct LostData {
    warnings: Warnings,
}

impl Controller for LostData {
    fn name(&self) -> &'static str {
        "lost volumes"
    }

    fn reconcile(&mut self, context: &mut Context<'_>) -> Result<()> {
        let [volumes] = context.watch([VOLUMES])?;
        self.warnings.forget_all_but(&volumes);
        let node = context.spec.name.as_str();
        let is_lost = |volume: &&Value| {
            let is_going = is_terminating(volume) || super::is_due_for_deletion(volume);
            annotation(volume, OWNER) == Some(node) && !is_going && !directory_of(volume).is_dir()
        };
        let lost: Vec<_> = volumes.iter().map(AsRef::as_ref).filter(is_lost).collect();
        let blocked = try_all(lost.iter().map(|volume| block(volume)));
        for volume in lost {
            let message = format!(
                "the data of the volume {} is gone: {node} has no directory {}. Restore that, or delete the claim",
                name(volume),
                directory_of(volume).display()
            );
            let warning = || Some(("VolumeDataLost", message.clone()));
            self.warnings.say(context.client, ("v1", "PersistentVolume"), volume, warning());
            if volume["status"]["phase"] == "Bound" {
                let claim = json!({"metadata": volume["spec"]["claimRef"]});
                self.warnings.say(context.client, ("v1", "PersistentVolumeClaim"), &claim, warning());
            }
        }
        blocked
    }
}

/// skiff once made volumes of the type `DirectoryOrCreate`, which cannot be changed. The kubelet makes no directory
/// where a file is.
fn block(volume: &Value) -> Result<()> {
    let path = directory_of(volume);
    if text(volume, "/spec/hostPath/type") == "DirectoryOrCreate" && !path.try_exists()? {
        fs_err::create_dir_all(path.parent().unwrap_or(Path::new("/")))?;
        fs_err::write(
            path,
            "The data of this volume is gone. This file keeps it from being mounted empty.\n",
        )?;
    }
    Ok(())
}
