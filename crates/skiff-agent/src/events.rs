//! Tells users, through an Event, why their object is stuck.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;
use skiff_kube::object::{name, uid};
use skiff_kube::{Client, Notice};

/// Says each thing once, however often the work is retried.
#[derive(Default)]
pub struct Warnings {
    last_by_uid: HashMap<String, String>,
}

impl Warnings {
    /// Passes `result` on, after recording an error in it as a warning about `object`.
    pub fn on_error(
        &mut self,
        client: &Client,
        kind: &str,
        object: &Value,
        reason: &str,
        result: Result<()>,
    ) -> Result<()> {
        if let Err(error) = &result {
            let message = format!("{error:#}");
            let notice = Notice { source: "skiff-agent", warning: true, reason, message: &message };
            if self.last_by_uid.get(uid(object)) != Some(&message)
                && client.record(kind, object, notice).is_ok()
            {
                self.last_by_uid.insert(uid(object).to_owned(), message);
            }
        }
        result.with_context(|| format!("{kind} {}", name(object)))
    }

    pub fn forget_all_but<'a>(&mut self, objects: impl IntoIterator<Item = &'a Arc<Value>>) {
        let live: HashSet<_> = objects.into_iter().map(|object| uid(object)).collect();
        self.last_by_uid.retain(|uid, _| live.contains(uid.as_str()));
    }
}
