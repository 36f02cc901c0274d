//! A reference to one object of any kind.

use std::fmt;

use anyhow::Result;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::core::{GroupVersion, ObjectMeta};
use kube::discovery::Scope;
use kube::error::DiscoveryError;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skiff_kube::ApiError;
use skiff_kube::blocking::{Api, Client};

/// It is written this way in `addon.yaml` and in stored records.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub(crate) fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let [api_version, kind, namespace, name] = [api_version, kind, namespace, name].map(str::to_owned);
        Self { api_version, kind, namespace, name }
    }

    pub(crate) fn of<K: kube::Resource<DynamicType = ()>>(object: &K) -> Self {
        Self::with_metadata(&K::api_version(&()), &K::kind(&()), object.meta())
    }

    pub(crate) fn with_metadata(api_version: &str, kind: &str, metadata: &ObjectMeta) -> Self {
        let [namespace, name] = [&metadata.namespace, &metadata.name].map(|it| it.as_deref().unwrap_or(""));
        Self::new(api_version, kind, namespace, name)
    }

    pub(crate) fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// For a kind that has namespaces.
    pub(crate) fn namespace_or_default(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { &self.namespace }
    }

    /// Whether its kind has namespaces, and where its objects are. The error may be one of [`is_unserved`].
    pub(crate) fn discover(&self, client: &Client) -> Result<(bool, Api<DynamicObject>)> {
        let kind = self.api_version.parse::<GroupVersion>()?.with_kind(&self.kind);
        let (resource, scope) = client.discover(&kind)?;
        let namespace = (scope == Scope::Namespaced).then(|| self.namespace_or_default());
        Ok((namespace.is_some(), client.dynamic(&resource, namespace)))
    }

    /// `None` also when the cluster does not serve its kind.
    pub(crate) fn get(&self, client: &Client) -> Result<Option<DynamicObject>> {
        self.if_present(client, Api::get)
    }

    /// It need not exist.
    pub(crate) fn delete(&self, client: &Client) -> Result<()> {
        self.if_present(client, Api::delete)?;
        Ok(())
    }

    /// An object that does not exist needs no patch.
    pub(crate) fn merge_patch(&self, client: &Client, patch: &Value) -> Result<()> {
        self.if_present(client, |api, name| api.merge_patch(name, patch.clone()))?;
        Ok(())
    }

    /// Applies `document` on the server, and returns what the object becomes.
    pub(crate) fn apply(
        &self,
        client: &Client,
        document: &Value,
        params: &PatchParams,
    ) -> Result<DynamicObject> {
        self.discover(client)?.1.patch(&self.name, params, &Patch::Apply(document.clone()))
    }

    fn if_present<T>(
        &self,
        client: &Client,
        request: impl FnOnce(&Api<DynamicObject>, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        match self.discover(client).and_then(|(_, api)| request(&api, &self.name)) {
            Err(error) if is_unserved(&error) => Ok(None),
            answer => answer.map(Some),
        }
    }
}

/// Whether the cluster lacks the group, the kind or the object that was asked for.
pub(crate) fn is_unserved(error: &anyhow::Error) -> bool {
    ApiError::has_code(error, ApiError::NOT_FOUND)
        || matches!(error.downcast_ref(), Some(kube::Error::Discovery(DiscoveryError::MissingKind(_))))
}

/// The same object, in whichever version of its group.
impl PartialEq for ObjectRef {
    fn eq(&self, other: &Self) -> bool {
        (self.group(), &self.kind, &self.namespace, &self.name)
            == (other.group(), &other.kind, &other.namespace, &other.name)
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}
