//! The resource metrics API. Each control plane's agent serves it to the API server beside it.

mod api;
mod filter;
mod samples;
mod scraper;
mod server;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use skiff_spec::node::NodeSpec;

use self::samples::Usages;
use crate::addon::{Addon, State};
use crate::controller::Context;
use crate::nodes;
use crate::task::Task;

#[derive(Default)]
struct Store {
    nodes: Vec<Arc<Node>>,
    pods: Vec<Arc<Pod>>,
    /// By node.
    usages: HashMap<String, Usages>,
}

#[derive(Default)]
pub struct Metrics {
    store: Rc<RefCell<Store>>,
    /// The server and the scraper.
    tasks: Option<[Task; 2]>,
}

impl Addon for Metrics {
    const CONFIG_MAP: &str = "skiff-metrics";

    async fn enable(
        &mut self,
        context: &mut Context,
        spec: &NodeSpec,
        _settings: &ConfigMap,
    ) -> Result<State> {
        if !nodes::is_control_plane(spec) {
            return Ok(State::Ready);
        }
        let (nodes, pods) = (context.list().await?, context.list().await?);
        self.store.replace_with(|store| Store { nodes, pods, usages: std::mem::take(&mut store.usages) });
        if self.tasks.is_none() {
            let server = server::start(Rc::clone(&self.store)).await?;
            self.tasks = Some([server, Task::spawn(scraper::run(Rc::clone(&self.store)))]);
        }
        Ok(State::Ready)
    }

    async fn disable(&mut self, _context: &mut Context, _spec: &NodeSpec, _was_on: bool) -> Result<()> {
        *self = Self::default();
        Ok(())
    }
}
