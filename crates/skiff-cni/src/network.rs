//! A CNI network: a list of plugins, from text or from files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::VERSIONS;
use crate::config::PLUGIN_TYPE;
use crate::json::{array, text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub name: String,
    pub version: String,
    /// Each an object with the network's name and version in it.
    pub plugins: Vec<Value>,
    pub disable_check: bool,
    pub disable_gc: bool,
}

impl Network {
    /// Reads a single config or a list. One without a name gets `fallback_name`.
    pub fn new(config: &Value, fallback_name: &str) -> Result<Self> {
        Self::inline(config, fallback_name)?.with_some_plugin()
    }

    /// Plugin files in the directory beside `path` that is named after the network join its list, or make it up.
    pub fn from_file(path: &Path) -> Result<Self> {
        let config = read_json(path)?;
        let unusable = |file: &Path| format!("cannot use {}", file.display());
        let mut network = Self::inline(&config, "").with_context(|| unusable(path))?;
        if !is_on(&config["loadOnlyInlinedPlugins"]) && !network.name.is_empty() {
            for file in config_files(&path.with_file_name(&network.name))? {
                network.push(read_json(&file)?).with_context(|| unusable(&file))?;
            }
        }
        network.with_some_plugin().with_context(|| unusable(path))
    }

    /// The network with the plugins that are in `config` itself.
    fn inline(config: &Value, fallback_name: &str) -> Result<Self> {
        let name = Some(text(config, "name")).filter(|name| !name.is_empty()).unwrap_or(fallback_name);
        let mut network = Self {
            name: name.to_owned(),
            version: version_of(config).to_owned(),
            plugins: Vec::new(),
            disable_check: is_on(&config["disableCheck"]),
            disable_gc: is_on(&config["disableGC"]),
        };
        if config.get("type").is_some() {
            network.push(config.clone())?;
        } else {
            array(config, "plugins").iter().try_for_each(|plugin| network.push(plugin.clone()))?;
        }
        Ok(network)
    }

    fn with_some_plugin(self) -> Result<Self> {
        ensure!(!self.plugins.is_empty(), "the config names no plugin; give it `type` or `plugins`");
        Ok(self)
    }

    /// The network called `name` among the files in `directory`. Lists go before single configs.
    pub fn find(directory: &Path, name: &str) -> Result<Self> {
        let mut files = config_files(directory)?;
        files.sort_by_key(|file| file.extension().is_none_or(|extension| extension != "conflist"));
        match files.iter().find(|file| read_json(file).is_ok_and(|config| config["name"] == name)) {
            Some(file) => Self::from_file(file),
            None => bail!(
                "no file in {} configures a network named {name:?}; add one on each node",
                directory.display()
            ),
        }
    }

    fn push(&mut self, mut plugin: Value) -> Result<()> {
        let kind = text(&plugin, "type");
        ensure!(!kind.is_empty() && !kind.contains('/'), "{kind:?} is not the `type` of a plugin");
        ensure!(kind != PLUGIN_TYPE, "{PLUGIN_TYPE} cannot delegate to itself; name another `type`");
        plugin["name"] = self.name.as_str().into();
        plugin["cniVersion"] = self.version.as_str().into();
        self.plugins.push(plugin);
        Ok(())
    }

    /// What any of its plugins declares.
    pub fn capabilities(&self) -> impl Iterator<Item = &str> {
        let declared = self.plugins.iter().filter_map(|plugin| plugin["capabilities"].as_object()).flatten();
        declared.filter(|(_, on)| **on == true).map(|(name, _)| name.as_str())
    }

    /// Whether the network speaks at least this version of the specification.
    pub fn speaks(&self, major: u32, minor: u32) -> bool {
        let mut numbers = self.version.split('.').map(|number| number.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= (major, minor)
    }
}

/// The file in `directory` that a runtime would take its network from, were this plugin not installed.
pub fn first_config_file(directory: &Path) -> Result<Option<PathBuf>> {
    // A bad file in a network's subdirectory is to be reported, not a reason to take the next network.
    let has_inline_plugins =
        |file: &Path| read_json(file).is_ok_and(|config| Network::new(&config, "").is_ok());
    Ok(config_files(directory)?
        .into_iter()
        .find(|file| has_inline_plugins(file) || Network::from_file(file).is_ok()))
}

/// `cniVersion`, else the newest of `cniVersions` that is known. The former wins because older runtimes read only
/// that, so it is the one that the installed plugins are sure to speak.
fn version_of(config: &Value) -> &str {
    let is_listed = |version: &&str| array(config, "cniVersions").iter().any(|listed| listed == version);
    match text(config, "cniVersion") {
        "" => VERSIONS.into_iter().rfind(is_listed).unwrap_or_default(),
        version => version,
    }
}

/// libcni also takes a list's switches as text.
fn is_on(switch: &Value) -> bool {
    switch == true || switch.as_str().is_some_and(|text| text.eq_ignore_ascii_case("true"))
}

fn config_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = crate::directory::entries(directory)?;
    files.retain(|file| {
        ["conf", "conflist", "json"].iter().any(|wanted| file.extension() == Some(wanted.as_ref()))
    });
    Ok(files)
}

fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_slice(&fs_err::read(path)?).with_context(|| format!("{} is not JSON", path.display()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plugins_get_the_name_and_version_of_their_list_and_keep_unknown_keys() {
        let list =
            json!({"cniVersion": "0.4.0", "name": "", "plugins": [{"type": "a", "name": "x", "odd": [1]}]});
        let network = Network::new(&list, "nad").unwrap();
        assert_eq!(network.plugins, [json!({"type": "a", "name": "nad", "cniVersion": "0.4.0", "odd": [1]})]);
        assert!(network.speaks(0, 4) && !network.speaks(1, 0));
    }

    #[test]
    fn lists_are_read_as_libcni_reads_them() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("10-lan.conflist");
        let list = json!({"name": "lan", "cniVersions": ["1.0.0", "9.0.0", "0.4.0"], "disableCheck": "True"});
        fs_err::write(&file, list.to_string()).unwrap();
        assert_eq!(first_config_file(directory.path()).unwrap(), None);

        fs_err::create_dir(directory.path().join("lan")).unwrap();
        fs_err::write(directory.path().join("lan/a.conf"), r#"{"type": "a"}"#).unwrap();
        assert_eq!(first_config_file(directory.path()).unwrap().as_ref(), Some(&file));
        let network = Network::from_file(&file).unwrap();
        assert_eq!(network.plugins, [json!({"type": "a", "name": "lan", "cniVersion": "1.0.0"})]);
        assert!(network.disable_check && !network.disable_gc);
    }

    #[test]
    fn configs_that_name_no_plain_plugin_are_refused() {
        let types = [json!("../sh"), json!("multus"), json!(1)].map(|kind| json!({"type": kind}));
        for config in types.into_iter().chain([json!([]), json!({}), json!({"plugins": [7]})]) {
            assert!(Network::new(&config, "nad").is_err(), "{config}");
        }
    }
}
