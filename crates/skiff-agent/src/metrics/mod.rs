//! The resource metrics API. Each control plane's agent serves it to the API server beside it.

mod api;
mod filter;
mod samples;
mod scraper;
mod server;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use anyhow::Result;
use serde_json::Value;
use skiff_kube::Credentials;
use skiff_spec::layout;

use self::samples::Usages;
use self::server::Server;
use crate::addon::{Addon, State};
use crate::controller::{Context, Objects};
use crate::mirrors::lock;
use crate::paths::{LIVE_PODS, NODES};

#[derive(Default)]
struct Store {
    nodes: Objects,
    pods: Objects,
    /// By node.
    usages: HashMap<String, Usages>,
}

#[derive(Default)]
pub struct Metrics {
    running: Option<Running>,
}

/// Serves and scrapes until it is dropped.
struct Running {
    store: Arc<Mutex<Store>>,
    _server: Server,
    _stop_scraper: mpsc::Sender<()>,
}

impl Addon for Metrics {
    const SWITCH: &str = "skiff-metrics";

    fn enable(&mut self, context: &mut Context<'_>, _settings: &Value) -> Result<State> {
        if context.is_control_plane() {
            let [nodes, pods] = context.watch([NODES, LIVE_PODS])?;
            if let Some(running) = &self.running {
                let mut store = lock(&running.store);
                (store.nodes, store.pods) = (nodes, pods);
            } else {
                self.running = Some(Running::start(Store { nodes, pods, usages: HashMap::new() })?);
            }
        }
        Ok(State::Ready)
    }

    fn disable(&mut self, _context: &mut Context<'_>, _was_on: bool) -> Result<()> {
        self.running = None;
        Ok(())
    }
}

impl Running {
    fn start(store: Store) -> Result<Self> {
        let credentials = Credentials::from_kubeconfig(Path::new(layout::AGENT_KUBECONFIG))?;
        let store = Arc::new(Mutex::new(store));
        // Connections that the aggregator keeps open must not keep old figures alive.
        let served = Arc::downgrade(&store);
        let server = Server::start(Arc::new(move |method, target| {
            served.upgrade().map(|store| api::answer(&lock(&store), method, target))
        }))?;
        let (stop_scraper, stop) = mpsc::channel();
        let filled = Arc::clone(&store);
        thread::spawn(move || scraper::run(&credentials, &filled, &stop));
        Ok(Self { store, _server: server, _stop_scraper: stop_scraper })
    }
}
