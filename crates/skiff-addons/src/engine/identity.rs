//! Which object is meant.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skiff_kube::object::{self, text};
use skiff_kube::{ApiError, Client};

pub(super) const DEFINITION: &str = "CustomResourceDefinition";
pub(super) const CLAIM: &str = "PersistentVolumeClaim";
pub(super) const NAMESPACE: &str = "Namespace";
pub(super) const VOLUME: &str = "PersistentVolume";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Identity {
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl Identity {
    pub(super) fn of(object: &Value) -> Self {
        Self::listed(text(object, "/apiVersion"), text(object, "/kind"), object)
    }

    /// Of an item in a list, which does not say what kind it is.
    pub(super) fn listed(api_version: &str, kind: &str, item: &Value) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            namespace: object::namespace(item).to_owned(),
            name: object::name(item).to_owned(),
        }
    }

    pub(super) fn pod(item: &Value) -> Self {
        Self::listed("v1", "Pod", item)
    }

    pub(super) fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Where it lives; `None` when the cluster does not serve its kind.
    pub(super) fn path(&self, client: &Client) -> Result<Option<String>> {
        let metadata = json!({"name": self.name, "namespace": self.namespace});
        let object = json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata});
        ApiError::allow(ApiError::NOT_FOUND, client.path_of(&object))
    }

    pub(super) fn get(&self, client: &Client) -> Result<Option<Value>> {
        self.path(client)?.map_or(Ok(None), |path| client.get_opt(&path))
    }

    pub(super) fn delete(&self, client: &Client) -> Result<()> {
        self.path(client)?.map_or(Ok(()), |path| client.delete(&path))
    }

    /// An object that does not exist needs no patch.
    pub(super) fn patch(&self, client: &Client, merge: &Value) -> Result<()> {
        let Some(path) = self.path(client)? else { return Ok(()) };
        ApiError::allow(ApiError::NOT_FOUND, client.merge_patch(&path, merge)).map(drop)
    }
}

/// The same object, in whichever version of its group.
impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        (self.group(), &self.kind, &self.namespace, &self.name)
            == (other.group(), &other.kind, &other.namespace, &other.name)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}
