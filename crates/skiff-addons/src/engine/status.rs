//! Which add-ons are enabled, and whether they work now.

use anyhow::Result;

use super::Engine;
use super::record::{Record, State};
use super::watcher::Watcher;
use crate::Addon;
use crate::addon::definition::Presence;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Condition {
    Disabled,
    Healthy,
    /// Enabled, but this does not work.
    Unhealthy(String),
}

#[derive(Debug, Clone)]
pub struct Report {
    pub name: String,
    pub repository: String,
    pub aliases: Vec<String>,
    pub description: String,
    pub version: String,
    /// Whether `enable` would use the user's copy.
    pub edited: bool,
    pub condition: Condition,
}

impl Engine<'_> {
    /// Every add-on that can be enabled or is. With `only`, those called `NAME` or `REPOSITORY/NAME`.
    pub fn status(&self, only: Option<&str>) -> Result<Vec<Report>> {
        let records = self.records()?;
        let mut addons: Vec<_> = self.catalog.addons().cloned().collect();
        addons.retain(|addon| !addon.has_hooks() || addon.problem().is_none());
        for record in records.iter().filter(|record| record.is_on()) {
            if !addons.iter().any(|addon| record.is_of(addon)) {
                addons.push(Addon::unlisted(&record.repository, &record.name));
            }
        }
        if let Some(name) = only {
            addons.retain(|addon| addon.answers_to(name));
        }
        let report = |addon: Addon| {
            Ok(Report {
                condition: self.condition(&addon, &records)?,
                description: addon.description().to_owned(),
                version: addon.version(),
                edited: addon.edited_copy().is_some(),
                aliases: addon.definition.aliases,
                name: addon.name,
                repository: addon.repository,
            })
        };
        addons.into_iter().map(report).collect()
    }

    pub(super) fn works(&self, addon: &Addon) -> Result<bool> {
        Ok(self.condition(addon, &self.records()?)? == Condition::Healthy)
    }

    fn condition(&self, addon: &Addon, records: &[Record]) -> Result<Condition> {
        let record = match records.iter().find(|record| record.is_of(addon)) {
            Some(record) => record,
            None if addon.definition.presence == Presence::Always => return Ok(Condition::Healthy),
            None => &self.implied_record(addon)?,
        };
        let trouble = match record.state {
            State::Disabled => return Ok(Condition::Disabled),
            State::Enabling => Some("`enable` has not finished".to_owned()),
            State::Enabled => self.trouble(record),
        };
        Ok(trouble.map_or(Condition::Healthy, Condition::Unhealthy))
    }

    fn trouble(&self, record: &Record) -> Option<String> {
        let explained = self.pending(&record.objects, &record.checks).and_then(|pending| {
            let Some(pending) = pending else { return Ok(None) };
            let cause = Watcher::new(&self.client, &[]).look(&record.objects)?.hindered;
            Ok(Some(format!("waiting for {}", cause.unwrap_or(pending))))
        });
        let trouble = explained.unwrap_or_else(|error| Some(format!("{error:#}")))?;
        trouble.lines().next().map(str::to_owned)
    }
}
