//! Relays between the host's network namespace and the cluster's.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use skiff_linux::namespace;
use skiff_net::relay::Listener;
use skiff_spec::plan::{IpFamily, Protocol};
use skiff_spec::{Cause, Fault};

use super::bridge::Bridge;
use crate::native::state::{Network, Node};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Relay {
    protocol: Protocol,
    listen: SocketAddr,
    target: SocketAddr,
    /// Listens on the host and dials in the cluster, rather than the reverse.
    inward: bool,
}

pub struct Ports {
    bridge: Arc<Bridge>,
    open: HashMap<Relay, (Arc<Listener>, JoinHandle<()>)>,
}

impl Ports {
    pub fn new(bridge: &Arc<Bridge>) -> Self {
        Self { bridge: Arc::clone(bridge), open: HashMap::new() }
    }

    /// Opens and closes relays until they are those that `network` and `nodes` list.
    pub fn follow<'a>(&mut self, network: &Network, nodes: impl Iterator<Item = &'a Node>) -> Result<()> {
        let gateway = network.addresses(Network::GATEWAY)[0];
        let outward = network.relays.iter().map(|&target| Relay {
            protocol: Protocol::Tcp,
            listen: (gateway, target.port()).into(),
            target,
            inward: false,
        });
        let wanted: Vec<Relay> = nodes.flat_map(|node| inward(network, node)).chain(outward).collect();
        for (_, (listener, thread)) in self.open.extract_if(|relay, _| !wanted.contains(relay)) {
            listener.close();
            let _ = thread.join();
        }
        for relay in wanted {
            if !self.open.contains_key(&relay) {
                self.open.insert(relay, self.open(relay)?);
            }
        }
        Ok(())
    }

    fn open(&self, relay: Relay) -> Result<(Arc<Listener>, JoinHandle<()>)> {
        let Relay { protocol, listen, target, inward } = relay;
        let bind = || match Listener::bind_one_family(protocol, listen) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                Err(Fault::new(Cause::PortInUse, format!("{listen}/{} is taken", protocol.name())).into())
            }
            bound => bound.with_context(|| format!("cannot listen on {listen}")),
        };
        let listener =
            Arc::new(if inward { bind() } else { namespace::in_network(&self.bridge.namespace, bind) }?);
        let (serving, bridge) = (Arc::clone(&listener), Arc::clone(&self.bridge));
        let thread = std::thread::Builder::new().spawn(move || {
            match if inward { namespace::enter(&bridge.namespace) } else { Ok(()) } {
                Ok(()) => serving.serve(&target.to_string()),
                Err(error) => tracing::warn!("cannot relay {listen}: {error:#}"),
            }
        })?;
        Ok((listener, thread))
    }
}

fn inward<'a>(network: &Network, node: &'a Node) -> impl Iterator<Item = Relay> + use<'a> {
    let (family, addresses) = (network.family, network.addresses(node.number));
    node.ports().map(move |port| {
        let v6 = family == IpFamily::Ipv6 || family == IpFamily::Dual && port.listen_address.is_ipv6();
        Relay {
            protocol: port.protocol,
            listen: (port.listen_address, port.host_port).into(),
            target: (addresses[usize::from(v6)], port.container_port).into(),
            inward: true,
        }
    })
}
