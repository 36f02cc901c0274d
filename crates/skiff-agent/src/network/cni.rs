//! Writes the CNI config, which is what makes the node Ready.

use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context as _, Result};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use skiff_linux::netlink::Netlink;
use skiff_spec::layout;
use skiff_spec::node::NodeSpec;

use super::UPLINK;
use crate::controller::{Context, Controller, NotRegistered};
use crate::task::blocking;
use crate::{nodes, system};

const FILE: &str = "10-skiff.conflist";
/// Leases end with the node's pods, when it stops.
const LEASE_DIR: &str = "/run/cni-ipam-state";

pub struct CniConfig {
    spec: &'static NodeSpec,
    /// The plugins that were last put into the file. As kindnetd does, it is left alone until they change.
    written: Vec<Value>,
}

impl CniConfig {
    pub fn new(spec: &'static NodeSpec) -> Self {
        Self { spec, written: Vec::new() }
    }
}

impl Controller for CniConfig {
    const NAME: &str = "pod network";

    async fn reconcile(&mut self, context: &mut Context) -> Result<()> {
        let nodes = context.list::<Node>().await?;
        let ranges = nodes::pod_ranges(nodes::own(&nodes, self.spec)?);
        if ranges.is_empty() {
            return Err(NotRegistered.into());
        }
        let written = self.written.clone();
        self.written = blocking(move || {
            let plugins = plugins(&ranges)?;
            if plugins != written && write(&plugins)? {
                tracing::info!("pods get addresses from {ranges:?}");
            }
            Ok(plugins)
        })
        .await?;
        Ok(())
    }
}

fn plugins(ranges: &[IpNet]) -> Result<Vec<Value>> {
    let links = Netlink::open()?.links()?;
    let uplink =
        links.iter().find(|link| link.name == UPLINK).with_context(|| format!("no link {UPLINK}"))?;
    let mut plugins = Vec::new();
    if ranges.iter().any(|range| range.addr().is_ipv6()) {
        plugins.push(skip_duplicate_address_detection()?);
    }
    plugins.push(veth_pair(ranges, uplink.mtu));
    plugins.push(json!({"type": "portmap", "capabilities": {"portMappings": true}}));
    Ok(plugins)
}

/// Returns whether the file changed.
fn write(plugins: &[Value]) -> Result<bool> {
    let path = Path::new(layout::CNI_CONF_DIR).join(FILE);
    let present = match fs_err::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        // A file that is not JSON is of no use to the runtime either.
        bytes => serde_json::from_slice(&bytes?).ok(),
    };
    let config = with_plugins(present.clone(), plugins);
    if present.as_ref() == Some(&config) {
        return Ok(false);
    }
    system::write_if_changed(&path, &serde_json::to_vec_pretty(&config)?)
}

/// The config with the fields that `own` plugins set. What others added to it, such as a chained plugin, stays.
fn with_plugins(present: Option<Value>, own: &[Value]) -> Value {
    let place = |config: &Value, plugin: &Value| {
        config["plugins"].as_array()?.iter().position(|listed| listed["type"] == plugin["type"])
    };
    let Some(mut config) = present.filter(|config| own.iter().all(|plugin| place(config, plugin).is_some()))
    else {
        return json!({"cniVersion": "1.0.0", "name": "skiff", "plugins": own});
    };
    for plugin in own {
        if let Some(index) = place(&config, plugin) {
            json_patch::merge(&mut config["plugins"][index], plugin);
        }
    }
    config
}

/// Turns detection off for the node's ends of veth pairs, and returns the plugin that turns it off for the pods'.
fn skip_duplicate_address_detection() -> Result<Value> {
    const PLUGIN: &str = "skiff-no-dad";
    for links in ["all", "default"] {
        fs_err::write(format!("/proc/sys/net/ipv6/conf/{links}/accept_dad"), "0")?;
    }
    let path = Path::new(layout::CNI_BIN_DIR).join(PLUGIN);
    system::write_if_changed(&path, include_bytes!("skiff-no-dad.sh"))?;
    fs_err::set_permissions(&path, Permissions::from_mode(0o755))?;
    Ok(json!({"type": PLUGIN}))
}

fn veth_pair(ranges: &[IpNet], mtu: u32) -> Value {
    let default_route =
        |range: &IpNet| json!({"dst": if range.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
    json!({
        "type": "ptp",
        "mtu": mtu,
        "ipam": {
            "type": "host-local",
            "dataDir": LEASE_DIR,
            "ranges": ranges.iter().map(|range| json!([{"subnet": range}])).collect::<Value>(),
            "routes": ranges.iter().map(default_route).collect::<Value>(),
        },
    })
}
