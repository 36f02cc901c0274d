//! Where conda-forge is, by the user's settings.

use std::path::PathBuf;

use serde_json::Value;

use crate::variable;

pub const CHANNEL: &str = "conda-forge";

/// The channel's address: from skiff's variable, conda's variables, conda's files or conda's default.
pub fn url() -> String {
    let alias = || variable(&["CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"]).map(|alias| under(&alias));
    let configured = || settings_files().find_map(|file| channel_in(&std::fs::read_to_string(file).ok()?));
    variable(&["SKIFF_CONDA_MIRROR"])
        .or_else(alias)
        .or_else(configured)
        .unwrap_or_else(|| under(env!("CONDA_DEFAULT_ALIAS")))
}

fn under(alias: &str) -> String {
    format!("{}/{CHANNEL}", alias.trim_end_matches('/'))
}

fn settings_files() -> impl Iterator<Item = PathBuf> {
    let named = variable(&["MAMBARC", "CONDARC"]).map(PathBuf::from);
    let home = std::env::home_dir().unwrap_or_default();
    let own = [".mambarc", ".condarc", ".config/conda/.condarc"].map(|name| home.join(name));
    named.into_iter().chain(own).chain([PathBuf::from("/etc/conda/.condarc")])
}

/// The address that a `.condarc` gives the channel.
fn channel_in(settings: &str) -> Option<String> {
    let settings = skiff_spec::yaml::parse(settings).ok()?;
    let mut listed = settings["channels"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let by_address = listed.find(|url| url.contains("://") && url.trim_end_matches('/').ends_with(CHANNEL));
    let mirror = settings["mirrored_channels"][CHANNEL][0].as_str().or(by_address);
    let alias = settings["custom_channels"][CHANNEL].as_str().or(settings["channel_alias"].as_str());
    mirror.map(str::to_owned).or(alias.map(under))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn condarc_names_the_mirror_in_four_ways() {
        for settings in [
            "channel_alias: https://m.example/",
            "custom_channels: {conda-forge: 'https://m.example'}",
            "mirrored_channels: {conda-forge: ['https://m.example/conda-forge']}",
            "channels: [defaults, 'https://m.example/conda-forge']",
        ] {
            assert_eq!(channel_in(settings).as_deref(), Some("https://m.example/conda-forge"), "{settings}");
        }
        assert_eq!(channel_in("channels: [conda-forge]"), None);
        assert_eq!(channel_in("["), None);
    }
}
