//! Reads and writes the parts of a Service that concern its load balancer.

use std::net::IpAddr;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use skiff_kube::object::{annotation, array, text};
use skiff_spec::plan::Protocol;

use crate::family::Family;

const LOOPBACK: &str = "127.0.0.1";
/// MetalLB's way to ask for an address in each family.
const REQUEST_ANNOTATIONS: [&str; 2] = ["metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs"];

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

pub fn requested_addresses(service: &Value) -> Result<Vec<IpAddr>> {
    let annotated = REQUEST_ANNOTATIONS.into_iter().find_map(|key| annotation(service, key));
    let items = annotated.unwrap_or(text(service, "/spec/loadBalancerIP")).split(',').map(str::trim);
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
