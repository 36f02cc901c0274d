//! What an informer stores for each object.
//!
//! An object is trimmed to the fields that controllers read, and only then parsed. So it takes little memory, and a
//! field that another Kubernetes version writes differently, or a time that `k8s-openapi` cannot hold, does no harm.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use super::Watched;

/// A copy of the whole object, which `kubectl apply` leaves.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Debug, Clone, Deserialize)]
#[serde(from = "Value")]
pub struct Entry {
    /// Only what the watcher and the store go by.
    metadata: ObjectMeta,
    /// As the API server sent it, until it is decoded.
    json: Value,
    /// The typed object. It stays absent if it cannot be parsed.
    pub object: Option<Arc<dyn Any + Send + Sync>>,
}

impl Entry {
    pub fn key(&self) -> (Option<&str>, Option<&str>) {
        (self.metadata.namespace.as_deref(), self.metadata.name.as_deref())
    }
}

impl From<Value> for Entry {
    fn from(json: Value) -> Self {
        let field = |key| json["metadata"][key].as_str().map(String::from);
        let metadata = ObjectMeta {
            name: Some(field("name").unwrap_or_default()),
            namespace: field("namespace"),
            resource_version: field("resourceVersion"),
            ..ObjectMeta::default()
        };
        Self { metadata, json, object: None }
    }
}

impl Resource for Entry {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Turns entries into objects of one type.
pub struct Decoder {
    kind: String,
    fields: Value,
    parse: fn(Value) -> serde_json::Result<Arc<dyn Any + Send + Sync>>,
}

impl Decoder {
    pub fn new<K: Watched>() -> Self {
        let mut fields =
            json!({"metadata": {"name": true, "namespace": true, "uid": true, "resourceVersion": true}});
        json_patch::merge(&mut fields, &K::fields());
        Self {
            kind: K::resource().kind,
            fields,
            parse: |json| Ok(Arc::new(serde_json::from_value::<K>(json)?)),
        }
    }

    pub fn decode(&self, entry: &mut Entry) {
        let mut json = entry.json.take();
        trim(&mut json, &self.fields);
        if let Some(Value::Object(annotations)) = json.pointer_mut("/metadata/annotations") {
            annotations.remove(LAST_APPLIED);
        }
        match (self.parse)(json) {
            Ok(object) => entry.object = Some(object),
            Err(error) => {
                let (namespace, name) = entry.key();
                warn!(namespace, name, "skipping a {} that cannot be read: {error}", self.kind);
            }
        }
    }
}

/// Removes from `value` what `fields` does not list.
fn trim(value: &mut Value, fields: &Value) {
    match (value, fields) {
        (Value::Array(items), Value::Object(_)) => items.iter_mut().for_each(|item| trim(item, fields)),
        (Value::Object(present), Value::Object(kept)) => {
            present.retain(|key, _| kept.contains_key(key));
            present.iter_mut().for_each(|(key, inner)| trim(inner, &fields[key]));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Node, Pod};
    use kube::core::ObjectList;
    use proptest::prelude::*;

    use super::*;
    use crate::informer::received;

    #[test]
    fn what_no_controller_reads_is_dropped_before_it_can_fail() {
        let pod = json!({
            "metadata": {"name": "a", "managedFields": [{"time": "9999-12-31T23:59:59Z"}]},
            "spec": {"nodeName": "n", "volumes": "from a later version", "containers": [{"image": "big"}]},
        });
        assert!(serde_json::from_value::<Pod>(pod.clone()).is_err());
        let Pod { metadata, spec, .. } = Pod::clone(&received(pod));
        let spec = spec.unwrap();
        assert_eq!((metadata.managed_fields, spec.node_name), (None, Some("n".to_owned())));
        assert_eq!(spec.containers[0].image, None);
    }

    #[test]
    fn an_object_that_cannot_be_read_costs_no_other() {
        let items =
            json!([{"metadata": {"name": "a"}, "spec": {"podCIDRs": 7}}, {"metadata": {"name": "b"}}]);
        let mut list: ObjectList<Entry> = serde_json::from_value(json!({"items": items})).unwrap();
        list.iter_mut().for_each(|entry| Decoder::new::<Node>().decode(entry));
        assert_eq!(list.iter().map(|entry| entry.object.is_some()).collect::<Vec<_>>(), [false, true]);
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf =
            prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), "a?".prop_map(Value::from)];
        leaf.prop_recursive(4, 24, 4, |inner| {
            let key = "metadata|name|annotations|spec|containers|status|other";
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((key, inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_json_is_an_entry_that_the_store_can_hold(json in any_json()) {
            let mut entry = Entry::from(json);
            Decoder::new::<Pod>().decode(&mut entry);
            prop_assert!(entry.metadata.name.is_some() && entry.json.is_null());
        }
    }
}
