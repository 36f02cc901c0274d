//! Makes the cluster's objects match an add-on's, keeping what is needed to take that back.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use skiff_kube::ApiError;
use skiff_kube::object::{self, is_terminating, label};

use super::edits::{APPLIED, digest};
use super::identity::{CLAIM, DEFINITION, NAMESPACE, VOLUME};
use super::wait::Deadline;
use super::{Engine, Identity, OWNER_LABEL};

pub(super) const MANAGER: &str = "skiff-addons";
/// How long a new kind or a namespace's first ServiceAccount may take to appear.
const SETTLING_TIME: Duration = Duration::from_secs(5);

/// One object to apply, and what is in its place now.
pub(super) struct Step {
    pub identity: Identity,
    pub wanted: Value,
    pub found: Option<Value>,
    /// The add-on defines it as it did before, so it stays as it is, with any edits.
    pub is_unchanged: bool,
}

impl Engine<'_> {
    /// Looks up each object, and refuses to replace one that is somebody else's. A namespace, definition or claim
    /// that exists already is used as it is. `own` are the objects that the add-on is known to have.
    pub(super) fn plan_steps(&self, addon: &str, objects: Vec<Value>, own: &[Identity]) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for mut wanted in objects {
            let identity = Identity::of(&wanted);
            let found = self.get_once_settled(&identity)?;
            let owner = found.as_ref().and_then(|found| label(found, OWNER_LABEL));
            let is_own = owner.map_or(own.contains(&identity), |owner| owner == addon);
            if found.is_some() && !is_own {
                if [NAMESPACE, DEFINITION, CLAIM].contains(&identity.kind.as_str()) {
                    continue;
                }
                match owner {
                    Some(owner) => bail!("{identity} belongs to the add-on {owner}; disable that first"),
                    None => bail!(
                        "{identity} exists and this add-on did not make it; delete it, or edit the add-on"
                    ),
                }
            }
            let marks = json!({"labels": {OWNER_LABEL: addon}, "annotations": {APPLIED: digest(&wanted)}});
            json_patch::merge(&mut wanted, &json!({"metadata": marks}));
            steps.push(Step { identity, wanted, found, is_unchanged: false });
        }
        Ok(steps)
    }

    /// An object that is being deleted cannot be made again until it is gone.
    fn get_once_settled(&self, identity: &Identity) -> Result<Option<Value>> {
        let mut found = None;
        self.deadline().until(|| {
            found = identity.get(&self.client)?;
            Ok(found
                .as_ref()
                .filter(|found| is_terminating(found))
                .map(|_| format!("the old {identity} to go")))
        })?;
        Ok(found)
    }

    /// Applies one object. `blocked` is asked while a webhook or a new kind is not served yet.
    pub(super) fn apply(
        &self,
        step: &Step,
        deadline: &Deadline<'_>,
        mut blocked: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let Step { identity, wanted, found, is_unchanged } = step;
        if *is_unchanged {
            return self.mark(step);
        }
        let started = Instant::now();
        let attempt = || match self.client.apply(wanted, MANAGER) {
            Ok(_) => Ok(None),
            Err(error) if is_too_early(&error, started.elapsed()) => {
                blocked()?;
                Ok(Some(format!("{identity} to be accepted: {error:#}")))
            }
            Err(error) if found.is_some() && is_refused_change(&error) => {
                self.replace(step, error, deadline).map(|()| None)
            }
            Err(error) => Err(error),
        };
        deadline.until(attempt).with_context(|| format!("cannot apply {identity}"))
    }

    /// Gives an object that the cluster was created with the label and the annotation of the add-on's objects.
    fn mark(&self, Step { identity, wanted, found, .. }: &Step) -> Result<()> {
        if found.as_ref().is_some_and(|found| label(found, OWNER_LABEL).is_some()) {
            return Ok(());
        }
        let (owner, applied) = (label(wanted, OWNER_LABEL), object::annotation(wanted, APPLIED));
        let marks = json!({"labels": {OWNER_LABEL: owner}, "annotations": {APPLIED: applied}});
        identity.patch(&self.client, &json!({"metadata": marks}))
    }

    /// Makes an object anew, because a field of it cannot be changed. What holds users' data is left as it is.
    fn replace(&self, step: &Step, refusal: anyhow::Error, deadline: &Deadline<'_>) -> Result<()> {
        let Step { identity, wanted, found, .. } = step;
        let class = |claim: &Value| claim["spec"]["storageClassName"].as_str().map(str::to_owned);
        match identity.kind.as_str() {
            CLAIM if class(wanted).is_none() || class(wanted) == found.as_ref().and_then(class) => {
                self.reporter.warn(&format!("{identity} holds data and stays as it is: {refusal:#}"));
                Ok(())
            }
            CLAIM => {
                bail!("its storage class cannot change; `skiff disable --purge` deletes it with its data")
            }
            NAMESPACE | DEFINITION | VOLUME => Err(refusal),
            _ => {
                self.delete_and_wait(std::slice::from_ref(identity), deadline)?;
                self.client.apply(wanted, MANAGER).map(drop)
            }
        }
    }

    /// Restarts the workloads that name a ConfigMap or Secret whose contents have just changed.
    pub(super) fn restart_readers(&self, steps: &[Step]) -> Result<()> {
        for step in steps.iter().filter(|step| matches!(step.identity.kind.as_str(), "ConfigMap" | "Secret"))
        {
            let now = step.identity.get(&self.client)?.unwrap_or_default();
            if step.found.as_ref().is_some_and(|before| before["data"] == now["data"]) {
                continue;
            }
            let stamp = json!({"skiff.internal/configuration": object::resource_version(&now)});
            let patch = json!({"spec": {"template": {"metadata": {"annotations": stamp}}}});
            let name = Value::from(step.identity.name.as_str()).to_string();
            let reads = |other: &&Step| {
                matches!(other.identity.kind.as_str(), "Deployment" | "DaemonSet" | "StatefulSet")
                    && other.found.is_some()
                    && other.wanted["spec"]["template"]["spec"].to_string().contains(&name)
            };
            steps.iter().filter(reads).try_for_each(|reader| reader.identity.patch(&self.client, &patch))?;
        }
        Ok(())
    }
}

/// A kind is served a moment after its definition is made, and a webhook answers once its pod runs.
fn is_too_early(error: &anyhow::Error, waited: Duration) -> bool {
    let Some(ApiError { code, message, .. }) = ApiError::find(error) else { return false };
    let lacks_something = *code == ApiError::NOT_FOUND || message.contains("serviceaccount \"");
    message.contains("failed calling webhook") || (lacks_something && waited < SETTLING_TIME)
}

/// The API server marks a field that cannot be changed only by its wording, which differs from kind to kind.
fn is_refused_change(error: &anyhow::Error) -> bool {
    const PHRASES: [&str; 7] = [
        "immutable",
        "updates to",
        "may not change",
        "cannot change",
        "can not be less than",
        "can be resized",
        "may not be specified when",
    ];
    ApiError::find(error).is_some_and(|refusal| {
        [ApiError::INVALID, ApiError::FORBIDDEN].contains(&refusal.code)
            && PHRASES.iter().any(|phrase| refusal.message.contains(phrase))
    })
}
