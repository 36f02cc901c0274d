//! The user's patches to containerd's config, applied by kind's rules.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::json6902;
use crate::plan::ContainerdPatches;

/// The config version of every node image, skiff's and kind's.
const NODE_CONFIG_VERSION: u64 = 2;
/// Patches that add a runtime copy this path from kind's config. containerd runs no pod while it is missing.
const KIND_RUNTIME_SPEC: &str = "/etc/containerd/cri-base.json";

/// `base_toml` after the merge patches and then the JSON patches, with a warning for whatever is left out.
pub fn patch(base_toml: &str, patches: &ContainerdPatches) -> Result<(String, Vec<String>)> {
    let mut config = read_merge(base_toml).context("cannot read the node's containerd config")?;
    let warnings = merge(&mut config, &patches.merge)?;
    for (index, text) in patches.json6902.iter().enumerate() {
        json6902::apply(&mut config, text)
            .with_context(|| format!("cannot apply containerdConfigPatchesJSON6902[{index}]"))?;
    }
    fit_runtimes(&mut config);
    let text =
        toml::to_string(&config).context("the patched containerd config is not TOML, which has no null")?;
    Ok((text, warnings))
}

/// What can be said of the patches without a node: a warning for whatever will be left out.
pub fn check(patches: &ContainerdPatches) -> Result<Vec<String>> {
    merge(&mut serde_json::json!({ "version": NODE_CONFIG_VERSION }), &patches.merge)
}

fn merge(config: &mut Value, patches: &[String]) -> Result<Vec<String>> {
    let version = config["version"].as_u64().unwrap_or(1);
    let mut warnings = Vec::new();
    for (index, text) in patches.iter().enumerate() {
        let name = format!("containerdConfigPatches[{index}]");
        let mut patch = read_merge(text).with_context(|| format!("cannot read {name}"))?;
        match patch["version"].as_u64().filter(|wanted| *wanted != version) {
            Some(wanted) => warnings.push(format!(
                "{name} matches nothing: it is for config version {wanted}, and nodes have version {version}"
            )),
            None => {
                if fit_runtimes(&mut patch) {
                    warnings
                        .push(format!("`SystemdCgroup = true` in {name} is ignored: nodes run no systemd"));
                }
                json_patch::merge(config, &patch);
            }
        }
    }
    Ok(warnings)
}

/// Takes out of every runtime what only kind's nodes provide. True if one asked for the systemd cgroup driver.
fn fit_runtimes(config: &mut Value) -> bool {
    let Some(table) = config.as_object_mut() else { return false };
    table.retain(|key, value| key != "base_runtime_spec" || value != KIND_RUNTIME_SPEC);
    let mut changed = false;
    for (key, value) in table {
        if key == "SystemdCgroup" {
            changed |= value.as_bool() == Some(true);
            *value = Value::Bool(false);
        } else {
            changed |= fit_runtimes(value);
        }
    }
    changed
}

pub(crate) fn read_merge(text: &str) -> Result<Value> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow::anyhow!("invalid TOML in its line {}: {}", before.matches('\n').count() + 1, error.message())
    })
}
