//! Reads Node objects.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use ipnet::IpNet;
use serde_json::Value;
use skiff_kube::object::{array, name, text};

use crate::controller::NotYet;

/// The object with this name, in a collection without namespaces.
pub fn named<'a>(objects: &'a [Arc<Value>], wanted: &str) -> Option<&'a Value> {
    objects.iter().map(Arc::as_ref).find(|object| name(object) == wanted)
}

/// The node that the agent runs on, which its kubelet has to register first.
pub fn own<'a>(nodes: &'a [Arc<Value>], own_name: &str) -> Result<&'a Value> {
    Ok(named(nodes, own_name).ok_or(NotYet)?)
}

pub fn pod_ranges(node: &Value) -> Vec<IpNet> {
    array(node, "/spec/podCIDRs").iter().filter_map(|range| range.as_str()?.parse().ok()).collect()
}

/// The primary family's comes first.
pub fn internal_addresses(node: &Value) -> Vec<IpAddr> {
    let internal = array(node, "/status/addresses").iter().filter(|entry| entry["type"] == "InternalIP");
    internal.filter_map(|entry| text(entry, "/address").parse().ok()).collect()
}
