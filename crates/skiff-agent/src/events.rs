//! Tells users, through an Event, why their object is stuck or which of its settings has no effect.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use kube::{Client, Resource};
use tracing::warn;

use crate::api;

/// Records each warning once, however often the work is retried.
#[derive(Default)]
pub struct Warnings {
    recorded_by_uid: HashMap<String, HashSet<String>>,
}

impl Warnings {
    pub async fn record(&mut self, client: &Client, object: &ObjectReference, reason: &str, message: &str) {
        let recorded = self.recorded_by_uid.entry(object.uid.clone().unwrap_or_default()).or_default();
        if recorded.contains(message) {
            return;
        }
        match api::create(client, &event(object, reason, message)).await {
            Ok(_) => {
                recorded.insert(message.to_owned());
            }
            Err(error) => warn!(kind = object.kind, name = object.name, "cannot record an event: {error:#}"),
        }
    }

    /// Forgets the objects that are gone.
    pub fn retain<'a>(&mut self, uids: impl IntoIterator<Item = &'a str>) {
        let live: HashSet<_> = uids.into_iter().collect();
        self.recorded_by_uid.retain(|uid, _| live.contains(uid.as_str()));
    }
}

pub fn uids<K: Resource>(objects: &[Arc<K>]) -> impl Iterator<Item = &str> {
    objects.iter().filter_map(|object| object.meta().uid.as_deref())
}

/// Its name follows from what it says, so that it appears once even if several nodes record it. kube's `Recorder`
/// names events by their time.
fn event(object: &ObjectReference, reason: &str, message: &str) -> Event {
    let mut hasher = DefaultHasher::new();
    (object.uid.as_deref().unwrap_or_default(), reason, message).hash(&mut hasher);
    let now = Time(Timestamp::now());
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{:.200}{:x}", object.name.as_deref().unwrap_or_default(), hasher.finish())),
            namespace: Some(object.namespace.clone().unwrap_or_else(|| "default".to_owned())),
            ..ObjectMeta::default()
        },
        involved_object: object.clone(),
        type_: Some("Warning".to_owned()),
        reason: Some(reason.to_owned()),
        message: Some(message.to_owned()),
        source: Some(EventSource { component: Some("skiff-agent".to_owned()), host: None }),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        count: Some(1),
        ..Event::default()
    }
}
