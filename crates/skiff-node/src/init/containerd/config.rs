//! containerd's configuration file.

use std::path::Path;

use anyhow::{Context, Result};
use skiff_image::registry::{OWN_HOSTS, USER_HOSTS};
use skiff_linux::{mountinfo, user};
use skiff_spec::Cause;
use skiff_spec::containerd::Migration;
use skiff_spec::layout;
use skiff_spec::plan::ContainerdPatches;
use skiff_spec::stack::{self, Stack};
use toml::{Table, toml};

use super::mirrors;
use crate::init::{images, status, system};

/// Present once the configuration has been written; from then on it is the user's to edit. Holds [`REVISION`].
const CONFIGURED: &str = "/etc/skiff/containerd-configured";
/// The first release left [`CONFIGURED`] empty.
const REVISION: &str = "2";
/// The line by which the first release let any pod share the shim of the system's pods.
const SHARED_SHIM: &str = "pod_annotations = [\"io.containerd.runc.v2.group\"]\n";

pub fn write(patches: &ContainerdPatches, snapshotter: &str) -> Result<()> {
    let registry = format!("http://127.0.0.1:{}", layout::REGISTRY_PORT);
    let mirror = format!("[host.\"{registry}\"]\ncapabilities = [\"pull\", \"resolve\"]\n");
    system::replace(format!("{OWN_HOSTS}/localhost/hosts.toml"), mirror.as_bytes(), 0o644)?;
    system::replace(format!("{OWN_HOSTS}/_default/hosts.toml"), mirror.as_bytes(), 0o644)?;

    if mountinfo::read()?.iter().any(|mount| mount.point == Path::new(layout::CONTAINERD_CONFIG)) {
        return Ok(());
    }
    let config = if !Path::new(CONFIGURED).exists() {
        first_config(patches, snapshotter)?
    } else if fs_err::read(CONFIGURED)?.is_empty() {
        fs_err::read_to_string(layout::CONTAINERD_CONFIG)?.replace(SHARED_SHIM, "")
    } else {
        fs_err::read_to_string(layout::CONTAINERD_CONFIG)?
    };
    let config = mirrors::with_own_registry(config, &registry);
    fs_err::create_dir_all(USER_HOSTS)?;
    system::replace(layout::CONTAINERD_CONFIG, config.as_bytes(), 0o644)?;
    system::replace(CONFIGURED, REVISION.as_bytes(), 0o644)
}

fn first_config(patches: &ContainerdPatches, snapshotter: &str) -> Result<String> {
    let version = system::output("containerd", &["--version"])?;
    let is_version_1 =
        version.split_whitespace().nth(2).is_some_and(|it| it.trim_start_matches('v').starts_with("1."));
    let migration: Option<Migration<'_>> = if is_version_1 { None } else { Some(&migrate) };
    let (patched, warnings) =
        skiff_spec::containerd::patch(&base(snapshotter)?.to_string(), patches, migration)?;
    warnings.iter().for_each(|warning| tracing::info!("{warning}"));
    let mut config: Table = patched.parse()?;
    if !is_version_1 {
        config.insert("version".into(), stack().containerd_config.into());
    }
    Ok(config.to_string())
}

/// The stack of the Kubernetes version that the node image declares.
fn stack() -> &'static Stack {
    let version = std::fs::read_to_string("/kind/version").unwrap_or_default();
    stack::note_if_unknown(version.trim()).inspect(|note| tracing::info!("{note}"));
    stack::minor_of(&version).map_or(Stack::newest(), Stack::nearest)
}

fn migrate(config: &str) -> Result<String> {
    let path = format!("{}/containerd-version-2.toml", system::RUN_DIR);
    system::replace(&path, config.as_bytes(), 0o600)?;
    system::output("containerd", &["--config", &path, "config", "migrate"])
}

/// kind's settings, in version 2 like kind's, so that patches written for kind find what they address.
fn base(snapshotter: &str) -> Result<Table> {
    let (pause, restricted) = (pause_image()?, !may_lower_oom_score());
    let oom_score = if restricted { 0 } else { -999 };
    let (bin_dir, conf_dir) = (layout::CNI_BIN_DIR, layout::CNI_CONF_DIR);
    if restricted && !user::in_user_namespace() {
        status::adapted(
            Cause::InsufficientPrivilege,
            "without CAP_SYS_RESOURCE, containers keep the node's OOM score",
        );
    }
    Ok(toml! {
        version = 2
        oom_score = oom_score

        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = pause
        restrict_oom_score_adj = restricted
        disable_apparmor = true
        tolerate_missing_hugetlb_controller = true

        [plugins."io.containerd.grpc.v1.cri".cni]
        bin_dir = bin_dir
        conf_dir = conf_dir

        // containerd 2.2 has a default here, with which it refuses a user's `mirrors`.
        [plugins."io.containerd.grpc.v1.cri".registry]
        config_path = ""

        [plugins."io.containerd.grpc.v1.cri".containerd]
        snapshotter = snapshotter
        discard_unpacked_layers = true
        default_runtime_name = "runc"

        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
        runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = false } }
        test-handler = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = false } }
    })
}

fn may_lower_oom_score() -> bool {
    // In a child, so that init's own score stays.
    system::run("sh", &["-c", "echo -999 > /proc/self/oom_score_adj"]).is_ok()
}

/// The tables of the plugins in the node's configuration file. Their names differ with its version.
fn configured_plugins() -> Vec<toml::Value> {
    let config = std::fs::read_to_string(layout::CONTAINERD_CONFIG).unwrap_or_default();
    let config = config.parse::<Table>().unwrap_or_default();
    config
        .get("plugins")
        .and_then(toml::Value::as_table)
        .into_iter()
        .flat_map(Table::values)
        .cloned()
        .collect()
}

/// The snapshotter that pods get, which the user's patches may have changed.
pub fn configured_snapshotter() -> Option<String> {
    configured_plugins().iter().find_map(|plugin| {
        plugin
            .get("containerd")
            .unwrap_or(plugin)
            .get("snapshotter")?
            .as_str()
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
    })
}

/// The sandbox image that the node image's own configuration names, else the one among its archives.
fn pause_image() -> Result<String> {
    let plugins = configured_plugins();
    let named = plugins.iter().find_map(|plugin| {
        plugin.get("sandbox_image").or_else(|| plugin.get("pinned_images")?.get("sandbox"))?.as_str()
    });
    named
        .map(str::to_owned)
        .or_else(images::pause)
        .context("the node image names no pause image; is it a node image?")
}
