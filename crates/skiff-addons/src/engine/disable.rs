//! `disable`: removes what `enable` recorded.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use skiff_kube::object;
use skiff_process::step;

use super::effects::Effects;
use super::health::{Check, agent_report};
use super::record::Record;
use super::volumes::VOLUMES;
use super::wait::Deadline;
use super::{Engine, Identity, NODES, OWNER_LABEL, Outcome};
use crate::Addon;
use crate::addon::definition::Presence;

impl Engine<'_> {
    /// The names under which these add-ons are recorded, each before those that it requires. An add-on that is
    /// enabled needs no folder any more.
    pub fn disabling_order(&self, words: &[&str]) -> Result<Vec<String>> {
        let records = self.records()?;
        let mut names = Vec::new();
        for word in words {
            let recorded = |record: &&Record| {
                *word == record.name || *word == format!("{}/{}", record.repository, record.name)
            };
            names.push(match records.iter().find(recorded) {
                Some(record) => record.name.clone(),
                None => self.addon_to_disable(word, &records)?,
            });
        }
        let mut ordered = Vec::new();
        while !names.is_empty() {
            let is_free = |name: &String| {
                !records.iter().any(|other| names.contains(&other.name) && other.requires.contains(name))
            };
            let next = names.iter().position(is_free).unwrap_or(0);
            ordered.push(names.remove(next));
        }
        Ok(ordered)
    }

    fn addon_to_disable(&self, word: &str, records: &[Record]) -> Result<String> {
        let Addon { name, repository, definition, .. } = self.catalog.find(word)?;
        ensure!(definition.presence != Presence::Always, "{name} is part of skiff and cannot be disabled");
        let other = records
            .iter()
            .find(|record| record.is_on() && record.name == name && record.repository != repository);
        match other {
            Some(other) => {
                bail!(
                    "it is {}/{name} that is enabled, not {repository}/{name}; run `skiff disable {name}`",
                    other.repository
                )
            }
            None => Ok(name),
        }
    }

    /// With `purge`, users' custom resources and volumes go too, also after an earlier `disable` kept them.
    pub fn disable(&self, name: &str, purge: bool) -> Result<Outcome> {
        let _lock = self.lock()?;
        self.disable_locked(name, purge).with_context(|| format!("cannot disable {name}"))
    }

    pub(super) fn disable_locked(&self, name: &str, purge: bool) -> Result<Outcome> {
        let records = self.records()?;
        if let Some(user) =
            records.iter().find(|other| other.is_on() && other.requires.iter().any(|needed| needed == name))
        {
            bail!("{0} requires it; run `skiff disable {0} {name}`", user.name);
        }
        let initial = self.catalog.initial(name);
        let record = match (records.into_iter().find(|record| record.name == name), initial) {
            (Some(record), _) => record,
            (None, Some(addon)) => self.adopt(addon)?,
            (None, None) => return Ok(Outcome::Unchanged),
        };
        if !record.is_on() && (!purge || record.leftovers.is_empty()) {
            return Ok(Outcome::Unchanged);
        }
        if let Some(folder) = &record.hooks {
            return self.disable_by_hook(name, folder);
        }
        let (leftovers, notes) =
            step(self.reporter, &format!("Disabling {name}"), || self.uninstall(&record, purge))?;
        if leftovers.is_empty() && initial.is_none() {
            self.forget(name)?;
        } else {
            self.save(&Record {
                name: record.name,
                repository: record.repository,
                leftovers,
                ..Record::default()
            })?;
        }
        Ok(Outcome::Changed(notes))
    }

    /// Returns what `--purge` would still have to look at, and what to tell the user of it.
    fn uninstall(&self, record: &Record, purge: bool) -> Result<(Vec<Identity>, Vec<String>)> {
        let deadline = self.deadline();
        let objects = [&record.leftovers[..], &record.objects].concat();
        if purge {
            self.purge_volumes(&objects, &deadline)?;
        }
        for switch in record.checks.iter().filter_map(Check::switch) {
            self.switch_off(&switch, &deadline)?;
        }
        let kept = self.remove(&record.name, &objects, purge, &deadline)?;
        self.withdraw(&record.effects, &Effects::default())?;

        let mut notes: Vec<_> =
            kept.iter().map(|kept| format!("Kept {}: {}.", kept.identity, kept.because)).collect();
        let mut leftovers: Vec<_> = kept.into_iter().map(|kept| kept.identity).collect();
        let volumes = self.client.list(VOLUMES)?;
        for class in objects.into_iter().filter(|identity| identity.kind == "StorageClass") {
            if volumes.iter().any(|volume| volume["spec"]["storageClassName"] == class.name) {
                notes.push(format!("Kept the volumes of the class {}.", class.name));
                leftovers.push(class);
            }
        }
        if !purge && !notes.is_empty() {
            notes.push(format!(
                "`skiff disable {} --purge` also deletes volumes and custom resources.",
                record.name
            ));
        }
        Ok((leftovers, notes))
    }

    /// The agents clean up their nodes while they still have the add-on's rights and definitions.
    fn switch_off(&self, switch: &Identity, deadline: &Deadline<'_>) -> Result<()> {
        switch.delete(&self.client)?;
        deadline.until(|| {
            let nodes = self.client.list(NODES)?;
            let mut live = nodes.iter().filter(|node| object::has_condition(node, "Ready"));
            let busy = live.find(|node| agent_report(node, &switch.name).is_some());
            Ok(busy.map(|node| format!("the agent on {} to clean up", object::name(node))))
        })
    }

    /// Marks the objects that the cluster was created with as the add-on's.
    fn adopt(&self, addon: &Addon) -> Result<Record> {
        let record = self.implied_record(addon)?;
        let mark = json!({"metadata": {"labels": {OWNER_LABEL: addon.name}}});
        record.objects.iter().try_for_each(|identity| identity.patch(&self.client, &mark))?;
        Ok(record)
    }
}
