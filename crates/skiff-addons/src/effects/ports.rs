//! The host's ports that lead to an add-on.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use skiff_spec::plan::{PortMapping, Protocol};
use skiff_spec::{Cause, Fault};

use crate::addon::definition::Port;
use crate::target::Target;

/// Where ports of any number are taken from: below both node ports and those of outgoing connections.
const ANY_PORT: std::ops::Range<u16> = 28000..30000;

/// Chooses the host's side of `port`, adds what must be published to `chosen`, and returns `${ports.NAME}`.
///
/// `own` are the ports that the add-on published earlier. One that the user published is used, not owned.
pub(crate) fn choose(
    target: &Target<'_>,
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
                fixed_port(target, shifted(host)?, port.unprivileged.map(shifted).transpose()?, node, own)?
            }
            None => any_port(node, own, chosen)?,
        };
        let mappings = protocols.iter().map(|&protocol| PortMapping {
            listen_address: target.listen_address(),
            host_port: host,
            container_port: node,
            protocol,
        });
        chosen.extend(mappings.filter(|mapping| own.contains(mapping) || !is_published(target, host, node)));
        pairs.push((host, node));
    }
    Ok(json!({
        "node": target.control_plane()?,
        "host": pairs.first().map(|(host, _)| host),
        "pairs": pairs.iter().map(|(host, node)| format!("{host}:{node}")).collect::<Vec<_>>(),
    }))
}

fn fixed_port(
    target: &Target<'_>,
    host: u16,
    unprivileged: Option<u16>,
    node: u16,
    own: &[PortMapping],
) -> Result<u16> {
    if is_published(target, host, node) || own.iter().any(|mapping| mapping.host_port == host) {
        return Ok(host);
    }
    // Any other failure is for the provider to judge: Docker opens ports with privileges of its own.
    let refusal = TcpListener::bind((target.listen_address(), host)).err().map(|error| error.kind());
    match (refusal, unprivileged.filter(|&other| other != host)) {
        (Some(ErrorKind::PermissionDenied), Some(other))
            if !skiff_provider::machine(target.cluster.record.provider).capabilities().privileged_daemon =>
        {
            target.reporter.note(&format!("This user may not open port {host}, so port {other} is used."));
            fixed_port(target, other, None, node, own)
        }
        (Some(ErrorKind::AddrInUse), _) => {
            let fix =
                "Stop what listens there, or choose another port; `skiff enable NAME --help` shows how.";
            bail!(Fault::new(Cause::PortInUse, format!("port {host} of the host is taken")).fix(fix))
        }
        _ => Ok(host),
    }
}

/// The port that led to `node` before, else a free one.
fn any_port(node: u16, own: &[PortMapping], chosen: &[PortMapping]) -> Result<u16> {
    let earlier = own.iter().find(|mapping| mapping.container_port == node).map(|mapping| mapping.host_port);
    let is_free = |&port: &u16| {
        chosen.iter().all(|mapping| mapping.host_port != port)
            && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
            && UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
    };
    earlier
        .or_else(|| ANY_PORT.into_iter().find(is_free))
        .with_context(|| format!("no port in {ANY_PORT:?} is free; stop what listens on some of them"))
}

/// As it was when the command began.
fn is_published(target: &Target<'_>, host: u16, node: u16) -> bool {
    target
        .cluster
        .ports()
        .iter()
        .any(|port| (port.mapping.host_port, port.mapping.container_port) == (host, node))
}

pub(super) fn publish(target: &Target<'_>, ports: &[PortMapping]) -> Result<()> {
    let mut cluster = target.reopen()?;
    let published = cluster.ports();
    for port in ports.iter().filter(|port| published.iter().all(|other| other.mapping != **port)) {
        cluster.add_port(target.control_plane()?, *port, target.reporter)?;
    }
    Ok(())
}

pub(super) fn unpublish<'p>(target: &Target<'_>, ports: impl Iterator<Item = &'p PortMapping>) -> Result<()> {
    let (mut cluster, ports): (_, Vec<_>) = (target.reopen()?, ports.collect());
    for port in cluster.ports().into_iter().filter(|port| ports.contains(&&port.mapping)) {
        cluster.remove_port(&port.node, &port.mapping, target.reporter)?;
    }
    Ok(())
}
