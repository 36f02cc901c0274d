//! The kernel's networking features, and the host's uplink.

use std::net::{IpAddr, Ipv6Addr, UdpSocket};
use std::path::Path;

use anyhow::Result;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink};
use skiff_linux::namespace;
use skiff_linux::netlink::Netlink;
use skiff_spec::Cause;
use skiff_spec::plan::ProxyMode;
use skiff_spec::subnets;

use crate::probe::{Check, Request, read};

const MODULE: Cause = Cause::KernelModuleMissing;
const ETHERNET_MTU: u32 = 1500;

pub fn features(request: &Request) -> Option<Check> {
    if let Err(error) = link_namespaces() {
        let check =
            Check::blocking(MODULE, format!("the kernel cannot make a bridge with a veth pair: {error:#}"));
        return Some(check.with_fix(load("bridge veth")));
    }
    let (mode, modules, works) = match request.proxy_mode {
        ProxyMode::Iptables => ("iptables", "nf_tables", has_nftables() || has_legacy_iptables()),
        ProxyMode::Nftables => ("nftables", "nf_tables", has_nftables()),
        ProxyMode::Ipvs => {
            ("ipvs", "ip_vs", Path::new("/proc/self/net/ip_vs").exists() || is_loadable("ip_vs"))
        }
        ProxyMode::None => return Some(Check::fine(MODULE, "bridges and veth pairs work")),
    };
    Some(if works {
        Check::fine(MODULE, format!("bridges, veth pairs and kube-proxy's {mode} mode work"))
    } else {
        Check::blocking(MODULE, format!("the kernel lacks {modules}, which kube-proxy's {mode} mode needs"))
            .with_fix(format!("Choose another kubeProxyMode. Or: {}", load(modules)))
    })
}

fn load(modules: &str) -> String {
    format!("Run `sudo modprobe -a {modules}`, after installing the kernel's extra modules if need be.")
}

/// The links stay down.
fn link_namespaces() -> Result<()> {
    let mut netlink = Netlink::open()?;
    netlink.add_bridge("probe", ETHERNET_MTU, [2, 0, 0, 0, 0, 1])?;
    netlink.add_veth("probe0", "probe1", namespace::own("net")?, ETHERNET_MTU).map(drop)
}

/// Asks nftables for the number of its rule set, as `iptables-nft` does first.
fn has_nftables() -> bool {
    const GET_GENERATION: u16 = 10 << 8 | 16;
    const REQUEST: u16 = 1;
    const ERROR: u16 = 2;
    let ask = || -> rustix::io::Result<bool> {
        let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::NETFILTER))?;
        let message =
            [&20u32.to_ne_bytes()[..], &GET_GENERATION.to_ne_bytes(), &REQUEST.to_ne_bytes(), &[0; 12]];
        rustix::net::send(&socket, &message.concat(), SendFlags::empty())?;
        let mut reply = [0; 256];
        rustix::net::recv(&socket, &mut reply, RecvFlags::DONTWAIT)?;
        Ok(reply[4..6] != ERROR.to_ne_bytes())
    };
    ask().unwrap_or(false)
}

fn has_legacy_iptables() -> bool {
    Path::new("/proc/self/net/ip_tables_names").exists() || is_loadable("ip_tables")
}

fn is_loadable(module: &str) -> bool {
    let modules = Path::new("/lib/modules").join(read("/proc/sys/kernel/osrelease"));
    read(modules.join("modules.dep")).contains(&format!("/{module}.ko"))
}

pub fn iptables(_: &Request) -> Option<Check> {
    const ID: Cause = Cause::IptablesBackendMismatch;
    if has_nftables() {
        return Some(Check::fine(ID, "nodes use the nft back end of iptables"));
    }
    has_legacy_iptables().then(|| Check::handled(ID, "the kernel has no nftables; nodes use legacy iptables"))
}

pub fn ipv6(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::Ipv6Unavailable;
    Some(match UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)) {
        Ok(_) => Check::fine(ID, "the kernel has IPv6"),
        Err(error) if request.ipv6 => {
            Check::blocking(ID, format!("the config asks for IPv6, and the kernel has none: {error}"))
        }
        Err(_) => Check::handled(ID, "the kernel has no IPv6; clusters use IPv4 alone"),
    })
}

pub fn mtu(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::MtuMismatch;
    let mut netlink = Netlink::open().ok().filter(|_| request.native)?;
    let default = netlink.routes().ok()?.into_iter().find(|route| route.destination.prefix_len() == 0)?;
    let link = netlink.links().ok()?.into_iter().find(|link| Some(link.index) == default.link)?;
    let detail = format!("{} has an MTU of {}", link.name, link.mtu);
    Some(if link.mtu < ETHERNET_MTU {
        Check::handled(ID, format!("{detail}, which the nodes' network follows"))
    } else {
        Check::fine(ID, detail)
    })
}

pub fn routes(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::SubnetClash;
    let mut netlink = Netlink::open().ok().filter(|_| request.native)?;
    let links = netlink.links().ok()?;
    let is_skiffs = |index| {
        links.iter().any(|link| Some(link.index) == index && link.name.starts_with(subnets::LINK_PREFIX))
    };
    let usual = subnets::POOLS[0];
    let mut routes = netlink.all_routes().ok()?.into_iter().filter(|route| !is_skiffs(route.link));
    Some(match routes.find(|route| subnets::claims(&route.destination, usual)) {
        Some(route) => Check::handled(
            ID,
            format!("the host has a route to {}; nodes get a range outside it", route.destination),
        ),
        None => Check::fine(
            ID,
            format!("no route of the host's overlaps {usual}, where nodes get their addresses"),
        ),
    })
}

pub fn resolver(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::DnsLoop;
    let settings = read("/etc/resolv.conf");
    let mut servers =
        settings.lines().filter_map(|line| line.strip_prefix("nameserver")?.trim().parse::<IpAddr>().ok());
    request.native.then(|| match servers.find(IpAddr::is_loopback) {
        Some(server) => Check::handled(
            ID,
            format!("the host's resolver is {server}; skiff forwards the nodes' queries to it"),
        ),
        None => Check::fine(ID, "no loopback name server"),
    })
}
