//! Reads and writes the parts of a Service that concern its load balancer.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, PortStatus, Service};
use kube::ResourceExt;
use skiff_spec::plan::Protocol;

use crate::family::Family;
use crate::object::{Object, items, protocol, text};

const LOOPBACK: &str = "127.0.0.1";
/// MetalLB reads its annotations under both, and prefers the first.
const PREFIXES: [&str; 2] = ["metallb.io/", "metallb.universe.tf/"];
/// The last is one that MetalLB writes itself.
const KNOWN_ANNOTATIONS: [&str; 4] =
    ["address-pool", "allow-shared-ip", "loadBalancerIPs", "ip-allocated-from-pool"];
/// The one pool that MicroK8s's add-on makes.
const POOL_NAME: &str = "default-addresspool";
const SOURCE_RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// What a Service has been given.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub addresses: Vec<IpAddr>,
    /// For each of its ports, the one on the host's loopback. Empty where the host reaches the addresses.
    pub host_ports: Vec<Option<u16>>,
}

/// A Service with a class belongs to some other controller.
pub fn is_ours(service: &Service) -> bool {
    text(&service.spec, |spec| &spec.type_) == "LoadBalancer"
        && text(&service.spec, |spec| &spec.load_balancer_class).is_empty()
}

pub fn is_local(service: &Service) -> bool {
    text(&service.spec, |spec| &spec.external_traffic_policy) == "Local"
}

/// The entries of `status.loadBalancer.ingress`.
pub fn ingress(service: &Service) -> &[LoadBalancerIngress] {
    service.status.as_ref().map_or(&[], |status| items(&status.load_balancer, |balancer| &balancer.ingress))
}

pub fn ports(service: &Service) -> Vec<(Protocol, u16)> {
    let ports = items(&service.spec, |spec| &spec.ports).iter();
    ports.filter_map(|port| Some((protocol(port.protocol.as_deref())?, port.port.try_into().ok()?))).collect()
}

/// The primary one first.
pub fn families(service: &Service) -> Vec<Family> {
    items(&service.spec, |spec| &spec.ip_families).iter().filter_map(|name| Family::from_name(name)).collect()
}

fn setting<'a>(service: &'a Service, name: &str) -> Option<&'a str> {
    let value = PREFIXES.iter().find_map(|prefix| service.annotation(&format!("{prefix}{name}")));
    value.filter(|value| !value.is_empty())
}

/// A sentence for each annotation that has no effect.
pub fn ignored_settings(service: &Service) -> Vec<String> {
    let is_ignored = |key: &&String| {
        let name = PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix));
        name.is_some_and(|name| !KNOWN_ANNOTATIONS.contains(&name))
    };
    let unknown = service
        .annotations()
        .keys()
        .filter(is_ignored)
        .map(|key| format!("{key} is not supported, and has no effect"));
    let ranges = service.annotation(SOURCE_RANGES_ANNOTATION).map(|_| {
        format!(
            "{SOURCE_RANGES_ANNOTATION} has no effect, as with MetalLB; use spec.loadBalancerSourceRanges"
        )
    });
    unknown.chain(ranges).collect()
}

/// Whether both may have one address, by MetalLB's rules.
pub fn may_share<'a>(one: &'a Service, other: &'a Service) -> bool {
    let key = |service| setting(service, "allow-shared-ip");
    // Under the policy `Local`, only a node with the pods may hold the address.
    let pods =
        |service: &'a Service| is_local(service).then(|| service.spec.as_ref().map(|spec| &spec.selector));
    key(one).is_some()
        && key(one) == key(other)
        && pods(one) == pods(other)
        && ports(one).iter().all(|port| !ports(other).contains(port))
}

pub fn check_pool(service: &Service) -> Result<()> {
    let pool = setting(service, "address-pool").unwrap_or(POOL_NAME);
    ensure!(pool == POOL_NAME, "address-pool: there is no pool {pool:?}, only {POOL_NAME}");
    Ok(())
}

/// An add-on's Service has ports on the host already.
pub fn wants_host_ports(service: &Service) -> bool {
    service.annotation("skiff.internal/loopback") != Some("false")
}

/// Whether `loadBalancerSourceRanges` allows every address of `clients`.
pub fn admits(service: &Service, clients: IpNet) -> bool {
    let ranges = items(&service.spec, |spec| &spec.load_balancer_source_ranges);
    let mut parsed = ranges.iter().filter_map(|range| range.trim().parse::<IpNet>().ok());
    ranges.is_empty() || parsed.any(|range| range.contains(&clients))
}

pub fn requested_addresses(service: &Service) -> Result<Vec<IpAddr>> {
    let (annotated, field) =
        (setting(service, "loadBalancerIPs"), text(&service.spec, |spec| &spec.load_balancer_ip));
    ensure!(
        annotated.is_none() || field.is_empty(),
        "it has both the annotation loadBalancerIPs and spec.loadBalancerIP; remove one"
    );
    let requested = annotated.unwrap_or(field).split(',').map(str::trim);
    requested
        .filter(|item| !item.is_empty())
        .map(|item| {
            item.parse().with_context(|| format!("{item:?} is not an IP address; correct the request"))
        })
        .collect()
}

impl Grant {
    /// What the Service's status says.
    pub fn of(service: &Service) -> Self {
        let (loopback, addresses): (Vec<_>, Vec<_>) =
            ingress(service).iter().partition(|entry| entry.ip.as_deref() == Some(LOOPBACK));
        let listed = loopback.into_iter().flat_map(|entry| entry.ports.iter().flatten());
        Self {
            addresses: addresses.into_iter().filter_map(|entry| entry.ip.as_ref()?.parse().ok()).collect(),
            host_ports: listed
                .map(|port| port.port.try_into().ok().filter(|_| port.error.is_none()))
                .collect(),
        }
    }

    /// The value of `status.loadBalancer.ingress`.
    pub fn to_ingress(&self, service: &Service) -> Vec<LoadBalancerIngress> {
        let port = |((protocol, own), on_host): ((Protocol, u16), &Option<u16>)| PortStatus {
            protocol: protocol.name().to_uppercase(),
            port: on_host.unwrap_or(own).into(),
            error: on_host.is_none().then(|| "NoLoopbackPort".to_owned()),
        };
        let ports: Vec<_> = ports(service).into_iter().zip(&self.host_ports).map(port).collect();
        let at = |ip: String| LoadBalancerIngress { ip: Some(ip), ..LoadBalancerIngress::default() };
        let loopback = (!ports.is_empty()).then(|| LoadBalancerIngress {
            // This mode keeps kube-proxy from capturing the nodes' own loopback traffic.
            ip_mode: Some("Proxy".to_owned()),
            ports: Some(ports),
            ..at(LOOPBACK.to_owned())
        });
        loopback.into_iter().chain(self.addresses.iter().map(|address| at(address.to_string()))).collect()
    }
}
