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
use k8s_openapi::api::core::v1::Node;
use skiff_spec::node::NodeSpec;

use super::UPLINK;
use crate::controller::{Context, Controller};
use crate::family::Family;
use crate::{nft, nodes};

const TABLE: &str = "ip skiff_alias";
/// Every network namespace has this while `br_netfilter` is loaded.
const BRIDGE_FILTER: &str = "/proc/sys/net/bridge";
/// kube-proxy marks with this bit what it will give the node's address.
const MASQUERADE_MARK: &str = "0x4000";

pub struct Alias {
    spec: &'static NodeSpec,
    applied: Option<String>,
}

impl Alias {
    pub fn new(spec: &'static NodeSpec) -> Self {
        Self { spec, applied: None }
    }
}

impl Controller for Alias {
    const NAME: &str = "node alias";

    async fn reconcile(&mut self, context: &mut Context) -> Result<()> {
        let nodes = context.list::<Node>().await?;
        if !is_needed(self.spec) {
            return Ok(());
        }
        let table = table(nodes::own(&nodes, self.spec)?, &nodes);
        if table != self.applied {
            nft::replace_table(TABLE, table.as_deref())
                .await
                .context("other nodes' pods are out of reach while the engine's machine is offline")?;
            self.applied = table;
        }
        Ok(())
    }
}

/// The address of the node behind each alias that is in use.
pub fn aliases(spec: &NodeSpec, nodes: &[Arc<Node>]) -> BTreeMap<IpAddr, IpAddr> {
    let entry =
        |node: &Arc<Node>| Some((alias(node)?, Family::V4.among(&nodes::internal_addresses(node)).next()?));
    if is_needed(spec) { nodes.iter().filter_map(entry).collect() } else { BTreeMap::new() }
}

fn is_needed(spec: &NodeSpec) -> bool {
    spec.masquerading_bridge && Path::new(BRIDGE_FILTER).exists()
}

/// IPv6 has no reverse-path check.
fn ipv4_range(node: &Node) -> Option<IpNet> {
    nodes::pod_ranges(node).into_iter().find(|range| range.addr().is_ipv4())
}

/// The range's first address, which no pod is given.
fn alias(node: &Node) -> Option<IpAddr> {
    ipv4_range(node).map(|range| range.network())
}

/// The chain comes just before kube-proxy's, since the first translation of a connection holds.
fn table(own: &Node, nodes: &[Arc<Node>]) -> Option<String> {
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
