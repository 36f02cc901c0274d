//! What the add-on's ConfigMap says.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;
use skiff_kube::object::text;

use super::pool::Pool;

pub struct Settings {
    pub pool: Pool,
    /// The node that the host's loopback ports lead to.
    pub relay_node: String,
    /// That node's port for each port of the host.
    pub ports: BTreeMap<u16, u16>,
}

impl Settings {
    pub fn parse(data: &Value) -> Result<Self> {
        let pair = |item: &str| {
            let (host, node) = item.split_once(':')?;
            Some((host.parse().ok()?, node.parse().ok()?))
        };
        let items = text(data, "/ports").split(',').map(str::trim).filter(|item| !item.is_empty());
        let ports =
            items.map(|item| pair(item).with_context(|| format!("{item:?} is not HOSTPORT:NODEPORT")));
        Ok(Self {
            pool: Pool::parse(text(data, "/pools"))?,
            relay_node: text(data, "/relayNode").to_owned(),
            ports: ports.collect::<Result<_>>()?,
        })
    }
}
