//! What the add-on's ConfigMap says.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::ConfigMap;

use super::pool::Pool;
use crate::addon::setting;

pub struct Settings {
    pub pool: Pool,
    /// The node that the host's loopback ports lead to.
    pub relay_node: String,
    /// That node's port for each port of the host.
    pub ports: BTreeMap<u16, u16>,
    /// The addresses that can connect to those ports. A relay does not see the client's own.
    pub relay_clients: IpNet,
}

impl Settings {
    pub fn parse(data: &ConfigMap) -> Result<Self> {
        let pair = |item: &str| {
            let (host, node) = item.split_once(':')?;
            Some((host.parse().ok()?, node.parse().ok()?))
        };
        let items = setting(data, "ports").split(',').map(str::trim).filter(|item| !item.is_empty());
        let ports =
            items.map(|item| pair(item).with_context(|| format!("{item:?} is not HOSTPORT:NODEPORT")));
        let is_remote =
            setting(data, "relayAddress").parse::<IpAddr>().is_ok_and(|address| !address.is_loopback());
        Ok(Self {
            relay_clients: if is_remote {
                IpNet::default()
            } else {
                IpAddr::from(Ipv4Addr::LOCALHOST).into()
            },
            pool: Pool::parse(setting(data, "pools"))?,
            relay_node: setting(data, "relayNode").to_owned(),
            ports: ports.collect::<Result<_>>()?,
        })
    }
}
