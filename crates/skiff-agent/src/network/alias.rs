//! Gives a node an address from its pod range, its alias, as the sender of what it sends to other nodes' pods.
//!
//! With `br_netfilter` loaded, some providers' machines masquerade bridged packets that go from a node's address to
//! a pod's. Such a machine drops the answers whenever it has no default route, since they fail its reverse-path check.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use ipnet::IpNet;
use serde_json::Value;
use skiff_spec::node::NodeSpec;

use super::UPLINK;
use crate::controller::{Context, Controller};
use crate::family::Family;
use crate::paths::NODES;
use crate::{nft, nodes};

const TABLE: &str = "ip skiff_alias";
/// Every network namespace has this while `br_netfilter` is loaded.
const BRIDGE_FILTER: &str = "/proc/sys/net/bridge";
/// kube-proxy marks with this bit what it will give the node's address.
const MASQUERADE_MARK: &str = "0x4000";

#[derive(Default)]
pub struct Alias {
    applied: Option<String>,
}

impl Controller for Alias {
    fn name(&self) -> &'static str {
        "node alias"
    }

    fn reconcile(&mut self, context: &mut Context<'_>) -> Result<()> {
        let [nodes] = context.watch([NODES])?;
        if !is_needed(context.spec) {
            return Ok(());
        }
        let table = table(nodes::own(&nodes, &context.spec.name)?, &nodes);
        if table != self.applied {
            nft::replace_table(TABLE, table.as_deref())
                .context("other nodes' pods are out of reach while the engine's machine is offline")?;
            self.applied = table;
        }
        Ok(())
    }
}

/// The address of the node behind each alias that is in use.
pub fn aliases(spec: &NodeSpec, nodes: &[Arc<Value>]) -> BTreeMap<IpAddr, IpAddr> {
    let entry =
        |node: &Arc<Value>| Some((alias(node)?, Family::V4.among(&nodes::internal_addresses(node)).next()?));
    if is_needed(spec) { nodes.iter().filter_map(entry).collect() } else { BTreeMap::new() }
}

fn is_needed(spec: &NodeSpec) -> bool {
    spec.masquerading_bridge && Path::new(BRIDGE_FILTER).exists()
}

/// IPv6 has no reverse-path check.
fn ipv4_range(node: &Value) -> Option<IpNet> {
    nodes::pod_ranges(node).into_iter().find(|range| range.addr().is_ipv4())
}

/// The range's first address, which no pod is given.
fn alias(node: &Value) -> Option<IpAddr> {
    ipv4_range(node).map(|range| range.network())
}

/// The chain comes just before kube-proxy's, since the first translation of a connection holds.
fn table(own: &Value, nodes: &[Arc<Value>]) -> Option<String> {
    let (own_pods, alias) = (ipv4_range(own)?, alias(own)?);
    let other_pods = nodes.iter().filter_map(|node| ipv4_range(node)).filter(|range| *range != own_pods);
    let to_others = format!("oifname {UPLINK} ip daddr {}", nft::braces(other_pods)?);
    Some(format!(
        "chain postrouting {{\n\
         type nat hook postrouting priority 99\n\
         {to_others} fib saddr type local snat to {alias}\n\
         {to_others} meta mark & {MASQUERADE_MARK} != 0 snat to {alias}\n\
         }}\n"
    ))
}
