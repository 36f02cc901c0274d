//! Runs one delegate plugin.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;
use skiff_process::{RunError, Runner, Silent};

use crate::call::Call;
use crate::error::{CniError, INTERNAL};
use crate::json::text;

/// Half of what the kubelet allows a new sandbox, which leaves time to roll back.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Runs `command` on the plugin that `config` names, found in `path`, and returns what it printed.
pub fn run(path: &[PathBuf], command: &str, call: &Call, config: &Value) -> Result<Vec<u8>> {
    let kind = text(config, "type");
    let directories = env::join_paths(path)?;
    let program = path.iter().map(|directory| directory.join(kind)).find(|program| program.is_file());
    let program = program.with_context(|| {
        format!(
            "there is no plugin {kind:?} in {}; install it on the node or correct the `type`",
            directories.display()
        )
    })?;
    let mut plugin = Command::new(program);
    plugin
        .env("CNI_COMMAND", command)
        .env("CNI_CONTAINERID", &call.container_id)
        .env("CNI_NETNS", &call.netns)
        .env("CNI_IFNAME", &call.interface)
        .env("CNI_ARGS", &call.args)
        .env("CNI_PATH", directories);
    call_within(TIME_LIMIT, &mut plugin, config).with_context(|| format!("the plugin {kind} failed"))
}

/// What a plugin prints when it fails.
#[derive(Deserialize)]
struct Failure {
    code: Option<u64>,
    msg: String,
    details: Option<String>,
}

fn call_within(limit: Duration, plugin: &mut Command, config: &Value) -> Result<Vec<u8>> {
    let input = config.to_string();
    let (printed, outcome) =
        Runner::new(&Silent, limit).capture(plugin, &|stdin| Ok(stdin.write_all(input.as_bytes())?))?;
    let Err(error) = outcome else { return Ok(printed) };
    if let Some(RunError::TimedOut { .. }) = error.downcast_ref() {
        bail!("{error}; check what it depends on, such as its daemon");
    }
    // A plugin that crashes prints no report.
    let Ok(Failure { code, msg, details }) = serde_json::from_slice(&printed) else { return Err(error) };
    let message = match details.filter(|details| !details.is_empty()) {
        Some(details) => format!("{msg}; {details}"),
        None => msg,
    };
    bail!(CniError::new(code.unwrap_or(INTERNAL), message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::error::to_json;

    fn call(limit: Duration, script: &str) -> Result<Vec<u8>, Value> {
        let config = json!({"code": 7, "msg": "bad", "details": "why"});
        call_within(limit, Command::new("sh").args(["-c", script]), &config).map_err(|error| to_json(&error))
    }

    #[test]
    fn a_plugins_report_is_passed_on_and_one_that_hangs_is_stopped() {
        assert_eq!(call(TIME_LIMIT, "head -c 1").unwrap(), b"{");
        let reported = call(TIME_LIMIT, "cat; exit 1").unwrap_err();
        assert_eq!((&reported["code"], text(&reported, "msg")), (&json!(7), "bad; why"));
        assert!(text(&call(TIME_LIMIT, "echo crashed >&2; exit 2").unwrap_err(), "msg").contains("crashed"));
        let stopped = call(Duration::from_millis(50), "exec sleep 600").unwrap_err();
        assert!(text(&stopped, "msg").contains("did not finish"), "{stopped}");
    }
}
