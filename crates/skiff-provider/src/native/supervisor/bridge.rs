//! The cluster's own network namespace, with the bridge that its nodes share.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use fs_err::File;
use ipnet::IpNet;
use skiff_linux::mount::{self, MountFlags, Propagation};
use skiff_linux::mountinfo;
use skiff_linux::namespace::{self, UnshareFlags};
use skiff_linux::netlink::{Netlink, Route, RouteProtocol};
use skiff_net::resolv::Resolver;
use skiff_spec::plan::IpFamily;
use skiff_spec::{Cause, Fault};

use super::subnet;
use crate::native::state::Network;

const HOST_PORT: &str = "host";
/// IPv6 needs the first; the second is Ethernet's.
const MTU_RANGE: (u32, u32) = (1280, 1500);

pub struct Bridge {
    pub namespace: File,
    /// The host's end of its veth to the bridge. Without root there is none.
    pub host_link: Option<(String, u32)>,
    inside: Mutex<Netlink>,
    index: u32,
    mtu: u32,
}

impl Bridge {
    /// Builds the network, and sets the subnet that it got in `network`.
    pub fn build(network: &mut Network) -> Result<Self> {
        let mut host = Netlink::open()?;
        let mtu = uplink_mtu(&mut host)?.clamp(MTU_RANGE.0, MTU_RANGE.1);
        let namespace = namespace::new_network()?;
        let host_link = claim_subnet(&mut host, network, &namespace, mtu)?;
        let mut inside = namespace::in_network(&namespace, || {
            enable_forwarding(network.family)?;
            Netlink::open()
        })?;

        let loopback = inside.link_index("lo")?;
        inside.set_up(loopback, None)?;
        let index = inside.add_bridge("nodes", mtu, network.mac(Network::GATEWAY))?;
        configure(&mut inside, index, &network.interface(Network::GATEWAY))?;
        for range in &network.inner_ranges {
            inside.replace_route(&Route::unreachable(*range))?;
        }
        if let Some((_, link)) = host_link {
            let port = inside.link_index(HOST_PORT)?;
            inside.set_up(port, Some(index))?;
            let addresses = network.interface(Network::HOST);
            configure(&mut host, link, &addresses[..1])?;
            // The host may have IPv6 switched off, which the nodes do not need.
            addresses[1..].iter().for_each(|address| drop(host.add_address(link, *address)));
        }
        Ok(Self { namespace, host_link, inside: Mutex::new(inside), index, mtu })
    }

    /// Joins the calling thread's network namespace to the bridge, as `eth0`.
    pub fn attach(&self, network: &Network, number: u8) -> Result<()> {
        let name = format!("node{number}");
        let mut inside = self.inside.lock().unwrap_or_else(PoisonError::into_inner);
        // The namespace of the node's last run may not have gone yet.
        let _ = inside.link_index(&name).and_then(|stale| inside.remove_link(stale));
        let port = inside.add_veth(&name, "eth0", namespace::own("net")?, self.mtu)?;
        inside.set_up(port, Some(self.index))?;

        let mut node = Netlink::open()?;
        let (loopback, uplink) = (node.link_index("lo")?, node.link_index("eth0")?);
        node.set_up(loopback, None)?;
        node.set_mac(uplink, network.mac(number))?;
        configure(&mut node, uplink, &network.interface(number))?;
        network
            .addresses(Network::GATEWAY)
            .into_iter()
            .try_for_each(|gateway| node.replace_route(&Route::default_via(gateway)))
    }

    /// Makes `ranges` the only routes, besides the subnet's own, from the host to the bridge.
    pub fn route_from_host(&self, ranges: &[IpNet]) -> Result<()> {
        let Some((_, link)) = self.host_link else { return Ok(()) };
        let mut host = Netlink::open()?;
        let (ours, others): (Vec<Route>, Vec<Route>) =
            host.routes()?.iter().partition(|route| route.link == Some(link));
        for route in ours
            .iter()
            .filter(|route| route.protocol == RouteProtocol::Static && !ranges.contains(&route.destination))
        {
            host.remove_route(route)?;
        }
        for range in ranges {
            // Replacing the host's own route would outlast the cluster.
            ensure!(
                others.iter().all(|route| route.destination != *range),
                "the host already has a route to {range}"
            );
            host.replace_route(&Route::on_link(*range, link))?;
        }
        Ok(())
    }

    pub fn has_default_route(&self) -> bool {
        let routes = self.inside.lock().unwrap_or_else(PoisonError::into_inner).routes();
        routes.is_ok_and(|routes| routes.iter().any(|route| route.destination.prefix_len() == 0))
    }
}

/// Changes the calling thread's mount namespace if need be, so the thread should end afterwards.
fn enable_forwarding(family: IpFamily) -> Result<()> {
    let sysctls = Path::new("/proc/sys");
    if mountinfo::holding(&mountinfo::read()?, sysctls).is_some_and(|mount| mount.read_only) {
        namespace::unshare(UnshareFlags::NEWNS)?;
        mount::propagate(Path::new("/"), Propagation::DOWNSTREAM)?;
        mount::new("proc", Path::new("/proc"), MountFlags::empty(), "")?;
    }
    fs_err::write(sysctls.join("net/ipv4/ip_forward"), "1")?;
    if family != IpFamily::Ipv4 {
        fs_err::write(sysctls.join("net/ipv6/conf/all/forwarding"), "1")?;
    }
    Ok(())
}

fn configure(netlink: &mut Netlink, link: u32, addresses: &[IpNet]) -> Result<()> {
    netlink.set_up(link, None)?;
    addresses.iter().try_for_each(|address| netlink.add_address(link, *address))
}

fn uplink_mtu(host: &mut Netlink) -> Result<u32> {
    let uplinks: Vec<u32> = host
        .routes()?
        .iter()
        .filter(|route| route.destination.prefix_len() == 0)
        .filter_map(|route| route.link)
        .collect();
    Ok(host
        .links()?
        .iter()
        .filter(|link| uplinks.contains(&link.index))
        .map(|link| link.mtu)
        .min()
        .unwrap_or(u32::MAX))
}

/// Takes the first free subnet, and returns the host's link to it where this process may make one.
fn claim_subnet(
    host: &mut Netlink,
    network: &mut Network,
    cluster: &File,
    mtu: u32,
) -> Result<Option<(String, u32)>> {
    let routes = host.all_routes()?.into_iter().map(|route| route.destination);
    let resolvers = Resolver::system().servers.into_iter().map(IpNet::from);
    let used: Vec<IpNet> = routes.chain(resolvers).chain(network.inner_ranges.iter().copied()).collect();
    for candidate in subnet::candidates(network.subnet, &used) {
        network.subnet = candidate;
        let name = subnet::link_name(candidate);
        let error = match host.add_veth(&name, HOST_PORT, cluster, mtu) {
            Ok(index) => return Ok(Some((name, index))),
            Err(error) => error,
        };
        match error.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(ErrorKind::AlreadyExists) => {}
            Some(ErrorKind::PermissionDenied) => return Ok(None),
            _ => return Err(error).context("cannot link the host to the cluster"),
        }
    }
    Err(Fault::new(Cause::SubnetClash, "the host's routes cover every private range that nodes could use")
        .into())
}
