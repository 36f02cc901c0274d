//! Which add-ons are enabled, and whether they work now.

use anyhow::Result;

use crate::addon::definition::Presence;
use crate::health;
use crate::health::monitor::PodMonitor;
use crate::record::{Record, State};
use crate::render::implied_record;
use crate::target::Target;
use crate::{Addon, Catalog};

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

pub(crate) fn reports(target: &Target<'_>, catalog: &Catalog, only: Option<&str>) -> Result<Vec<Report>> {
    let records = Record::list(&target.client)?;
    let mut addons: Vec<_> = catalog.addons().cloned().collect();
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
            condition: condition(target, &addon, &records)?,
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

pub(super) fn works(target: &Target<'_>, addon: &Addon) -> Result<bool> {
    Ok(condition(target, addon, &Record::list(&target.client)?)? == Condition::Healthy)
}

fn condition(target: &Target<'_>, addon: &Addon, records: &[Record]) -> Result<Condition> {
    let record = match records.iter().find(|record| record.is_of(addon)) {
        Some(record) => record,
        None if addon.definition.presence == Presence::Always => return Ok(Condition::Healthy),
        None => &implied_record(target, addon)?,
    };
    let trouble = match record.state {
        State::Disabled => return Ok(Condition::Disabled),
        State::Enabling => Some("`enable` has not finished".to_owned()),
        State::Enabled => trouble(target, record).unwrap_or_else(|error| Some(format!("{error:#}"))),
    };
    let first_line = trouble.as_deref().and_then(|trouble| trouble.lines().next());
    Ok(first_line.map_or(Condition::Healthy, |line| Condition::Unhealthy(line.to_owned())))
}

fn trouble(target: &Target<'_>, record: &Record) -> Result<Option<String>> {
    let Some(pending) = health::pending(target, &record.objects, &record.checks)? else { return Ok(None) };
    let cause = PodMonitor::new(&target.client).look(&record.objects)?.problem;
    Ok(Some(format!("waiting for {}", cause.unwrap_or(pending))))
}
