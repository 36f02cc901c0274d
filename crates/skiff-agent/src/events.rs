//! Tells users, through an Event, why their object is stuck or which of its settings has no effect.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;
use skiff_kube::object::{name, uid};
use skiff_kube::{Client, Notice};

use crate::controller::log;

/// Says each thing once, however often the work is retried.
#[derive(Default)]
pub struct Warnings {
    said_by_uid: HashMap<String, HashSet<String>>,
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
        self.say(
            client,
            ("v1", kind),
            object,
            result.as_ref().err().map(|error| (reason, format!("{error:#}"))),
        );
        result.with_context(|| format!("{kind} {}", name(object)))
    }

    /// Records each reason and message as a warning about `object`.
    pub fn say<'r>(
        &mut self,
        client: &Client,
        (api_version, kind): (&str, &str),
        object: &Value,
        warnings: impl IntoIterator<Item = (&'r str, String)>,
    ) {
        for (reason, message) in warnings {
            let said = self.said_by_uid.entry(uid(object).to_owned()).or_default();
            if said.contains(&message) {
                continue;
            }
            let notice = Notice { source: "skiff-agent", warning: true, reason, message: &message };
            match client.record_once(api_version, kind, object, notice) {
                Ok(()) => drop(said.insert(message)),
                Err(error) => {
                    log(format_args!("cannot record an event about {kind} {}: {error:#}", name(object)))
                }
            }
        }
    }

    pub fn forget_all_but<'a>(&mut self, objects: impl IntoIterator<Item = &'a Arc<Value>>) {
        let live: HashSet<_> = objects.into_iter().map(|object| uid(object)).collect();
        self.said_by_uid.retain(|uid, _| live.contains(uid.as_str()));
    }
}
