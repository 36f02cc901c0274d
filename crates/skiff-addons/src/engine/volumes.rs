//! Deletes claims and volumes with their data, for `--purge` and `reset`.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use skiff_kube::object::{self, array, is_terminating, text, uid};

use super::identity::{CLAIM, VOLUME};
use super::wait::Deadline;
use super::{Engine, Identity};

pub(super) const VOLUMES: &str = "/api/v1/persistentvolumes";
const CLAIMS: &str = "/api/v1/persistentvolumeclaims";

impl Engine<'_> {
    /// Deletes the claims and volumes of the storage classes among `objects`, with their data.
    pub(super) fn purge_volumes(&self, objects: &[Identity], deadline: &Deadline<'_>) -> Result<()> {
        for class in objects.iter().filter(|identity| identity.kind == "StorageClass") {
            let is_of_class = |object: &Value| text(object, "/spec/storageClassName") == class.name;
            self.delete_claims(is_of_class, deadline)?;
            let volumes = self.client.list(VOLUMES)?.into_iter().filter(is_of_class);
            self.reclaim(&volumes.collect::<Vec<_>>(), deadline)?;
        }
        Ok(())
    }

    /// Deletes claims with their volumes, unless a pod uses one.
    pub(super) fn delete_claims(
        &self,
        wanted: impl Fn(&Value) -> bool,
        deadline: &Deadline<'_>,
    ) -> Result<()> {
        let claims: Vec<_> = self.client.list(CLAIMS)?.into_iter().filter(wanted).collect();
        let mut volumes = self.client.list(VOLUMES)?;
        volumes.retain(|volume| claims.iter().any(|claim| uid(claim) == text(volume, "/spec/claimRef/uid")));
        let claims: Vec<_> = claims.iter().map(|claim| Identity::listed("v1", CLAIM, claim)).collect();
        for pod in self.client.list("/api/v1/pods")?.iter().filter(|pod| !is_terminating(pod)) {
            let mounts = |claim: &&Identity| {
                let mut volumes = array(pod, "/spec/volumes").iter();
                claim.namespace == object::namespace(pod)
                    && volumes.any(|volume| text(volume, "/persistentVolumeClaim/claimName") == claim.name)
            };
            if let Some(claim) = claims.iter().find(mounts) {
                bail!("{} uses {claim}; delete the pod first, or leave out --purge", Identity::pod(pod));
            }
        }
        self.delete_and_wait(&claims, deadline)?;
        self.reclaim(&volumes, deadline)
    }

    /// Has the provisioner delete volumes whose claims are gone, also those that it was told to retain.
    pub(super) fn reclaim(&self, volumes: &[Value], deadline: &Deadline<'_>) -> Result<()> {
        let mut going = Vec::new();
        for volume in volumes {
            let identity = Identity::listed("v1", VOLUME, volume);
            if object::annotation(volume, "pv.kubernetes.io/provisioned-by").is_some() {
                identity
                    .patch(&self.client, &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}))?;
            } else {
                identity.delete(&self.client)?;
            }
            going.push(identity);
        }
        self.await_gone(&going, deadline)
    }
}
