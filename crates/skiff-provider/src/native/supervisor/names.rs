//! The cluster's resolver: node names, the host's name, and whatever the host resolves.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use anyhow::Result;
use skiff_linux::namespace;
use skiff_net::dns::{Host, Server};
use skiff_spec::layout;

use super::bridge::Bridge;
use crate::native::state::{ClusterDir, Network, Node};
use crate::stored::Stored;

/// Where nodes find the host's loopback services that are relayed to them.
pub const GATEWAY_NAME: &str = "gateway.skiff.internal";

struct ClusterNames {
    host_is_linked: bool,
}

pub fn serve(bridge: &Bridge, network: &Network) -> Result<()> {
    let server =
        namespace::in_network(&bridge.namespace, || Server::bind(network.addresses(Network::GATEWAY)[0]))?;
    let names = ClusterNames { host_is_linked: bridge.host_link.is_some() };
    server.spawn(Host::new(move |name| names.in_cluster(name)))
}

impl ClusterNames {
    fn in_cluster(&self, name: &str) -> Option<Vec<IpAddr>> {
        let cluster = ClusterDir::current().ok()?;
        let network = || Network::require(&cluster.network()).ok();
        match name {
            GATEWAY_NAME => Some(network()?.addresses(Network::GATEWAY)[..1].to_vec()),
            layout::HOST_NAME | layout::DOCKER_HOST_NAME => {
                let network = network()?;
                match network.host_access {
                    Some(address) => Some(vec![address.into()]),
                    None if self.host_is_linked => Some(network.addresses(Network::HOST)),
                    None => Some(vec![outward_address()?]),
                }
            }
            // The name comes from a pod, so it is compared with the directories rather than made into a path.
            _ => {
                let dir = cluster
                    .node_dirs()
                    .ok()?
                    .into_iter()
                    .find(|dir| dir.0.file_name().is_some_and(|node| node == name))?;
                Some(network()?.addresses(Node::require(&dir.record()).ok()?.number))
            }
        }
    }
}

/// The source address of the host's default route. Connecting a UDP socket sends nothing.
fn outward_address() -> Option<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((Ipv4Addr::new(203, 0, 113, 1), 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}
