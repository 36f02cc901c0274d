//! Finding containers by label, and reading what the engine says of them.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use serde::Deserialize;
use skiff_process::parallel::join;
use skiff_spec::plan::{Naming, PortMapping, Protocol, Role};

use super::spec::ContainerSpec;
use crate::{NodeInfo, NodeState};
use skiff_engine::Client;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Container {
    pub id: String,
    name: String,
    /// The id of its image.
    pub image: String,
    state: State,
    config: Config,
    host_config: HostConfig,
    network_settings: NetworkSettings,
    mounts: Option<Vec<MountPoint>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MountPoint {
    /// Absent from a bind mount.
    name: Option<String>,
    destination: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    status: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    labels: Option<BTreeMap<String, String>>,
}

/// By `PORT/PROTOCOL`.
type Bindings = BTreeMap<String, Option<Vec<Binding>>>;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Binding {
    host_ip: String,
    host_port: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    port_bindings: Option<Bindings>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NetworkSettings {
    ports: Option<Bindings>,
    networks: Option<BTreeMap<String, Attachment>>,
}

#[derive(Debug, Deserialize)]
struct Attachment {
    #[serde(rename = "IPAddress", default)]
    ipv4: String,
    #[serde(rename = "GlobalIPv6Address", default)]
    ipv6: String,
}

impl Container {
    /// The ids of all containers that match `label`, which is `NAME` or `NAME=VALUE`.
    pub fn ids_with_label(client: Client, label: &str) -> Result<Vec<String>> {
        let ids = client.call(["ps", "--all", "--quiet", &format!("--filter=label={label}")]).output()?;
        Ok(ids.lines().map(str::to_owned).collect())
    }

    pub fn with_label(client: Client, label: &str) -> Result<Vec<Self>> {
        Self::with_ids(client, &Self::ids_with_label(client, label)?)
    }

    /// As [`Container::with_label`], in the time of one call if the engine lists just the `expected` ids. Those become
    /// the ones that it did list.
    pub fn with_label_expecting(
        client: Client,
        label: &str,
        expected: &mut Vec<String>,
    ) -> Result<Vec<Self>> {
        let (ids, inspected) = std::thread::scope(|scope| {
            let inspect = || Self::with_ids(client, expected);
            let inspecting = std::thread::Builder::new().spawn_scoped(scope, inspect)?;
            anyhow::Ok((Self::ids_with_label(client, label)?, join(inspecting)))
        })?;
        if ids == *expected {
            return inspected;
        }
        *expected = ids;
        Self::with_ids(client, expected)
    }

    fn with_ids(client: Client, ids: &[String]) -> Result<Vec<Self>> {
        client.inspect_all("container", &ids.iter().map(String::as_str).collect::<Vec<_>>())
    }

    pub fn name(&self) -> &str {
        self.name.trim_start_matches('/')
    }

    /// The container, with its name cut before `suffix`.
    pub fn without_suffix(mut self, suffix: &str) -> Self {
        self.name = self.name.trim_end_matches(suffix).to_owned();
        self
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.config.labels.as_ref()?.get(name).map(String::as_str)
    }

    pub fn state(&self) -> NodeState {
        match self.state.status.as_str() {
            "running" => NodeState::Running,
            "paused" => NodeState::Paused,
            _ => NodeState::Stopped,
        }
    }

    /// The name of the volume at /var.
    pub fn var_volume(&self) -> Result<&str> {
        let mut mounts = self.mounts.iter().flatten();
        let volume = mounts.find(|mount| mount.destination == "/var").and_then(|mount| mount.name.as_deref());
        volume.with_context(|| format!("{} has no volume at /var", self.name()))
    }

    /// The first network that it is attached to.
    pub fn network(&self) -> Option<&str> {
        self.network_settings.networks.as_ref()?.keys().next().map(String::as_str)
    }

    /// The container as a node, with its addresses on `network` if it is attached to several.
    pub fn info(&self, naming: &Naming, network: Option<&str>) -> NodeInfo {
        let role = [Role::ControlPlane, Role::LoadBalancer]
            .into_iter()
            .find(|role| self.label(&naming.role_label) == Some(role.name()))
            .unwrap_or(Role::Worker);
        let networks = self.network_settings.networks.as_ref();
        let attachment = networks.zip(network.or(self.network())).and_then(|(all, name)| all.get(name));
        let addresses = attachment.into_iter().flat_map(|on| [&on.ipv4, &on.ipv6]);
        NodeInfo {
            name: self.name().to_owned(),
            role,
            state: self.state(),
            // The two differ where a lost image was made again, and the cluster's record has the first.
            image: match ContainerSpec::of(self) {
                Ok(Some(spec)) => spec.image,
                _ => self.image.clone(),
            },
            addresses: addresses.filter_map(|address| address.parse().ok()).collect(),
            ports: self.ports(),
        }
    }

    /// The ports as published now, or as they will be when the container starts.
    fn ports(&self) -> Vec<PortMapping> {
        let live = self.network_settings.ports.as_ref().filter(|ports| !ports.is_empty());
        let bindings = live.or(self.host_config.port_bindings.as_ref()).into_iter().flatten();
        bindings
            .flat_map(|(port, bindings)| {
                bindings.iter().flatten().filter_map(|binding| binding.mapping(port))
            })
            .collect()
    }
}

impl Binding {
    fn mapping(&self, port_and_protocol: &str) -> Option<PortMapping> {
        let (port, protocol) = port_and_protocol.split_once('/')?;
        Some(PortMapping {
            listen_address: self.host_ip.parse().unwrap_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED)),
            host_port: self.host_port.parse().unwrap_or(0),
            container_port: port.parse().ok()?,
            protocol: [Protocol::Tcp, Protocol::Udp, Protocol::Sctp]
                .into_iter()
                .find(|p| p.name() == protocol)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stopped_node_reports_its_planned_ports_and_no_address() {
        let container: Container = serde_json::from_value(json!({
            "Id": "0a1b", "Name": "/a-control-plane", "Image": "sha256:1", "State": {"Status": "exited"},
            "Config": {"Labels": {"skiff.role": "control-plane"}},
            "HostConfig": {"PortBindings": {"53/udp": [{"HostIp": "", "HostPort": "5353"}], "80/tcp": null}},
            "NetworkSettings": {"Ports": {}, "Networks": {"skiff": {"IPAddress": "", "GlobalIPv6Address": ""}}},
        }))
        .unwrap();
        let node = container.info(&Naming::new("a"), None);
        assert_eq!(
            (node.name.as_str(), node.role, node.state),
            ("a-control-plane", Role::ControlPlane, NodeState::Stopped)
        );
        assert!(node.addresses.is_empty());
        let listen_address = Ipv4Addr::UNSPECIFIED.into();
        assert_eq!(
            node.ports,
            [PortMapping { listen_address, host_port: 5353, container_port: 53, protocol: Protocol::Udp }]
        );
    }
}
