//! The multi-network CNI plugin: attaches a pod to the default network and to those that its annotation names,
//! as Multus does.
#![cfg(target_os = "linux")]

mod add;
mod api;
mod attachment;
mod call;
mod config;
mod definition;
mod directory;
mod error;
mod json;
mod network;
mod plugin;
mod record;
mod release;
mod resolve;
mod result;
mod routes;
mod selection;
mod status;
mod upkeep;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::call::Call;
use crate::config::Config;
pub use crate::config::{PLUGIN_TYPE, wrapping};
use crate::error::CniError;
pub use crate::network::first_config_file;
pub use crate::release::release_orphans;

const NEWEST_VERSION: &str = "1.1.0";
/// The versions of the CNI specification that this plugin speaks, oldest first.
const VERSIONS: [&str; 5] = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", NEWEST_VERSION];

/// Serves one call of the container runtime: parameters in the environment, JSON on the standard streams.
pub fn main() -> ExitCode {
    let Ok(command) = env::var("CNI_COMMAND") else {
        warn(
            "this is a CNI plugin, which the container runtime calls; turn it on with `skiff enable multus`",
        );
        return ExitCode::FAILURE;
    };
    let (answer, code) = match serve(&command) {
        Ok(answer) => (answer, ExitCode::SUCCESS),
        Err(error) => (Some(error::to_json(&error)), ExitCode::FAILURE),
    };
    match answer.map_or(Ok(()), |answer| writeln!(io::stdout(), "{answer}")) {
        Ok(()) => code,
        Err(_) => ExitCode::FAILURE,
    }
}

fn serve(command: &str) -> Result<Option<Value>> {
    if command == "VERSION" {
        return Ok(Some(json!({"cniVersion": NEWEST_VERSION, "supportedVersions": VERSIONS})));
    }
    let config: Config = serde_json::from_reader(io::stdin().lock())
        .context(CniError::new(error::UNDECODABLE, "cannot read the multus config"))?;
    if !VERSIONS.contains(&config.cni_version.as_str()) {
        let message = format!("cniVersion {:?} is not one of {}", config.cni_version, VERSIONS.join(", "));
        return Err(CniError::new(error::INCOMPATIBLE_VERSION, message).into());
    }
    match command {
        "ADD" => return add::add(&config, &Call::from_env()?).map(Some),
        "DEL" => release::delete(&config, &Call::from_env()?),
        "CHECK" => upkeep::check(&config, &Call::from_env()?),
        "STATUS" => upkeep::status(&config),
        "GC" => upkeep::collect_garbage(&config),
        _ => Err(CniError::new(error::BAD_ENVIRONMENT, format!("unknown CNI_COMMAND {command:?}")).into()),
    }
    .map(|()| None)
}

/// Ends up in the runtime's log.
fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "multus: {message}");
}
