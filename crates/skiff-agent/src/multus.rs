//! Installs the multi-network plugin in front of whichever default network the node has.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Map, Value};
use skiff_spec::layout;
use skiff_spec::node::NodeSpec;

use crate::addon::{Addon, State, setting};
use crate::controller::Context;
use crate::directory_watch::DirectoryWatch;
use crate::system;
use crate::task::blocking;

const FILE: &str = "00-multus.conf";
/// Where the runtime pins the network namespaces of sandboxes.
const SANDBOX_DIR: &str = "/var/run/netns";

#[derive(Default)]
pub struct Multus {
    /// The user's part of the config, which says where records are once the add-on is off.
    options: Map<String, Value>,
    configs: DirectoryWatch,
    sandboxes: DirectoryWatch,
}

impl Addon for Multus {
    const CONFIG_MAP: &str = "skiff-multus";

    async fn enable(
        &mut self,
        context: &mut Context,
        _spec: &NodeSpec,
        settings: &ConfigMap,
    ) -> Result<State> {
        self.sandboxes.stop();
        self.configs.start(Path::new(layout::CNI_CONF_DIR), &context.trigger)?;
        let options = match setting(settings, "config").trim() {
            "" => Ok(Map::new()),
            json => serde_json::from_str(json).context("the config is not a JSON object"),
        };
        let options = match options {
            Ok(options) => options,
            Err(why) => return Ok(State::Failed(why)),
        };
        let wanted = options.clone();
        let state = blocking(move || install(wanted)).await?;
        if matches!(state, State::Ready) {
            self.options = options;
        }
        Ok(state)
    }

    /// Without its config the plugin hears of no DEL, so the agent releases what pods hold as their sandboxes end.
    async fn disable(&mut self, context: &mut Context, _spec: &NodeSpec, was_on: bool) -> Result<()> {
        self.configs.stop();
        // The link stays until the last pod is released, and so marks the work as unfinished across restarts.
        if is_ours(&binary()) {
            self.sandboxes.start(Path::new(SANDBOX_DIR), &context.trigger)?;
            let options = self.options.clone();
            if !blocking(move || uninstall(options, was_on)).await? {
                return Ok(());
            }
        }
        self.sandboxes.stop();
        Ok(())
    }
}

fn install(options: Map<String, Value>) -> Result<State> {
    let (directory, binary) = (Path::new(layout::CNI_CONF_DIR), binary());
    if binary.exists() && !is_ours(&binary) {
        return Ok(State::Failed(anyhow!(
            "another Multus is installed at {}; remove it first",
            binary.display()
        )));
    }
    let Some(default) = skiff_cni::first_config_file(directory)? else {
        return Ok(State::Waiting(format!("no default network is configured in {}", directory.display())));
    };
    if default < directory.join(FILE) {
        return Ok(State::Failed(anyhow!("{} sorts before {FILE}; rename it", default.display())));
    }
    let config = match skiff_cni::wrapping(&default, options) {
        Ok(config) => config,
        Err(why) => return Ok(State::Failed(why)),
    };
    if !is_ours(&binary) {
        system::allow_missing(fs_err::remove_file(&binary))?;
        fs_err::os::unix::fs::symlink(layout::BINARY, &binary)?;
    }
    system::write_if_changed(&directory.join(FILE), &serde_json::to_vec_pretty(&config)?)?;
    Ok(State::Ready)
}

/// Returns whether it is done, which it is once no pod is attached.
fn uninstall(options: Map<String, Value>, was_on: bool) -> Result<bool> {
    // Another Multus may have been installed since, under the same file name.
    let config = Path::new(layout::CNI_CONF_DIR).join(FILE);
    if was_on || fs_err::read_to_string(&config).is_ok_and(|text| text.contains(layout::CNI_KUBECONFIG)) {
        system::allow_missing(fs_err::remove_file(config))?;
    }
    let is_done = skiff_cni::release_orphans(&options.into())? == 0;
    if is_done {
        fs_err::remove_file(binary())?;
    }
    Ok(is_done)
}

fn binary() -> PathBuf {
    Path::new(layout::CNI_BIN_DIR).join(skiff_cni::PLUGIN_TYPE)
}

fn is_ours(binary: &Path) -> bool {
    fs_err::read_link(binary).is_ok_and(|target| target == Path::new(layout::BINARY))
}
