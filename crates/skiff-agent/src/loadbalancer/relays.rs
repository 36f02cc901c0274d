//! Relays from the node's published ports to Services, for hosts that cannot reach node addresses.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;

use anyhow::{Context, Result};
use skiff_net::relay::Listener;
use skiff_spec::plan::Protocol;

use crate::controller::try_all;
use crate::task::Task;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Forward {
    pub protocol: Protocol,
    pub from: SocketAddr,
    pub to: SocketAddr,
}

#[derive(Default)]
pub struct Relays {
    running: HashMap<Forward, Task>,
}

impl Relays {
    /// Runs exactly the relays in `wanted`.
    pub async fn run(&mut self, wanted: &HashSet<Forward>) -> Result<()> {
        // A port that now leads elsewhere has to be free before it is bound again.
        for (_, task) in self.running.extract_if(|forward, _| !wanted.contains(forward)) {
            task.stop().await;
        }
        try_all(wanted.iter().map(|forward| {
            if !self.running.contains_key(forward) {
                self.running.insert(*forward, start(*forward)?);
            }
            Ok(())
        }))
    }
}

fn start(Forward { protocol, from, to }: Forward) -> Result<Task> {
    let listener = Listener::bind(protocol, from).with_context(|| format!("cannot listen on {from}"))?;
    Ok(Task::spawn(async move {
        if let Err(error) = listener.relay(&to.to_string()).await {
            tracing::warn!("cannot relay to {to}: {error}");
        }
    }))
}
