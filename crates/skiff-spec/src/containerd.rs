//! The user's patches to containerd's config, applied by kind's rules.
//!
//! A node's config starts in version 2, like kind's, and takes the patches that are written for it. containerd 2
//! then migrates it to version 3, and it takes the others.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::json6902;
use crate::plan::ContainerdPatches;

/// The plugin that holds all of CRI's settings in version 2.
pub const CRI: &str = "io.containerd.grpc.v1.cri";
/// The two plugins that hold most of them from version 3 on.
pub const CRI_IMAGES: &str = "io.containerd.cri.v1.images";
pub const CRI_RUNTIME: &str = "io.containerd.cri.v1.runtime";

/// Patches that add a runtime copy this path from kind's config. containerd runs no pod while it is missing.
const KIND_RUNTIME_SPEC: &str = "/etc/containerd/cri-base.json";

/// Runs `containerd config migrate` on a config.
pub type Migration<'a> = &'a dyn Fn(&str) -> Result<String>;

/// `base_toml` after the patches, with a warning for whatever is left out. containerd 1 has no `migration`.
pub fn patch(
    base_toml: &str,
    patches: &ContainerdPatches,
    migration: Option<Migration<'_>>,
) -> Result<(String, Vec<String>)> {
    let mut config = read_merge(base_toml).context("cannot read the node's containerd config")?;
    let Sorted { version_2, version_3, mut warnings } = sort(patches)?;
    version_2.apply(&mut config)?;
    if let Some(migration) = migration {
        migrate(&mut config, migration).context("containerd refuses the patched config")?;
        version_3.apply(&mut config)?;
    } else if !(version_3.merge.is_empty() && version_3.operations.is_empty()) {
        warnings
            .push("the patches for config version 3 match nothing: this node has containerd 1".to_owned());
    }
    fit_runtimes(&mut config);
    Ok((to_toml(&config)?, warnings))
}

/// Brings `config_toml`, which containerd 1 ran with, to version 3. It already has the patches for version 2 and any
/// edits by hand, and now takes those for version 3. `base_toml` fills in the settings that it lacks.
pub fn upgrade(
    base_toml: &str,
    config_toml: &str,
    patches: &ContainerdPatches,
    migration: Migration<'_>,
) -> Result<String> {
    let mut config = read_merge(base_toml)?;
    json_patch::merge(
        &mut config,
        &read_merge(config_toml).context("cannot read the node's containerd config")?,
    );
    migrate(&mut config, migration).context("the new containerd refuses the node's config")?;
    sort(patches)?.version_3.apply(&mut config)?;
    fit_runtimes(&mut config);
    to_toml(&config)
}

/// What can be said of the patches without a node: a warning for whatever will be left out.
pub fn check(patches: &ContainerdPatches) -> Result<Vec<String>> {
    Ok(sort(patches)?.warnings)
}

/// The patches for one config version.
#[derive(Default)]
struct Stage {
    merge: Vec<Value>,
    /// Each with the index of its JSON patch.
    operations: Vec<(usize, json_patch::PatchOperation)>,
}

impl Stage {
    fn apply(&self, config: &mut Value) -> Result<()> {
        self.merge.iter().for_each(|patch| json_patch::merge(config, patch));
        self.operations.iter().try_for_each(|(index, operation)| {
            json_patch::patch(config, std::slice::from_ref(operation))
                .with_context(|| format!("cannot apply containerdConfigPatchesJSON6902[{index}]"))
        })
    }
}

#[derive(Default)]
struct Sorted {
    version_2: Stage,
    version_3: Stage,
    warnings: Vec<String>,
}

/// Sorts the patches by the version that they name, or else by the plugins that they address.
fn sort(patches: &ContainerdPatches) -> Result<Sorted> {
    let mut sorted = Sorted::default();
    for (index, text) in patches.merge.iter().enumerate() {
        let name = format!("containerdConfigPatches[{index}]");
        let mut patch = read_merge(text).with_context(|| format!("cannot read {name}"))?;
        let version = patch["version"].as_u64();
        if let Some(other) = version.filter(|version| !matches!(version, 2 | 3)) {
            sorted.warnings.push(format!(
                "{name} matches nothing: it is for config version {other}, and nodes take versions 2 and 3"
            ));
            continue;
        }
        if fit_runtimes(&mut patch) {
            sorted
                .warnings
                .push(format!("`SystemdCgroup = true` in {name} is ignored: nodes run no systemd"));
        }
        if sets_registry_tls(&patch) {
            sorted.warnings.push(format!(
                "containerd 2 ignores the registries' `tls` in {name}; set `ca` or `skip_verify` in a hosts.toml"
            ));
        }
        if version == Some(3) {
            sorted.version_3.merge.push(patch);
        } else {
            sorted.version_3.merge.extend(take_new_plugins(&mut patch));
            sorted.version_2.merge.push(patch);
        }
    }
    for (index, text) in patches.json6902.iter().enumerate() {
        let patch = json6902::read(text)
            .with_context(|| format!("cannot read containerdConfigPatchesJSON6902[{index}]"))?;
        for operation in patch.0 {
            let plugin =
                operation.path().as_str().strip_prefix("/plugins/").and_then(|it| it.split('/').next());
            let is_new = matches!(plugin, Some(CRI_IMAGES | CRI_RUNTIME));
            let stage = if is_new { &mut sorted.version_3 } else { &mut sorted.version_2 };
            stage.operations.push((index, operation));
        }
    }
    Ok(sorted)
}

/// Moves the plugins that only version 3 has into a patch of their own.
fn take_new_plugins(patch: &mut Value) -> Option<Value> {
    let plugins = patch.get_mut("plugins")?.as_object_mut()?;
    let new: Map<_, _> =
        [CRI_IMAGES, CRI_RUNTIME].into_iter().filter_map(|name| plugins.remove_entry(name)).collect();
    (!new.is_empty()).then(|| json!({ "plugins": new }))
}

fn sets_registry_tls(patch: &Value) -> bool {
    let registries = patch["plugins"][CRI]["registry"]["configs"].as_object();
    registries.is_some_and(|all| all.values().any(|registry| registry.get("tls").is_some()))
}

/// Brings `config` to version 3, which differs from version 2 only in its plugins.
///
/// containerd prints every plugin with its defaults, and from 2.3 on some that only version 4 has. So only CRI's
/// and those that were configured are taken. A plugin that is renamed keeps the last part of its name.
fn migrate(config: &mut Value, migration: Migration<'_>) -> Result<()> {
    let migrated =
        read_merge(&migration(&to_toml(&json!({ "version": 2, "plugins": config["plugins"] }))?)?)?;
    let id = |name: &str| name.rsplit('.').next().map(str::to_owned);
    let configured: Vec<_> =
        config["plugins"].as_object().into_iter().flat_map(Map::keys).map(|name| id(name)).collect();
    let mut plugins = migrated["plugins"].as_object().context("it printed no plugins")?.clone();
    plugins.retain(|name, _| {
        matches!(name.as_str(), CRI_IMAGES | CRI_RUNTIME) || configured.contains(&id(name))
    });
    config["plugins"] = plugins.into();
    config["version"] = 3.into();
    Ok(())
}

fn to_toml(config: &Value) -> Result<String> {
    toml::to_string(config).context("the patched containerd config is not TOML, which has no null")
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
