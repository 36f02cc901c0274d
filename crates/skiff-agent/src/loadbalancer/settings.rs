//! What the add-on's ConfigMap says.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde_json::Value;
use skiff_kube::object::text;

use super::pool::Pool;

pub struct Settings {
    pub pool: Pool,
    /// The node that the host's loopback ports lead to.
    pub relay_node: String,
    /// That node's port for each port of the host.
    pub ports: BTreeMap<u16, u16>,
    /// Who can connect to those. A relay does not learn which of them has.
    pub relay_clients: IpNet,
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
        let is_remote =
            text(data, "/relayAddress").parse::<IpAddr>().is_ok_and(|address| !address.is_loopback());
        Ok(Self {
            relay_clients: if is_remote {
                IpNet::default()
            } else {
                IpAddr::from(Ipv4Addr::LOCALHOST).into()
            },
            pool: Pool::parse(text(data, "/pools"))?,
            relay_node: text(data, "/relayNode").to_owned(),
            ports: ports.collect::<Result<_>>()?,
        })
    }
}
