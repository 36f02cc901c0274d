//! Deletes an add-on's objects, sparing those that hold something of the user's.

use anyhow::Result;
use serde_json::Value;
use skiff_kube::object::{self, is_terminating, label, uid};

use super::discovery::collection_of;
use super::identity::{CLAIM, DEFINITION, NAMESPACE, VOLUME};
use super::wait::Deadline;
use super::workloads::pods_of;
use super::{Engine, Identity, OWNER_LABEL};
use crate::text::joined;

/// Objects go in this order, so that what holds others is judged once the add-on's own are gone from it.
#[derive(Clone, Copy, PartialEq)]
enum Wave {
    Plain,
    Holders,
    Namespaces,
}

impl Wave {
    fn of(identity: &Identity) -> Self {
        match identity.kind.as_str() {
            CLAIM | VOLUME | DEFINITION => Self::Holders,
            NAMESPACE => Self::Namespaces,
            _ => Self::Plain,
        }
    }
}

/// An object that was spared.
pub(super) struct Kept {
    pub identity: Identity,
    pub because: String,
}

impl Engine<'_> {
    /// Deletes those of `objects` that are still the add-on's, last first, and waits until they are gone.
    pub(super) fn remove(
        &self,
        addon: &str,
        objects: &[Identity],
        purge: bool,
        deadline: &Deadline<'_>,
    ) -> Result<Vec<Kept>> {
        let mut own = Vec::new();
        for identity in objects.iter().rev() {
            let found = identity.get(&self.client)?.filter(|found| label(found, OWNER_LABEL) == Some(addon));
            own.extend(found.map(|found| (identity.clone(), found)));
        }
        let mut kept = Vec::new();
        for wave in [Wave::Plain, Wave::Holders, Wave::Namespaces] {
            let mut doomed = Vec::new();
            for (identity, found) in own.iter().filter(|(identity, _)| Wave::of(identity) == wave) {
                match self.holds(identity, found, purge, deadline)? {
                    Some(because) => kept.push(Kept { identity: identity.clone(), because }),
                    None => doomed.push(identity.clone()),
                }
            }
            self.delete_and_wait(&doomed, deadline)?;
        }
        kept.reverse();
        Ok(kept)
    }

    /// What of the user's would go with this object. With `purge`, volumes and custom resources do not count.
    fn holds(
        &self,
        identity: &Identity,
        found: &Value,
        purge: bool,
        deadline: &Deadline<'_>,
    ) -> Result<Option<String>> {
        match identity.kind.as_str() {
            _ if !purge && object::annotation(found, "helm.sh/resource-policy") == Some("keep") => {
                Ok(Some("its resource policy is keep".to_owned()))
            }
            CLAIM | VOLUME if !purge => Ok(Some("it holds data".to_owned())),
            CLAIM => self.delete_claims(|claim| uid(claim) == uid(found), deadline).map(|()| None),
            DEFINITION if !purge => {
                let mut instances = self.client.list(&collection_of(found))?;
                instances.retain(|instance| !is_terminating(instance));
                Ok((!instances.is_empty())
                    .then(|| format!("there are {} objects of its kind", instances.len())))
            }
            NAMESPACE => {
                if purge {
                    self.delete_claims(|claim| object::namespace(claim) == identity.name, deadline)?;
                }
                Ok(self.contents(&identity.name)?.first().map(|content| format!("it holds {content}")))
            }
            _ => Ok(None),
        }
    }

    /// Also waits for the pods of the workloads among `objects`.
    pub(super) fn delete_and_wait(&self, objects: &[Identity], deadline: &Deadline<'_>) -> Result<()> {
        let pods: Vec<_> = pods_of(&self.client, objects)?.iter().map(Identity::pod).collect();
        objects.iter().try_for_each(|identity| identity.delete(&self.client))?;
        self.await_gone(&[objects, &pods].concat(), deadline)
    }

    pub(super) fn await_gone(&self, objects: &[Identity], deadline: &Deadline<'_>) -> Result<()> {
        objects.iter().try_for_each(|identity| {
            deadline.until(|| {
                let Some(found) = identity.get(&self.client)? else { return Ok(None) };
                Ok(Some(match found["metadata"].get("finalizers") {
                    Some(finalizers) => {
                        format!("{identity} to go (finalizers: {})", joined(finalizers, ", "))
                    }
                    None => format!("{identity} to go"),
                }))
            })
        })
    }
}
