//! Ports published on the host.

use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};

use super::{IpFamily, PortMapping, Protocol};
use crate::config::PortConfig;
use crate::layout::API_PORT;
use crate::problems::{Line, Located, Problems};

impl PortMapping {
    /// Whether both need the same socket on the host. As in kind, a wildcard clashes with every address.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.listen_address, other.listen_address);
        self.host_port != 0
            && (self.host_port, self.protocol) == (other.host_port, other.protocol)
            && (ours == theirs || ours.is_unspecified() || theirs.is_unspecified())
    }

    pub(super) fn api(listen_address: IpAddr, host_port: u16) -> Self {
        Self { listen_address, host_port, container_port: API_PORT, protocol: Protocol::Tcp }
    }
}

/// The host ports that a cluster's nodes have asked for so far.
#[derive(Default)]
pub(super) struct HostPorts(HashMap<u16, Vec<Located<PortMapping>>>);

impl HostPorts {
    pub fn claim(&mut self, mapping: PortMapping, line: Line, problems: &mut Problems) -> PortMapping {
        let claims = self.0.entry(mapping.host_port).or_default();
        if let Some(earlier) = claims.iter().find(|earlier| earlier.value.clashes_with(&mapping)) {
            let place = earlier.line.map(|line| format!(" in line {line}")).unwrap_or_default();
            let message = format!(
                "host port {}/{} is already published{place}; choose another, or 0 for a free one",
                mapping.host_port,
                mapping.protocol.name()
            );
            problems.add(line, message);
        } else if mapping.host_port != 0 {
            claims.push(Located { value: mapping, line });
        }
        mapping
    }
}

impl PortConfig {
    pub(super) fn mapping(self, family: IpFamily) -> PortMapping {
        let Self { listen_address, host_port, container_port, protocol } = self;
        let listen_address = listen_address.unwrap_or(family.wildcard());
        PortMapping { listen_address, host_port, container_port, protocol }
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        (Self::ALL.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(text)))
            .with_context(|| format!("{text:?} is not one of TCP, UDP, SCTP"))
    }
}

/// `[ADDRESS:]HOST_PORT:NODE_PORT[/PROTOCOL]`, on loopback unless an address is given.
impl FromStr for PortMapping {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        port_mapping(text).with_context(|| {
            format!(
                "{text:?} is not [ADDRESS:]HOST_PORT:NODE_PORT[/PROTOCOL], such as 8080:80 or [::1]:53:53/udp"
            )
        })
    }
}

fn port_mapping(text: &str) -> Result<PortMapping> {
    let (ports, protocol) = text.split_once('/').unwrap_or((text, Protocol::Tcp.name()));
    let port = |text: &str| text.parse::<u16>().ok().with_context(|| format!("{text:?} is not a port"));
    let Some((host, node)) = ports.rsplit_once(':') else { bail!("it needs two ports") };
    let (listen_address, host) = match host.rsplit_once(':') {
        Some((address, host)) => (address.trim_matches(['[', ']']).parse::<IpAddr>()?, host),
        None => (Ipv4Addr::LOCALHOST.into(), host),
    };
    let container_port = port(node)?;
    ensure!(container_port != 0, "the node's port cannot be 0");
    Ok(PortMapping { listen_address, host_port: port(host)?, container_port, protocol: protocol.parse()? })
}

impl fmt::Display for PortMapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = SocketAddr::new(self.listen_address, self.host_port);
        write!(f, "{host}:{}/{}", self.container_port, self.protocol.name())
    }
}
