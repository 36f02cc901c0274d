//! The host's ports that lead to an add-on.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use serde_json::{Value, json};
use skiff_provider::Machine;
use skiff_spec::plan::{PortMapping, Protocol};
use skiff_spec::{Cause, Fault};

use super::Engine;
use crate::addon::definition::Port;
use crate::arguments::networks;

const LOOPBACK: Ipv4Addr = Ipv4Addr::LOCALHOST;
/// Where ports of any number are taken from: below both node ports and those of outgoing connections.
const ANY_PORT: std::ops::Range<u16> = 28000..30000;

impl Engine<'_> {
    /// Loopback, unless the engine is on another machine, whose loopback is out of reach.
    pub(super) fn listen_address(&self) -> IpAddr {
        Machine(self.cluster.record.provider).reachable(LOOPBACK.into())
    }

    /// The routes that the host needs to reach the nodes and `ranges`; `None` if none would do.
    pub(super) fn plan_routes(&self, ranges: &[String], current: &[IpNet]) -> Result<Option<Vec<IpNet>>> {
        let addresses = self
            .cluster
            .run(self.control_plane()?, &["ip", "-brief", "address", "show", "eth0", "scope", "global"])?;
        let mut subnets: Vec<IpNet> =
            addresses.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        subnets.retain(is_on_link);
        let mut outside = Vec::new();
        for range in ranges {
            outside.extend(networks(range).with_context(|| format!("routes: {range:?} is not a range"))?);
        }
        outside.retain(|network| !subnets.iter().any(|subnet| subnet.contains(network)));
        // Setting the routes that are there already tells whether the provider can route.
        let reachable = !subnets.is_empty()
            && (outside.is_empty() || self.reopen()?.set_routes(current, self.reporter)?);
        Ok(reachable.then_some(outside))
    }

    /// Chooses the host's side of `port`, adds what must be published to `chosen`, and returns `${ports.NAME}`.
    ///
    /// `own` are the ports that the add-on published earlier. One that the user published is used, not owned.
    pub(super) fn choose_ports(
        &self,
        port: &Port,
        own: &[PortMapping],
        chosen: &mut Vec<PortMapping>,
    ) -> Result<Value> {
        let protocols = port.protocols.clone().unwrap_or(vec![Protocol::Tcp]);
        let mut pairs = Vec::new();
        for offset in 0..u16::from(port.count.unwrap_or(1)) {
            let shifted = |first: u16| {
                first.checked_add(offset).context("ports end at 65535; lower `count` or the first port")
            };
            let node = shifted(port.node)?;
            let host = match port.host {
                Some(host) => {
                    self.fixed_port(shifted(host)?, port.unprivileged.map(shifted).transpose()?, node, own)?
                }
                None => any_port(node, own, chosen)?,
            };
            let mappings = protocols.iter().map(|&protocol| PortMapping {
                listen_address: self.listen_address(),
                host_port: host,
                container_port: node,
                protocol,
            });
            chosen.extend(mappings.filter(|mapping| own.contains(mapping) || !self.is_published(host, node)));
            pairs.push((host, node));
        }
        Ok(json!({
            "node": self.control_plane()?,
            "host": pairs.first().map(|(host, _)| host),
            "pairs": pairs.iter().map(|(host, node)| format!("{host}:{node}")).collect::<Vec<_>>(),
        }))
    }

    fn fixed_port(
        &self,
        host: u16,
        unprivileged: Option<u16>,
        node: u16,
        own: &[PortMapping],
    ) -> Result<u16> {
        if self.is_published(host, node) || own.iter().any(|mapping| mapping.host_port == host) {
            return Ok(host);
        }
        // Any other failure is for the provider to judge: Docker opens ports with privileges of its own.
        let refusal = TcpListener::bind((self.listen_address(), host)).err().map(|error| error.kind());
        match (refusal, unprivileged.filter(|&other| other != host)) {
            (Some(ErrorKind::PermissionDenied), Some(other))
                if !Machine(self.cluster.record.provider).has_privileged_daemon() =>
            {
                self.reporter.note(&format!("This user may not open port {host}, so port {other} is used."));
                self.fixed_port(other, None, node, own)
            }
            (Some(ErrorKind::AddrInUse), _) => {
                bail!(Fault::new(Cause::PortInUse, format!("port {host} of the host is taken")).fix(
                    "Stop what listens there, or choose another port; `skiff enable NAME --help` shows how."
                ))
            }
            _ => Ok(host),
        }
    }

    /// As it was when the command began.
    fn is_published(&self, host: u16, node: u16) -> bool {
        self.cluster
            .ports()
            .iter()
            .any(|port| (port.mapping.host_port, port.mapping.container_port) == (host, node))
    }

    pub(super) fn publish(&self, ports: &[PortMapping]) -> Result<()> {
        let mut cluster = self.reopen()?;
        let published = cluster.ports();
        for port in ports.iter().filter(|port| published.iter().all(|other| other.mapping != **port)) {
            cluster.add_port(self.control_plane()?, *port, self.reporter)?;
        }
        Ok(())
    }

    pub(super) fn unpublish<'p>(&self, ports: impl Iterator<Item = &'p PortMapping>) -> Result<()> {
        let (mut cluster, ports): (_, Vec<_>) = (self.reopen()?, ports.collect());
        for port in cluster.ports().into_iter().filter(|port| ports.contains(&&port.mapping)) {
            cluster.remove_port(&port.node, &port.mapping, self.reporter)?;
        }
        Ok(())
    }
}

/// Whether the host has an address of its own in the subnet of `node`. Connecting a UDP socket sends nothing.
fn is_on_link(node: &IpNet) -> bool {
    let source = || {
        let socket = UdpSocket::bind(if node.addr().is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
        socket.connect((node.addr(), 9)).ok()?;
        socket.local_addr().ok()
    };
    source().is_some_and(|source| node.contains(&source.ip()))
}

/// The port that led to `node` before, else a free one.
fn any_port(node: u16, own: &[PortMapping], chosen: &[PortMapping]) -> Result<u16> {
    let earlier = own.iter().find(|mapping| mapping.container_port == node).map(|mapping| mapping.host_port);
    let is_free = |&port: &u16| {
        chosen.iter().all(|mapping| mapping.host_port != port)
            && TcpListener::bind((LOOPBACK, port)).is_ok()
            && UdpSocket::bind((LOOPBACK, port)).is_ok()
    };
    earlier
        .or_else(|| ANY_PORT.into_iter().find(is_free))
        .with_context(|| format!("no port in {ANY_PORT:?} is free; stop what listens on some of them"))
}
