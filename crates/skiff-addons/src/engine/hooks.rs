//! Add-ons from MicroK8s repositories, which are programs that run on the host.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::health::Check;
use super::record::{Record, State};
use super::wait::Pending;
use super::{Engine, Outcome, SKIP_LOCK};
use crate::Request;
use crate::addon::Form;

/// What a hook may call, and the skiff command that stands for it.
const TOOLS: [(&str, &str); 4] =
    [("kubectl", "kubectl"), ("helm", "helm"), ("helm3", "helm"), ("microk8s", "")];

impl Engine<'_> {
    /// What a hook did is not known, so a failed one cannot be rolled back.
    pub(super) fn enable_by_hook(&self, request: &Request) -> Result<Outcome> {
        let addon = &request.addon;
        let (Form::Hooks { check_status }, Some(folder)) = (&addon.form, addon.folder.on_disk()) else {
            anyhow::bail!("{} has no hooks", addon.name);
        };
        if let Some(code) = self.run_hook(&folder.join("enable"), &request.hook_arguments)? {
            return Ok(Outcome::HookFailed(code));
        }
        let record = Record {
            name: addon.name.clone(),
            repository: addon.repository.clone(),
            state: State::Enabled,
            checks: vec![Check::Listed(check_status.clone())],
            hooks: Some(folder.to_owned()),
            ..Record::default()
        };
        self.save(&record)?;
        skiff_process::step(self.reporter, &format!("Waiting for {}", addon.name), || {
            self.deadline().until(|| self.pending(&[], &record.checks))
        })?;
        Ok(Outcome::Changed(Vec::new()))
    }

    pub(super) fn disable_by_hook(&self, name: &str, folder: &Path) -> Result<Outcome> {
        if let Some(code) = self.run_hook(&folder.join("disable"), &[])? {
            return Ok(Outcome::HookFailed(code));
        }
        self.forget(name)?;
        Ok(Outcome::Changed(Vec::new()))
    }

    /// Returns the exit code of a hook that failed.
    fn run_hook(&self, hook: &Path, arguments: &[String]) -> Result<Option<u8>> {
        let tools = tempfile::tempdir()?;
        for (tool, command) in TOOLS {
            let script = tools.path().join(tool);
            fs_err::write(&script, format!("#!/bin/sh\nexec \"$SKIFF\" {command} \"$@\"\n"))?;
            fs_err::set_permissions(&script, PermissionsExt::from_mode(0o755))?;
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(
            std::iter::once(tools.path().to_owned()).chain(std::env::split_paths(&path)),
        )?;
        let kubeconfig = self.kubeconfig_file()?;
        let mut child = Command::new(hook)
            .args(arguments)
            .env("PATH", path)
            .env("SKIFF", std::env::current_exe()?)
            .env("SKIFF_CLUSTER_NAME", self.cluster.name())
            .env("KUBECONFIG", kubeconfig.path())
            .env(SKIP_LOCK, "1")
            .stdin(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot run {}; it must exist and be executable", hook.display()))?;
        let ended =
            self.deadline().until(|| Ok(child.try_wait()?.is_none().then(|| hook.display().to_string())));
        if ended.is_err() {
            child.kill()?;
        }
        let status = child.wait()?;
        ended?;
        Ok((!status.success()).then(|| status.code().and_then(|code| code.try_into().ok()).unwrap_or(1)))
    }

    pub(super) fn listing_pending(&self, wanted: &str) -> Result<Pending> {
        if wanted.starts_with('/') && Path::new(wanted).exists() {
            return Ok(None);
        }
        let kinds = "all,ingress,ingressclass,clusterroles";
        let listing =
            self.cluster.run(self.control_plane()?, &["kubectl", "get", kinds, "--all-namespaces"])?;
        Ok((!listing.contains(wanted)).then(|| format!("{wanted:?} to be listed by kubectl")))
    }
}
