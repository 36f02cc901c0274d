//! Records Events about objects.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::SystemTime;

use anyhow::Result;
use serde_json::{Value, json};

use crate::object::{name, namespace, uid};
use crate::{ApiError, Client};

/// Something that `kubectl describe` should show.
#[derive(Debug, Clone, Copy)]
pub struct Notice<'a> {
    /// The component that speaks.
    pub source: &'a str,
    pub warning: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

impl Client {
    /// Records `notice` about `object`, whose `kind` is given because items of a list do not carry it.
    pub fn record(&self, kind: &str, object: &Value, notice: Notice<'_>) -> Result<()> {
        self.create_event(json!({"generateName": name(object)}), ("v1", kind), object, notice)
    }

    /// Records `notice` unless it is there already, so that several nodes may say the same thing.
    pub fn record_once(
        &self,
        api_version: &str,
        kind: &str,
        object: &Value,
        notice: Notice<'_>,
    ) -> Result<()> {
        let mut hasher = DefaultHasher::new();
        (uid(object), notice.reason, notice.message).hash(&mut hasher);
        let metadata = json!({"name": format!("{:.200}{:x}", name(object), hasher.finish())});
        let created = self.create_event(metadata, (api_version, kind), object, notice);
        ApiError::allow(ApiError::CONFLICT, created).map(drop)
    }

    fn create_event(
        &self,
        metadata: Value,
        (api_version, kind): (&str, &str),
        object: &Value,
        notice: Notice<'_>,
    ) -> Result<()> {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let event = json!({
            "metadata": metadata,
            "involvedObject": {
                "apiVersion": api_version,
                "kind": kind,
                "namespace": namespace(object),
                "name": name(object),
                "uid": object["metadata"]["uid"],
            },
            "type": if notice.warning { "Warning" } else { "Normal" },
            "reason": notice.reason,
            "message": notice.message,
            "source": {"component": notice.source},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let home = Some(namespace(object)).filter(|home| !home.is_empty()).unwrap_or("default");
        self.create(&format!("/api/v1/namespaces/{home}/events"), &event).map(drop)
    }
}
