//! What `enable` made. It is kept in the cluster, so it stops, starts and is restored with the objects it names.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skiff_kube::object::{self, text};

use super::edits::Fields;
use super::effects::Effects;
use super::health::Check;
use super::{Engine, Identity};
use crate::Addon;
use crate::addon::definition::Presence;
use crate::arguments::{Values, complete};

const FORMAT: u64 = 1;
/// Secrets, because arguments may be passwords.
const COLLECTION: &str = "/api/v1/namespaces/kube-system/secrets";
const TYPE: &str = "skiff.internal/addon";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum State {
    #[default]
    Disabled,
    /// `enable` is at work, or was killed.
    Enabling,
    Enabled,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Record {
    pub name: String,
    pub repository: String,
    pub state: State,
    /// Those that were given.
    pub arguments: Values,
    /// Only another add-on has asked for it, and `arguments` are that one's.
    pub only_required: bool,
    pub requires: Vec<String>,
    /// In the order in which they were made.
    pub objects: Vec<Identity>,
    /// Its other objects, which need not exist: a chart's hooks, and what was kept for the user's sake.
    pub leftovers: Vec<Identity>,
    pub fields: Fields,
    pub effects: Effects,
    pub checks: Vec<Check>,
    /// The folder of an add-on that is made of hooks.
    pub hooks: Option<PathBuf>,
}

impl Record {
    pub(super) fn is_on(&self) -> bool {
        self.state != State::Disabled
    }

    pub(super) fn is_of(&self, addon: &Addon) -> bool {
        self.name == addon.name && self.repository == addon.repository
    }

    fn from_secret(secret: &Value) -> Result<Self> {
        let decode = || {
            let stored: Value =
                serde_json::from_slice(&BASE64_STANDARD.decode(text(secret, "/data/record"))?)?;
            ensure!(stored["format"] == FORMAT, "a newer skiff wrote it; upgrade this one");
            Ok(serde_json::from_value(stored)?)
        };
        decode().with_context(|| format!("cannot read the Secret kube-system/{}", object::name(secret)))
    }
}

fn secret_name(addon: &str) -> String {
    format!("skiff-addon-{addon}")
}

impl Engine<'_> {
    pub(super) fn records(&self) -> Result<Vec<Record>> {
        let selector = format!("type={TYPE}");
        let path = skiff_kube::url::with_query(COLLECTION, &[("fieldSelector", &selector)]);
        let secrets = self.client.list(&path).context("cannot read which add-ons are enabled")?;
        secrets.iter().map(Record::from_secret).collect()
    }

    pub(super) fn record(&self, name: &str) -> Result<Option<Record>> {
        Ok(self.records()?.into_iter().find(|record| record.name == name))
    }

    /// What stands for a record when there is none: a new cluster has the objects of its initial add-ons.
    pub(super) fn implied_record(&self, addon: &Addon) -> Result<Record> {
        let mut record =
            Record { name: addon.name.clone(), repository: addon.repository.clone(), ..Record::default() };
        if addon.definition.presence == Presence::Initially {
            let template = self.template(addon, complete(&addon.definition.arguments, &Values::new())?)?;
            record.objects = self.render_objects(&template, true)?.main.iter().map(Identity::of).collect();
            if !record.objects.is_empty() {
                record.state = State::Enabled;
            }
        }
        Ok(record)
    }

    pub(super) fn save(&self, record: &Record) -> Result<()> {
        let mut stored = serde_json::to_value(record)?;
        stored["format"] = FORMAT.into();
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": TYPE,
            "metadata": {"namespace": "kube-system", "name": secret_name(&record.name)},
            "data": {"record": BASE64_STANDARD.encode(stored.to_string())},
        });
        self.client.apply(&secret, "skiff").context("cannot record the add-on in the cluster").map(drop)
    }

    pub(super) fn forget(&self, name: &str) -> Result<()> {
        self.client.delete(&format!("{COLLECTION}/{}", secret_name(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(stored: &str) -> Result<Record> {
        Record::from_secret(&json!({"data": {"record": BASE64_STANDARD.encode(stored)}}))
    }

    #[test]
    fn format_1_is_read_and_a_newer_one_is_refused() {
        let stored = include_str!("../../fixtures/record-1.json");
        let record = read(stored).unwrap();
        assert_eq!(record.state, State::Enabled);
        assert_eq!(record.objects[1].to_string(), "Deployment container-registry/registry");
        assert_eq!((record.effects.ports[0].host_port, record.checks.len()), (32000, 1));
        let error = read(&stored.replace(r#""format": 1"#, r#""format": 2"#)).unwrap_err();
        assert!(format!("{error:#}").contains("newer skiff"));
    }
}
