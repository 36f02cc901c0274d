//! Runs one delegate plugin.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use skiff_kube::object::text;

use crate::call::Call;
use crate::error::{CniError, INTERNAL};

/// Half of what the kubelet allows a new sandbox, which leaves time to roll back.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs `command` on the plugin that `config` names, found in `path`, and returns what it printed.
pub fn run(path: &[PathBuf], command: &str, call: &Call, config: &Value) -> Result<Vec<u8>> {
    let kind = text(config, "/type");
    let directories = env::join_paths(path)?;
    let program = path.iter().map(|directory| directory.join(kind)).find(|program| program.is_file());
    let program = program.with_context(|| {
        format!(
            "there is no plugin {kind:?} in {}; install it on the node or correct the `type`",
            directories.display()
        )
    })?;
    let child = Command::new(&program)
        .env("CNI_COMMAND", command)
        .env("CNI_CONTAINERID", &call.container_id)
        .env("CNI_NETNS", &call.netns)
        .env("CNI_IFNAME", &call.interface)
        .env("CNI_ARGS", &call.args)
        .env("CNI_PATH", directories)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let failed = || format!("the plugin {kind} failed");
    let output = finish(child, config.to_string(), PATIENCE).with_context(failed)?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(failure(&output)).with_context(failed)
}

/// Gives `child` its input and waits for its end, killing it after `patience`.
fn finish(mut child: Child, input: String, patience: Duration) -> Result<Output> {
    let pid = Pid::from_child(&child);
    let (sender, outcome) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        if let Some(mut stdin) = child.stdin.take() {
            // A plugin that has stopped reading is judged by its exit status.
            let _ = stdin.write_all(input.as_bytes());
        }
        sender.send(child.wait_with_output()).ok()
    })?;
    let Ok(output) = outcome.recv_timeout(patience) else {
        // The thread has not reaped it, so the pid is still the child's.
        kill_process(pid, Signal::KILL)?;
        bail!(
            "it did not finish within {} s; check what it depends on, such as its daemon",
            patience.as_secs()
        );
    };
    Ok(output?)
}

fn failure(output: &Output) -> CniError {
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let message = match (text(&report, "/msg"), text(&report, "/details")) {
        ("", _) => format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim()),
        (message, "") => message.to_owned(),
        (message, details) => format!("{message}; {details}"),
    };
    CniError::new(report["code"].as_u64().unwrap_or(INTERNAL), message)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use skiff_linux::process::wait_until;

    use super::*;

    fn start(program: &str, args: &[&str]) -> Child {
        Command::new(program).args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    }

    #[test]
    fn a_plugin_gets_its_input_and_one_that_hangs_is_killed() {
        assert_eq!(finish(start("cat", &[]), "{}".to_owned(), PATIENCE).unwrap().stdout, b"{}");

        let hanging = start("sleep", &["600"]);
        let entry = format!("/proc/{}", hanging.id());
        let error = finish(hanging, "{}".to_owned(), Duration::from_millis(50)).unwrap_err();
        assert!(error.to_string().contains("did not finish"), "{error}");
        assert!(wait_until(PATIENCE, || !Path::new(&entry).exists()));
    }
}
