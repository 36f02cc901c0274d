//! A kubeconfig's contents. Fields that skiff does not know are kept.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value};

const LISTS: [&str; 3] = ["clusters", "users", "contexts"];
const CURRENT: &str = "current-context";

#[derive(Clone, Default, PartialEq)]
pub struct Document(Map<String, Value>);

impl Document {
    pub fn parse(text: &str) -> Result<Self> {
        let fields = match skiff_spec::yaml::parse(text)? {
            Value::Null => Map::new(),
            Value::Object(fields) => fields,
            _ => bail!("it is not a YAML mapping"),
        };
        if let Some(kind) = fields.get("kind") {
            ensure!(kind == "Config" || kind == "", "its kind is {kind}, not \"Config\"");
        }
        for list in LISTS {
            let valid = match fields.get(list) {
                None | Some(Value::Null) => true,
                Some(Value::Array(entries)) => entries.iter().all(Value::is_object),
                Some(_) => false,
            };
            ensure!(valid, "its `{list}` is not a list of entries");
        }
        Ok(Self(fields))
    }

    pub fn to_yaml(&self) -> Result<String> {
        skiff_spec::yaml::to_string(&Value::Object(self.0.clone()))
    }

    /// Replaces entries of the same name, appends the others, and switches the context.
    pub fn merge(&mut self, config: &Value) {
        self.0.entry("apiVersion").or_insert("v1".into());
        self.0.entry("kind").or_insert("Config".into());
        for list in LISTS {
            let mut entries = self.0.get(list).and_then(Value::as_array).cloned().unwrap_or_default();
            for new in config[list].as_array().into_iter().flatten() {
                match entries.iter_mut().find(|entry| entry["name"] == new["name"]) {
                    Some(entry) => entry.clone_from(new),
                    None => entries.push(new.clone()),
                }
            }
            self.0.insert(list.to_owned(), entries.into());
        }
        self.0.insert(CURRENT.to_owned(), config[CURRENT].clone());
    }

    pub fn ca_of(&self, cluster: &str) -> Option<&str> {
        let entry = self.0.get("clusters")?.as_array()?.iter().find(|entry| entry["name"] == cluster)?;
        entry["cluster"]["certificate-authority-data"].as_str()
    }

    pub fn remove(&mut self, cluster: &str, user: &str, context: &str) {
        for (list, name) in LISTS.into_iter().zip([cluster, user, context]) {
            if let Some(Value::Array(entries)) = self.0.get_mut(list) {
                entries.retain(|entry| entry["name"] != name);
            }
        }
        if self.0.get(CURRENT).is_some_and(|current| current == context) {
            self.0.remove(CURRENT);
        }
    }
}
