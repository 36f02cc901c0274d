//! Writes the CNI config, which is what makes the node Ready.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context as _, Result};
use ipnet::IpNet;
use serde_json::{Value, json};
use skiff_kube::object::array;
use skiff_linux::netlink::Netlink;
use skiff_spec::layout;

use super::UPLINK;
use crate::controller::{Context, Controller, NotYet, log};
use crate::nodes;
use crate::paths::NODES;
use crate::system;

const FILE: &str = "10-skiff.conflist";
/// Leases end with the node's pods, when it stops.
const LEASE_DIR: &str = "/run/cni-ipam-state";

#[derive(Default)]
pub struct CniConfig {
    /// The plugins that were last put into the file. As kindnetd does, it is left alone until they change.
    written: Vec<Value>,
}

impl Controller for CniConfig {
    fn name(&self) -> &'static str {
        "pod network"
    }

    fn reconcile(&mut self, context: &mut Context<'_>) -> Result<()> {
        let [nodes] = context.watch([NODES])?;
        let ranges = nodes::pod_ranges(nodes::own(&nodes, &context.spec.name)?);
        if ranges.is_empty() {
            return Err(NotYet.into());
        }
        let links = Netlink::open()?.links()?;
        let uplink =
            links.iter().find(|link| link.name == UPLINK).with_context(|| format!("no link {UPLINK}"))?;
        let mut plugins = Vec::new();
        if ranges.iter().any(|range| range.addr().is_ipv6()) {
            plugins.push(skip_duplicate_address_detection()?);
        }
        plugins.extend([
            veth_pair(&ranges, uplink.mtu),
            json!({"type": "portmap", "capabilities": {"portMappings": true}}),
        ]);
        if plugins == self.written {
            return Ok(());
        }
        let path = Path::new(layout::CNI_CONF_DIR).join(FILE);
        // A file that cannot be read is of no use to the runtime either.
        let present = fs_err::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let config = with_plugins(present.clone(), &plugins);
        if present.as_ref() != Some(&config) {
            system::write_if_changed(&path, &serde_json::to_vec_pretty(&config)?)?;
            log(format_args!("pods get addresses from {ranges:?}"));
        }
        self.written = plugins;
        Ok(())
    }
}

/// The config with the fields that `own` plugins set. What others added to it, such as a chained plugin, stays.
fn with_plugins(present: Option<Value>, own: &[Value]) -> Value {
    let place = |config: &Value, plugin: &Value| {
        array(config, "/plugins").iter().position(|listed| listed["type"] == plugin["type"])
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

/// Does so for the node's ends of veth pairs, and returns the plugin that does so for the pods'.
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
