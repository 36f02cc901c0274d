//! DEL, and the other ways in which a sandbox's attachments end.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use crate::api::Api;
use crate::call::Call;
use crate::config::Config;
use crate::error;
use crate::record::Record;
use crate::resolve::Resolver;

pub fn delete(config: &Config, call: &Call) -> Result<()> {
    let record =
        Record::load(&config.cni_dir, &call.container_id)?.unwrap_or_else(|| reconstruct(config, call));
    release(&record, &config.cni_dir, &call.netns)
}

/// The best guess for a sandbox without a record, such as one from before this plugin was installed.
fn reconstruct(config: &Config, call: &Call) -> Record {
    let api = Api::best_effort(&config.kubeconfig);
    let resolver = Resolver { config, api: &api };
    let default_only =
        |_| resolver.attach(0, resolver.default_network()?, call).map(|attachment| vec![attachment]);
    let attachments = api.pod(call).and_then(|pod| resolver.attachments(&pod, call)).or_else(default_only);
    Record::new(call, config.plugin_path(), attachments.unwrap_or_default())
}

/// Undoes the attachments in reverse, and removes the record once that has worked.
pub fn release(record: &Record, directory: &Path, netns: &str) -> Result<()> {
    let netns = if Path::new(netns).exists() { netns } else { "" };
    error::gather(record.attachments.iter().rev().map(|attachment| {
        let outcome = attachment.delete(&record.plugin_path, netns);
        // The config that made ADD fail makes DEL fail too, and would hold the sandbox for ever.
        if attachment.result.is_some() { outcome } else { Ok(()) }
    }))?;
    record.remove(directory)
}

/// Releases the sandboxes that have ended since the runtime stopped calling this plugin with `config`.
///
/// Returns how many are still attached.
pub fn release_orphans(config: &Value) -> Result<usize> {
    let directory = Config::deserialize(config)?.cni_dir;
    let (live, ended): (Vec<_>, Vec<_>) =
        Record::load_all(&directory)?.into_iter().partition(|record| Path::new(&record.call.netns).exists());
    error::gather(ended.iter().map(|record| release(record, &directory, "")))?;
    Ok(live.len())
}
