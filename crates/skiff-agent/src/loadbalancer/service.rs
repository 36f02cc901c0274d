//! Reads and writes the parts of a Service that concern its load balancer.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};
use skiff_kube::object::{annotation, array, text};
use skiff_spec::plan::Protocol;

use super::speaker::is_local;
use crate::family::Family;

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
pub fn is_ours(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer" && service["spec"]["loadBalancerClass"].is_null()
}

pub fn ports(service: &Value) -> Vec<(Protocol, u16)> {
    let read = |port: &Value| {
        Some((Protocol::deserialize(&port["protocol"]).ok()?, u16::deserialize(&port["port"]).ok()?))
    };
    array(service, "/spec/ports").iter().filter_map(read).collect()
}

/// The primary one first.
pub fn families(service: &Value) -> Vec<Family> {
    Vec::deserialize(&service["spec"]["ipFamilies"]).unwrap_or_default()
}

fn setting<'a>(service: &'a Value, name: &str) -> Option<&'a str> {
    let value = PREFIXES.iter().find_map(|prefix| annotation(service, &format!("{prefix}{name}")));
    value.filter(|value| !value.is_empty())
}

/// A sentence for each annotation that has no effect.
pub fn ignored_settings(service: &Value) -> Vec<String> {
    let is_ignored = |key: &&String| {
        let name = PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix));
        name.is_some_and(|name| !KNOWN_ANNOTATIONS.contains(&name))
    };
    let keys =
        service["metadata"]["annotations"].as_object().into_iter().flat_map(|annotations| annotations.keys());
    let unknown = keys.filter(is_ignored).map(|key| format!("{key} is not supported, and has no effect"));
    let ranges = annotation(service, SOURCE_RANGES_ANNOTATION).map(|_| {
        format!(
            "{SOURCE_RANGES_ANNOTATION} has no effect, as with MetalLB; use spec.loadBalancerSourceRanges"
        )
    });
    unknown.chain(ranges).collect()
}

/// Whether both may have one address, by MetalLB's rules.
pub fn may_share(one: &Value, other: &Value) -> bool {
    let key = |service| setting(service, "allow-shared-ip");
    // Under the policy `Local`, only a node with the pods may hold the address.
    let pods = |service| is_local(service).then(|| &service["spec"]["selector"]);
    key(one).is_some()
        && key(one) == key(other)
        && pods(one) == pods(other)
        && ports(one).iter().all(|port| !ports(other).contains(port))
}

pub fn check_pool(service: &Value) -> Result<()> {
    let pool = setting(service, "address-pool").unwrap_or(POOL_NAME);
    ensure!(pool == POOL_NAME, "address-pool: there is no pool {pool:?}, only {POOL_NAME}");
    Ok(())
}

/// An add-on's Service has ports on the host already.
pub fn wants_host_ports(service: &Value) -> bool {
    annotation(service, "skiff.internal/loopback") != Some("false")
}

/// Whether `loadBalancerSourceRanges` allows every address of `clients`.
pub fn admits(service: &Value, clients: IpNet) -> bool {
    let ranges = array(service, "/spec/loadBalancerSourceRanges");
    let mut parsed = ranges.iter().filter_map(|range| range.as_str()?.trim().parse::<IpNet>().ok());
    ranges.is_empty() || parsed.any(|range| range.contains(&clients))
}

pub fn requested_addresses(service: &Value) -> Result<Vec<IpAddr>> {
    let (annotated, field) = (setting(service, "loadBalancerIPs"), text(service, "/spec/loadBalancerIP"));
    ensure!(
        annotated.is_none() || field.is_empty(),
        "it has both the annotation loadBalancerIPs and spec.loadBalancerIP; remove one"
    );
    let items = annotated.unwrap_or(field).split(',').map(str::trim);
    let items = items.filter(|item| !item.is_empty());
    items
        .map(|item| {
            item.parse().with_context(|| format!("{item:?} is not an IP address; correct the request"))
        })
        .collect()
}

impl Grant {
    /// What the Service's status says.
    pub fn of(service: &Value) -> Self {
        let ingress = array(service, "/status/loadBalancer/ingress");
        let (loopback, addresses): (Vec<_>, Vec<_>) =
            ingress.iter().partition(|entry| entry["ip"] == LOOPBACK);
        let listed = loopback.into_iter().flat_map(|entry| array(entry, "/ports"));
        Self {
            addresses: addresses.into_iter().filter_map(|entry| text(entry, "/ip").parse().ok()).collect(),
            host_ports: listed
                .map(|port| u16::deserialize(&port["port"]).ok().filter(|_| port["error"].is_null()))
                .collect(),
        }
    }

    /// The value of `status.loadBalancer.ingress`.
    pub fn to_ingress(&self, service: &Value) -> Value {
        let port = |((protocol, own), on_host): ((Protocol, u16), &Option<u16>)| match on_host {
            Some(port) => json!({"protocol": protocol, "port": port}),
            None => json!({"protocol": protocol, "port": own, "error": "NoLoopbackPort"}),
        };
        let ports: Vec<_> = ports(service).into_iter().zip(&self.host_ports).map(port).collect();
        // This mode keeps kube-proxy from capturing the nodes' own loopback traffic.
        let loopback =
            (!ports.is_empty()).then(|| json!({"ip": LOOPBACK, "ipMode": "Proxy", "ports": ports}));
        loopback.into_iter().chain(self.addresses.iter().map(|address| json!({"ip": address}))).collect()
    }
}
