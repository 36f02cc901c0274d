//! CHECK, STATUS and GC.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::api::Api;
use crate::call::Call;
use crate::config::Config;
use crate::error::{self, CniError, NOT_AVAILABLE, UNKNOWN_CONTAINER};
use crate::network::Network;
use crate::record::Record;
use crate::resolve::Resolver;
use crate::{plugin, release};

pub fn check(config: &Config, call: &Call) -> Result<()> {
    let unknown =
        || CniError::new(UNKNOWN_CONTAINER, format!("{} is attached to nothing", call.container_id));
    let record = Record::load(&config.cni_dir, &call.container_id)?.with_context(unknown)?;
    record.attachments.iter().try_for_each(|attachment| attachment.check(&record.plugin_path))
}

/// Whether the default network can take pods.
pub fn status(config: &Config) -> Result<()> {
    let not_ready = || CniError::new(NOT_AVAILABLE, "the default network is not ready");
    if !config.default_network_is_ready() {
        bail!(not_ready());
    }
    let network = default_network(config).with_context(not_ready)?;
    if network.speaks(1, 1) {
        for plugin in &network.plugins {
            plugin::run(&config.plugin_path(), "STATUS", &Call::default(), plugin)?;
        }
    }
    Ok(())
}

/// Releases the sandboxes that the runtime no longer lists, then lets each network do the same for what it holds.
pub fn collect_garbage(config: &Config) -> Result<()> {
    let valid = config.valid_attachments.clone().unwrap_or_default();
    let records = Record::load_all(&config.cni_dir)?;
    let default = default_network(config)?;
    let mut results = Vec::new();
    // Sandboxes from before this plugin was installed are on the default network, and have no record.
    let mut networks = BTreeMap::from([(&default.name, (&default, valid.clone()))]);
    for record in &records {
        let is_live = valid.iter().any(|entry| entry["containerID"] == record.call.container_id);
        if !is_live {
            results.push(release::release(record, &config.cni_dir, &record.call.netns));
        }
        for attachment in &record.attachments {
            let (_, kept) =
                networks.entry(&attachment.network.name).or_insert((&attachment.network, Vec::new()));
            let entry =
                json!({"containerID": attachment.call.container_id, "ifname": attachment.call.interface});
            if is_live && !kept.contains(&entry) {
                kept.push(entry);
            }
        }
    }
    results.extend(networks.values().map(|(network, kept)| forward_collection(config, network, kept)));
    error::gather(results)
}

fn forward_collection(config: &Config, network: &Network, kept: &[Value]) -> Result<()> {
    if network.disable_gc || !network.speaks(1, 1) {
        return Ok(());
    }
    error::gather(network.plugins.iter().cloned().map(|mut plugin| {
        // The specification first printed the second name, so libcni sends both.
        for key in ["cni.dev/valid-attachments", "cni.dev/attachments"] {
            plugin[key] = kept.into();
        }
        plugin::run(&config.plugin_path(), "GC", &Call::default(), &plugin)?;
        Ok(())
    }))
}

fn default_network(config: &Config) -> Result<Network> {
    Ok(Resolver { config, api: &Api::with_retries(&config.kubeconfig) }.default_network()?.network)
}
