//! Controllers that work only while a ConfigMap in `kube-system` switches them on.
//!
//! Each node reports in the annotation `skiff.internal/<ConfigMap>` of its Node: `ready <resourceVersion>`,
//! `waiting: <why>` or `failed: <why>`. The annotation goes when the node has cleaned up.

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::ResourceExt;
use serde_json::json;
use skiff_spec::node::NodeSpec;

use crate::controller::{Context, Controller};
use crate::object::Object;
use crate::{api, nodes};

pub const NAMESPACE: &str = "kube-system";

pub enum State {
    Ready,
    /// For something that will trigger the controller when it comes.
    Waiting(String),
    /// Until the user changes something.
    Failed(anyhow::Error),
}

pub trait Addon {
    const CONFIG_MAP: &str;

    async fn enable(&mut self, context: &mut Context, spec: &NodeSpec, settings: &ConfigMap)
    -> Result<State>;

    /// `was_on` holds until one call has succeeded since the add-on was last on.
    async fn disable(&mut self, context: &mut Context, spec: &NodeSpec, was_on: bool) -> Result<()>;
}

/// The value of `key` in a ConfigMap, or nothing.
pub fn setting<'a>(settings: &'a ConfigMap, key: &str) -> &'a str {
    settings.data.as_ref().and_then(|data| data.get(key)).map_or("", String::as_str)
}

pub struct AddonController<A> {
    spec: &'static NodeSpec,
    addon: A,
    /// Ahead of the informer, which may not show the last report yet.
    was_on: bool,
}

impl<A: Default> AddonController<A> {
    pub fn new(spec: &'static NodeSpec) -> Self {
        Self { spec, addon: A::default(), was_on: false }
    }
}

impl<A: Addon> Controller for AddonController<A> {
    const NAME: &str = A::CONFIG_MAP;

    async fn reconcile(&mut self, context: &mut Context) -> Result<()> {
        let settings = context.get::<ConfigMap>(NAMESPACE, A::CONFIG_MAP).await?;
        let nodes = context.list::<Node>().await?;
        let node = nodes::own(&nodes, self.spec)?;
        let key = format!("skiff.internal/{}", A::CONFIG_MAP);
        let reported = node.annotation(&key);

        let (report, outcome) = if let Some(settings) = settings {
            self.was_on = true;
            let (report, outcome) = match self.addon.enable(context, self.spec, &settings).await {
                Ok(State::Ready) => {
                    (format!("ready {}", settings.resource_version().unwrap_or_default()), Ok(()))
                }
                Ok(State::Waiting(why)) => (format!("waiting: {why}"), Ok(())),
                Ok(State::Failed(why)) => (format!("failed: {why:#}"), Ok(())),
                Err(error) => (format!("waiting: {error:#}"), Err(error)),
            };
            (Some(report), outcome)
        } else {
            self.addon.disable(context, self.spec, self.was_on || reported.is_some()).await?;
            self.was_on = false;
            (None, Ok(()))
        };
        if report.as_deref() != reported {
            api::patch(&context.client, node, "status", json!({"metadata": {"annotations": {key: report}}}))
                .await?;
        }
        outcome
    }
}
