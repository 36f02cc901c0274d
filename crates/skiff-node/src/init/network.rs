//! The node's addresses, resolver and packet filter.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use ipnet::IpNet;
use skiff_linux::netlink::Netlink;
use skiff_spec::node::NodeSpec;
use skiff_spec::plan::IpFamily;

use super::{log, status, system};
use crate::net::dns::{self, Server};
use crate::net::resolv::Resolver;

const UPLINK: &str = "eth0";
const OVERRIDES: &str = "/usr/local/sbin";

/// One address for each of the cluster's families, the primary family's first.
pub fn addresses(spec: &NodeSpec) -> Result<Vec<IpAddr>> {
    let mut netlink = Netlink::open()?;
    let uplink = netlink.link_index(UPLINK)?;
    let all = netlink.addresses()?;
    let of_family = |range: &IpNet| {
        let mut own = all
            .iter()
            .filter(|address| address.link == uplink && address.global)
            .map(|address| address.net.addr());
        let family = if range.addr().is_ipv4() { "IPv4" } else { "IPv6" };
        own.find(|address| address.is_ipv4() == range.addr().is_ipv4())
            .with_context(|| format!("{UPLINK} has no {family} address"))
    };
    spec.plan.networking.service_subnets.iter().map(of_family).collect()
}

/// Returns whether the legacy iptables back end is in use.
pub fn prepare(spec: &NodeSpec) -> Result<bool> {
    let family = spec.plan.networking.ip_family;
    fs_err::write("/proc/sys/net/ipv4/ip_forward", "1")?;
    if family != IpFamily::Ipv4 {
        fs_err::write("/proc/sys/net/ipv6/conf/all/forwarding", "1")?;
    }
    serve_dns(spec)?;
    fence_pods(&spec.plan.networking.pod_subnets)?;
    if let Err(error) = fence_services(&spec.plan.networking.service_subnets) {
        log::say(&format!("service addresses are not fenced in: {error:#}"));
    }
    choose_iptables()
}

/// Serves on the node's own address, which pods reach under every CNI. They cannot reach an engine's resolver on
/// loopback, nor a link-local address under Cilium's BPF masquerading (cilium/cilium#36761).
///
/// The address may differ at the next start, when the kubelet gives each pod a new sandbox and `resolv.conf`.
fn serve_dns(spec: &NodeSpec) -> Result<()> {
    let given = Resolver::system();
    let address = *addresses(spec)?.first().context("the node has no address")?;
    let subnets = Netlink::open()?.addresses()?.into_iter().filter(|it| it.global).map(|it| it.net);
    Server::bind(address)?.spawn(dns::Node::new(&given, subnets.collect()))?;
    let search = spec.plan.networking.dns_search.clone().unwrap_or(given.search);
    let settings = Resolver { servers: vec![address], search, ..Resolver::default() };
    system::cover("/etc/resolv.conf", &settings.to_text())
}

/// Keeps packets for a pod that does not exist off the default route. Any route of a pod network's wins over these.
fn fence_pods(ranges: &[IpNet]) -> Result<()> {
    ranges.iter().try_for_each(|range| {
        let range = range.trunc().to_string();
        system::run("ip", &["route", "replace", "unreachable", &range, "metric", "1000000"]).map(drop)
    })
}

/// Refuses what would leave the node with a service address that kube-proxy has not translated. Let through, it
/// could reach an outer cluster with the same ranges, and would stay untranslated for as long as it was retried.
fn fence_services(ranges: &[IpNet]) -> Result<()> {
    let rules: String = ranges
        .iter()
        .map(|range| {
            format!(
                "oifname {UPLINK} {} daddr {range} reject; ",
                if range.addr().is_ipv4() { "ip" } else { "ip6" }
            )
        })
        .collect();
    let chain = |hook| format!("chain {hook}-edge {{ type filter hook {hook} priority 10; {rules} }};");
    system::run("nft", &[&format!("table inet skiff-edge {{ {} {} }}", chain("forward"), chain("output"))])
        .map(drop)
}

fn choose_iptables() -> Result<bool> {
    let works = |back_end| {
        system::run(&format!("iptables-{back_end}"), &["-w", "5", "-t", "nat", "-S", "POSTROUTING"])
    };
    let back_end = match works("nft") {
        Ok(_) => "nft",
        Err(error) => {
            works("legacy")
                .with_context(|| format!("the kernel takes neither iptables back end: {error:#}"))?;
            status::adapted(
                "iptables-backend-mismatch",
                "the kernel has no nftables; every component uses legacy iptables",
            );
            "legacy"
        }
    };
    // This directory comes first on the path, however the image chose its own default.
    fs_err::create_dir_all(OVERRIDES)?;
    for tool in ["iptables", "ip6tables"]
        .iter()
        .flat_map(|tool| ["", "-save", "-restore"].map(|end| format!("{tool}{end}")))
    {
        system::link(format!("/usr/sbin/xtables-{back_end}-multi"), Path::new(OVERRIDES).join(tool))?;
    }
    Ok(back_end == "legacy")
}
