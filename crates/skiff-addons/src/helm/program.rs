//! Running `helm` against the cluster.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow};
use skiff_process::wait::Wait;
use skiff_process::{RunError, Runner, SHORT, Silent};
use tempfile::NamedTempFile;

use crate::target::Target;
use crate::wait::{Pending, until_nothing_pending};

/// Runs its arguments, and ends its process group once standard input closes. Helm could otherwise go on making
/// objects after skiff was killed, behind the back of the next command.
const UNTIL_INPUT_CLOSES: &str =
    r#"exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-"#;

pub(crate) struct Helm {
    program: PathBuf,
    kubeconfig: NamedTempFile,
    /// Longer than skiff's own, whose message says more.
    hook_timeout: Duration,
}

impl Helm {
    pub(crate) fn new(target: &Target<'_>) -> Result<Self> {
        Ok(Self {
            program: target.store.tool("helm", None, target.reporter)?,
            kubeconfig: target.kubeconfig_file()?,
            hook_timeout: target.timeout.min(Duration::from_secs(u32::MAX.into())) + Duration::from_secs(60),
        })
    }

    /// A command for [`Helm::output`] or [`Helm::supervise`].
    pub(super) fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", UNTIL_INPUT_CLOSES, "sh"]).arg(&self.program).args(args).process_group(0);
        // These would lead Helm to another cluster, or have it keep the release elsewhere.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"HELM_KUBE"))
        {
            command.env_remove(name);
        }
        command.env("KUBECONFIG", self.kubeconfig.path()).env("HELM_DRIVER", "secret");
        command
    }

    pub(super) fn timeout_flag(&self) -> String {
        format!("--timeout={}s", self.hook_timeout.as_secs())
    }

    /// What a command that changes nothing prints.
    pub(super) fn output(target: &Target<'_>, command: &mut Command) -> Result<String> {
        let (input, _open) = pipe()?;
        Runner::new(target.reporter, SHORT).holding(Some(&input)).output(command).map_err(in_helms_words)
    }

    /// Runs a command that may wait for hooks. `watch` says what it waits for, and an error from it ends the command.
    pub(super) fn supervise(
        command: &mut Command,
        wait: &Wait<'_>,
        watch: &mut dyn FnMut() -> Result<Pending>,
    ) -> Result<()> {
        let (input, open) = pipe()?;
        std::thread::scope(|scope| {
            let helm = scope.spawn(|| Runner::new(&Silent, Duration::MAX).holding(Some(&input)).run(command));
            let waited = until_nothing_pending(wait, || {
                if helm.is_finished() {
                    return Ok(None);
                }
                Ok(watch()?.or_else(|| Some("Helm and the chart's hooks".to_owned())))
            });
            drop(open);
            let ended = helm.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            waited?;
            // A hook's pod tells more about its failure than Helm does.
            ended.or_else(|error| watch().and(Err(in_helms_words(error))))
        })
    }
}

fn pipe() -> Result<(File, std::io::PipeWriter)> {
    let (reader, writer) = std::io::pipe()?;
    Ok((OwnedFd::from(reader).into(), writer))
}

/// The runner names the shell as the program.
fn in_helms_words(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(RunError::Failed { stderr, .. }) => anyhow!("helm failed: {stderr}"),
        _ => error,
    }
}
