//! Controllers that work only while a ConfigMap in `kube-system` switches them on.
//!
//! Each node reports in the annotation `skiff.internal/<ConfigMap>` of its Node: `ready <resourceVersion>`,
//! `waiting: <why>` or `failed: <why>`. The annotation goes when the node has cleaned up.

use anyhow::Result;
use serde_json::{Value, json};
use skiff_kube::object::{annotation, name, resource_version};

use crate::controller::{Context, Controller, NotYet};
use crate::nodes;
use crate::paths::NODES;

pub enum State {
    Ready,
    /// For something that will wake the controller when it comes.
    Waiting(String),
    /// Until the user changes something.
    Failed(anyhow::Error),
}

pub trait Addon: Send {
    /// The name of the ConfigMap.
    const SWITCH: &str;

    /// `settings` is the ConfigMap's data.
    fn enable(&mut self, context: &mut Context<'_>, settings: &Value) -> Result<State>;

    /// `was_on` holds until one call has succeeded since the add-on was last on.
    fn disable(&mut self, context: &mut Context<'_>, was_on: bool) -> Result<()>;
}

#[derive(Default)]
pub struct Switched<A> {
    addon: A,
    /// Ahead of the mirror, which may not show the last report yet.
    was_on: bool,
}

impl<A: Addon> Controller for Switched<A> {
    fn name(&self) -> &'static str {
        A::SWITCH
    }

    fn reconcile(&mut self, context: &mut Context<'_>) -> Result<()> {
        let path =
            format!("/api/v1/namespaces/kube-system/configmaps?fieldSelector=metadata.name%3D{}", A::SWITCH);
        let [switches, nodes] = context.watch([&path, NODES])?;
        let node = nodes::own(&nodes, &context.spec.name)?;
        let key = format!("skiff.internal/{}", A::SWITCH);
        let reported = annotation(node, &key);

        let (report, outcome) = if let Some(switch) = switches.first() {
            self.was_on = true;
            let state = self.addon.enable(context, &switch["data"]);
            let report = match &state {
                Ok(State::Ready) => format!("ready {}", resource_version(switch)),
                Ok(State::Waiting(why)) => format!("waiting: {why}"),
                Ok(State::Failed(why)) => format!("failed: {why:#}"),
                Err(error) if error.is::<NotYet>() => return state.map(drop),
                Err(error) => format!("waiting: {error:#}"),
            };
            (Some(report), state.map(drop))
        } else {
            self.addon.disable(context, self.was_on || reported.is_some())?;
            self.was_on = false;
            (None, Ok(()))
        };
        if report.as_deref() != reported {
            let patch = json!({"metadata": {"annotations": {key: report}}});
            context.client.merge_patch(&format!("{NODES}/{}/status", name(node)), &patch)?;
        }
        outcome
    }
}
