//! Keeps nodes in step when an engine stops several at once, with no skiff to lead them.
//!
//! A node listens on one port for each stage, from the start of its shutdown until it has finished that stage.
//! Another node waits by connecting: the kernel resets the connection when the port closes.

use std::io::Read;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use skiff_net::relay;
use skiff_spec::shutdown::Stage;

/// How much later than this node another may have been told to stop.
const SKEW: Duration = Duration::from_millis(300);
/// The name of a node that has stopped may take long to fail to resolve, and its address does not answer.
const DIAL_LIMIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Peers {
    names: Vec<String>,
    listeners: Vec<(Stage, TcpListener)>,
}

fn port(stage: Stage) -> u16 {
    match stage {
        Stage::Workloads => 6451,
        Stage::Critical => 6452,
    }
}

impl Peers {
    /// Shows the other nodes that this one has begun to shut down.
    pub fn announce() -> Self {
        // A node with no plan has failed to boot, and runs no pods.
        let Ok(spec) = crate::init::read_spec() else { return Self::default() };
        let others = spec.plan.kubernetes_nodes().filter(|node| node.name != spec.name);
        let names: Vec<_> = others.map(|node| node.name.clone()).collect();
        if names.is_empty() {
            return Self::default();
        }
        let listen = |stage| {
            let listener = relay::on_every_address(|address| TcpListener::bind((address, port(stage))));
            Some((stage, listener.ok()?))
        };
        let listeners = Stage::ALL.into_iter().filter_map(listen).collect();
        std::thread::sleep(SKEW);
        Self { names, listeners }
    }

    /// Waits, until `end` at most, for the other nodes that are shutting down to finish `stage` too.
    pub fn finish(&mut self, stage: Stage, end: Instant) {
        self.listeners.retain(|(own, _)| *own != stage);
        let (found, connections) = mpsc::channel();
        for name in self.names.clone() {
            let found = found.clone();
            let _ = std::thread::Builder::new().spawn(move || {
                let addresses = (name.as_str(), port(stage)).to_socket_addrs().into_iter().flatten();
                let mut dialled =
                    addresses.filter_map(|address| TcpStream::connect_timeout(&address, DIAL_LIMIT).ok());
                dialled.next().map(|connection| found.send(connection))
            });
        }
        drop(found);
        while let Ok(mut connection) = connections.recv_timeout(DIAL_LIMIT) {
            // This fails if no time is left.
            if connection.set_read_timeout(Some(end.saturating_duration_since(Instant::now()))).is_ok() {
                let _ = connection.read(&mut [0]);
            }
        }
    }
}
