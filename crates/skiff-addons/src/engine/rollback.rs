//! Takes back what a failed `enable` did.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use skiff_kube::object::{resource_version, uid};

use super::enable::Attempt;
use super::identity::CLAIM;
use super::wait::Deadline;
use super::workloads::{pods_of, restart_stuck};
use super::{Engine, Identity};

/// How long a rollback waits for what it deleted. Whatever takes longer finishes by itself.
const ROLLBACK_WAIT: Duration = Duration::from_secs(8);

impl Engine<'_> {
    /// Takes back `attempts`, and says in the error how that went.
    pub(super) fn roll_back_all(
        &self,
        attempts: &[Attempt],
        error: anyhow::Error,
        name: &str,
    ) -> anyhow::Error {
        if attempts.is_empty() {
            return error.context(format!("cannot enable {name}"));
        }
        self.reporter.begin("Rolling back");
        let failures: Vec<_> =
            attempts.iter().rev().filter_map(|attempt| self.roll_back(attempt).err()).collect();
        self.reporter.end(failures.is_empty());
        if failures.is_empty() {
            return error.context(format!("cannot enable {name}, so it was rolled back"));
        }
        for failure in failures {
            self.reporter.warn(&format!(
                "The rollback is incomplete; `skiff disable {name}` finishes it: {failure:#}"
            ));
        }
        error.context(format!("cannot enable {name}"))
    }

    fn roll_back(&self, attempt: &Attempt) -> Result<()> {
        let deadline = Deadline::uninterrupted(ROLLBACK_WAIT);
        let mut made = Vec::new();
        for step in attempt.steps().rev() {
            match &step.found {
                Some(earlier) => self.restore(&step.identity, earlier)?,
                None => made.push(step.identity.clone()),
            }
        }
        restart_stuck(&self.client, &pods_of(&self.client, &attempt.record.objects)?)?;
        made.iter().try_for_each(|identity| identity.delete(&self.client))?;
        let earlier = attempt.earlier.clone().unwrap_or_default();
        self.withdraw(&attempt.record.effects, &earlier.effects)?;
        self.establish(&earlier.effects)?;
        match &attempt.earlier {
            Some(earlier) => self.save(earlier)?,
            None => self.forget(&attempt.record.name)?,
        }
        if let Err(slow) = self.delete_and_wait(&made, &deadline) {
            self.reporter.debug(1, &format!("{slow:#}"));
        }
        Ok(())
    }

    /// Puts an object back as it was `earlier`.
    fn restore(&self, identity: &Identity, earlier: &Value) -> Result<()> {
        let Some(path) = identity.path(&self.client)? else { return Ok(()) };
        let mut earlier = earlier.clone();
        if let Some(current) = self.client.get_opt(&path)?.filter(|current| uid(current) == uid(&earlier)) {
            // A claim can be neither shrunk nor unbound.
            if identity.kind == CLAIM {
                return Ok(());
            }
            earlier["metadata"]["resourceVersion"] = resource_version(&current).into();
            return self.client.replace(&path, &earlier).map(drop);
        }
        self.delete_and_wait(std::slice::from_ref(identity), &Deadline::uninterrupted(self.timeout))?;
        if identity.kind == "Job" {
            // It has run, and its generated selector cannot be used again.
            return Ok(());
        }
        let from_server = json!({"metadata": {"uid": null, "resourceVersion": null}, "status": null});
        json_patch::merge(&mut earlier, &from_server);
        let collection = path.rsplit_once('/').map_or("", |(collection, _)| collection);
        self.client.create(collection, &earlier).map(drop)
    }
}
