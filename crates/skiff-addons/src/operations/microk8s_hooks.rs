//! Add-ons from MicroK8s repositories, which are programs that run on the host.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::addon::Form;
use crate::health::{self, Check};
use crate::record::{Record, State};
use crate::target::Target;
use crate::wait::until_nothing_pending;
use crate::{Outcome, Request};

/// Set for a hook, whose own calls of `enable` run under its caller's lock. MicroK8s has the same variable.
pub(crate) const SKIP_LOCK: &str = "MICROK8S_ADDONS_SKIP_LOCK";

/// What a hook may call, and the skiff command that stands for it.
const TOOLS: [(&str, &str); 4] =
    [("kubectl", "kubectl"), ("helm", "helm"), ("helm3", "helm"), ("microk8s", "")];

/// What a hook did is not known, so a failed one cannot be rolled back.
pub(super) fn enable(target: &Target<'_>, request: &Request) -> Result<Outcome> {
    let addon = &request.addon;
    let (Form::Hooks { check_status }, Some(folder)) = (&addon.form, addon.folder.on_disk()) else {
        bail!("{} has no hooks", addon.name);
    };
    if let Some(code) = run(target, &folder.join("enable"), &request.hook_arguments)? {
        return Ok(Outcome::HookFailed(code));
    }
    let checks = vec![Check::Listed(check_status.clone())];
    let record = Record { checks, hooks: Some(folder.to_owned()), ..Record::new(addon, State::Enabled) };
    record.save(&target.client)?;
    skiff_process::step(target.reporter, &format!("Waiting for {}", addon.name), || {
        until_nothing_pending(&target.wait(), || health::pending(target, &[], &record.checks))
    })?;
    Ok(Outcome::Changed(Vec::new()))
}

pub(super) fn disable(target: &Target<'_>, name: &str, folder: &Path) -> Result<Outcome> {
    if let Some(code) = run(target, &folder.join("disable"), &[])? {
        return Ok(Outcome::HookFailed(code));
    }
    Record::delete(&target.client, name)?;
    Ok(Outcome::Changed(Vec::new()))
}

/// Returns the exit code of a hook that failed. It prints straight to the user, which a `Runner` would not let it.
fn run(target: &Target<'_>, hook: &Path, arguments: &[String]) -> Result<Option<u8>> {
    let tools = tempfile::tempdir()?;
    for (tool, command) in TOOLS {
        let script = tools.path().join(tool);
        fs_err::write(&script, format!("#!/bin/sh\nexec \"$SKIFF\" {command} \"$@\"\n"))?;
        fs_err::set_permissions(&script, PermissionsExt::from_mode(0o755))?;
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path =
        std::env::join_paths(std::iter::once(tools.path().to_owned()).chain(std::env::split_paths(&path)))?;
    let kubeconfig = target.kubeconfig_file()?;
    let mut child = Command::new(hook)
        .args(arguments)
        .env("PATH", path)
        .env("SKIFF", std::env::current_exe()?)
        .env("SKIFF_CLUSTER_NAME", target.cluster.name())
        .env("KUBECONFIG", kubeconfig.path())
        .env(SKIP_LOCK, "1")
        .stdin(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {}; it must exist and be executable", hook.display()))?;
    let ended = until_nothing_pending(&target.wait(), || {
        Ok(child.try_wait()?.is_none().then(|| hook.display().to_string()))
    });
    if ended.is_err() {
        child.kill()?;
    }
    let status = child.wait()?;
    ended?;
    Ok((!status.success()).then(|| status.code().and_then(|code| code.try_into().ok()).unwrap_or(1)))
}
