//! Deletes claims and volumes with their data, for `--purge` and `reset`.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use serde_json::json;
use skiff_kube::blocking::Client;
use skiff_process::wait::Wait;

use super::delete::{delete_and_wait, wait_until_gone};
use super::{ObjectRef, annotation, is_terminating};

pub(crate) fn volumes_of_class(client: &Client, class: &str) -> Result<Vec<PersistentVolume>> {
    let mut volumes = client.all::<PersistentVolume>().list()?;
    volumes.retain(|volume| {
        volume.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref()) == Some(class)
    });
    Ok(volumes)
}

/// Deletes the claims and volumes of a storage class.
pub(crate) fn purge_class(client: &Client, class: &str, wait: &Wait<'_>) -> Result<()> {
    let is_of_class = |claim: &PersistentVolumeClaim| {
        claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref()) == Some(class)
    };
    delete_claims(client, &is_of_class, wait)?;
    reclaim(client, &volumes_of_class(client, class)?, wait)
}

/// Deletes claims with their volumes, unless a pod uses one.
pub(crate) fn delete_claims(
    client: &Client,
    is_wanted: &dyn Fn(&PersistentVolumeClaim) -> bool,
    wait: &Wait<'_>,
) -> Result<()> {
    let mut claims = client.all::<PersistentVolumeClaim>().list()?;
    claims.retain(is_wanted);
    let mut volumes = client.all::<PersistentVolume>().list()?;
    volumes.retain(|volume| {
        let bound_to = volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref());
        bound_to.is_some_and(|bound_to| claims.iter().any(|claim| claim.metadata.uid == bound_to.uid))
    });
    let claims: Vec<_> = claims.iter().map(ObjectRef::of).collect();
    for pod in client.all::<Pod>().list()?.iter().filter(|pod| !is_terminating(*pod)) {
        if let Some(claim) = claims.iter().find(|claim| mounts(pod, claim)) {
            bail!("{} uses {claim}; delete the pod first, or leave out --purge", ObjectRef::of(pod));
        }
    }
    delete_and_wait(client, &claims, wait)?;
    reclaim(client, &volumes, wait)
}

fn mounts(pod: &Pod, claim: &ObjectRef) -> bool {
    let volumes = pod.spec.as_ref().and_then(|spec| spec.volumes.as_deref()).unwrap_or_default();
    let mut sources = volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    pod.metadata.namespace.as_ref() == Some(&claim.namespace)
        && sources.any(|source| source.claim_name == claim.name)
}

/// Has the provisioner delete volumes whose claims are gone, also those that it was told to retain.
pub(crate) fn reclaim(client: &Client, volumes: &[PersistentVolume], wait: &Wait<'_>) -> Result<()> {
    let ids: Vec<_> = volumes.iter().map(ObjectRef::of).collect();
    for (volume, id) in volumes.iter().zip(&ids) {
        if annotation(volume, "pv.kubernetes.io/provisioned-by").is_some() {
            id.merge_patch(client, &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}))?;
        } else {
            id.delete(client)?;
        }
    }
    wait_until_gone(client, &ids, wait)
}
