//! containerd's configuration, service and preloaded images.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use skiff_image::registry::{CACHED_HOSTS, USER_HOSTS};
use skiff_linux::{mountinfo, user};
use skiff_spec::layout;
use skiff_spec::plan::ContainerdPatches;
use toml::{Table, toml};

use super::supervisor::Definition;
use super::{images, log, status, system};

const CRI: &str = "io.containerd.grpc.v1.cri";
/// Pods with the same value for this annotation share one shim, instead of having a process each.
pub const SHIM_GROUP: &str = "io.containerd.runc.v2.group";
/// Searched after the user's, which may be a directory of the host's and is never written to.
const OWN_HOSTS: &str = "/run/skiff/certs.d";
/// Present once the configuration has been written; from then on it is the user's to edit.
const CONFIGURED: &str = "/etc/skiff/containerd-configured";

pub fn configure(patches: &ContainerdPatches, snapshotter: &str, has_cgroups: bool) -> Result<()> {
    let registry = format!("http://127.0.0.1:{}", layout::REGISTRY_PORT);
    let mirror = format!("[host.\"{registry}\"]\ncapabilities = [\"pull\", \"resolve\"]\n");
    system::replace(format!("{OWN_HOSTS}/localhost/hosts.toml"), mirror.as_bytes(), 0o644)?;
    system::replace(format!("{OWN_HOSTS}/_default/hosts.toml"), mirror.as_bytes(), 0o644)?;

    let mounted = mountinfo::read()?.iter().any(|mount| mount.point == Path::new(layout::CONTAINERD_CONFIG));
    if mounted || Path::new(CONFIGURED).exists() {
        return Ok(());
    }
    let (patched, warnings) =
        skiff_spec::containerd::patch(&base(snapshotter, has_cgroups)?.to_string(), patches)?;
    warnings.iter().for_each(|warning| log::say(warning));
    let mut config: Table = patched.parse()?;
    add_registry(&mut config, &registry)
        .context("the patched containerd configuration has no registry table")?;
    fs_err::create_dir_all(USER_HOSTS)?;
    system::replace(layout::CONTAINERD_CONFIG, config.to_string().as_bytes(), 0o644)?;
    system::replace(CONFIGURED, b"", 0o644)
}

/// Version 2, which containerd 2 also reads, and which patches written for kind address.
fn base(snapshotter: &str, has_cgroups: bool) -> Result<Table> {
    let (pause, no_cgroups, restricted) = (pause_image()?, !has_cgroups, !may_lower_oom_score());
    let (bin_dir, conf_dir) = (layout::CNI_BIN_DIR, layout::CNI_CONF_DIR);
    if restricted && !user::in_user_namespace() {
        status::adapted(
            "insufficient-privilege",
            "without CAP_SYS_RESOURCE, containers keep the node's OOM score",
        );
    }
    Ok(toml! {
        version = 2

        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = pause
        restrict_oom_score_adj = restricted
        disable_cgroup = no_cgroups
        disable_apparmor = true
        tolerate_missing_hugetlb_controller = true

        [plugins."io.containerd.grpc.v1.cri".cni]
        bin_dir = bin_dir
        conf_dir = conf_dir

        [plugins."io.containerd.grpc.v1.cri".containerd]
        snapshotter = snapshotter
        discard_unpacked_layers = true
        default_runtime_name = "runc"

        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
        runc = { runtime_type = "io.containerd.runc.v2", pod_annotations = [SHIM_GROUP], options = { SystemdCgroup = false } }
        test-handler = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = false } }
    })
}

/// Points containerd at the node's registry, in whichever of its two exclusive styles the user's patches left.
fn add_registry(config: &mut Table, own: &str) -> Option<()> {
    fn table<'a>(parent: &'a mut Table, key: &str) -> Option<&'a mut Table> {
        parent.entry(key).or_insert_with(|| Table::new().into()).as_table_mut()
    }
    let registry = table(table(table(config, "plugins")?, CRI)?, "registry")?;
    let configs = registry.get("configs").and_then(toml::Value::as_table);
    let old_style = registry.contains_key("mirrors")
        || configs.is_some_and(|all| all.values().any(|one| one.get("tls").is_some()));
    if old_style {
        table(table(registry, "mirrors")?, "localhost")?
            .entry("endpoint")
            .or_insert_with(|| vec![own].into());
    } else {
        let theirs =
            registry.get("config_path").and_then(toml::Value::as_str).filter(|path| !path.is_empty());
        let paths = match theirs.unwrap_or(USER_HOSTS) {
            // The node's registry keeps copies of the user's files there, with the shared cache as first host.
            USER_HOSTS => format!("{CACHED_HOSTS}:{USER_HOSTS}:{OWN_HOSTS}"),
            other => format!("{other}:{OWN_HOSTS}"),
        };
        registry.insert("config_path".into(), paths.into());
    }
    Some(())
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

pub fn service(env: &BTreeMap<String, String>) -> Definition {
    with_config(layout::CONTAINERD_CONFIG.to_owned(), env.clone())
}

/// containerd as a bare image store.
pub fn without_cri() -> Result<Definition> {
    let path = format!("{}/unpack.toml", system::RUN_DIR);
    system::replace(&path, format!("version = 2\ndisabled_plugins = [\"{CRI}\"]\n").as_bytes(), 0o644)?;
    Ok(with_config(path, BTreeMap::new()))
}

fn with_config(config: String, env: BTreeMap<String, String>) -> Definition {
    let command = move || {
        let mut command = system::command("containerd");
        command.args(["--config", &config]).envs(&env);
        command
    };
    Definition {
        name: "containerd",
        command: Box::new(command),
        is_ready: || UnixStream::connect(layout::CONTAINERD_SOCKET).is_ok(),
    }
}

pub fn ctr(args: &[&str]) -> Result<String> {
    system::output(
        system::command("ctr").args(["--namespace", "k8s.io", "--connect-timeout", "2m"]).args(args),
    )
}
