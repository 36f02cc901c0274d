//! Relays from the node's published ports to Services, for hosts that cannot reach node addresses.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use skiff_net::relay::Listener;
use skiff_spec::plan::Protocol;

use crate::controller::try_all;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Path {
    pub protocol: Protocol,
    pub from: SocketAddr,
    pub to: SocketAddr,
}

#[derive(Default)]
pub struct Relays {
    running: HashMap<Path, Relay>,
}

impl Relays {
    /// Runs exactly the relays in `wanted`.
    pub fn run(&mut self, wanted: &HashSet<Path>) -> Result<()> {
        self.running.retain(|path, _| wanted.contains(path));
        try_all(wanted.iter().map(|path| {
            if !self.running.contains_key(path) {
                self.running.insert(*path, Relay::start(*path)?);
            }
            Ok(())
        }))
    }
}

/// Frees its port when it is dropped.
struct Relay {
    listener: Arc<Listener>,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    fn start(path: Path) -> Result<Self> {
        let listener = Listener::bind(path.protocol, path.from)
            .with_context(|| format!("cannot listen on {}", path.from))?;
        let listener = Arc::new(listener);
        let serving = Arc::clone(&listener);
        Ok(Self { listener, thread: Some(thread::spawn(move || serving.serve(&path.to.to_string()))) })
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.listener.close();
        drop(self.thread.take().map(JoinHandle::join));
    }
}
