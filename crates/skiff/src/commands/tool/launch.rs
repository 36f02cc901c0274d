//! Finding a copy of a tool that this host can run, and becoming it.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context as _, Result, ensure};
use skiff_cluster::Cluster;
use skiff_image::Store;
use skiff_process::{Runner, SHORT};
use skiff_provider::{Exec, Terminal};

use crate::commands::exec::hand_over;
use crate::context::Context;

/// One run of a tool. A copy that starts replaces this process, so each attempt returns only with an error.
pub struct Launch<'a> {
    pub context: &'a Context,
    pub cluster: &'a Cluster,
    pub kubeconfig: PathBuf,
    pub args: Vec<OsString>,
}

impl Launch<'_> {
    /// Tries the copy in a node image that the user named, then skiff's package, then the one on `PATH`.
    pub fn best(&self, tool: &str) -> Result<ExitCode> {
        let (record, reporter) = (&self.cluster.record, self.context.reporter());
        let node = record.plan.control_planes().next().context("the cluster has no control plane")?;
        // Somebody else's image may hold a version of Kubernetes that skiff has no package for.
        // And a copy that was made once, because there was no package, spares another try at a download.
        if tool == "kubectl"
            && (node.image.is_some() || self.copy_dir().join("kubectl").is_file())
            && let Err(error) = self.kubectl_of(&node.name).and_then(|kubectl| self.program(&kubectl))
        {
            reporter.debug(1, &format!("{error:#}"));
        }
        (self.store().tool(tool, record.kubernetes_version.as_deref(), reporter))
            .and_then(|packaged| self.program(&packaged))
            .or_else(|error| self.program(&skiff_process::find(tool).ok_or(error)?))
            .or_else(|error| {
                // With an empty cache and no network, the node still has one.
                let own = (tool == "kubectl").then(|| self.kubectl_of(&node.name).ok());
                self.program(&own.flatten().ok_or(error)?)
            })
    }

    /// The packaged programs need glibc's loader, which an Alpine host lacks and the node image has.
    fn program(&self, program: &Path) -> Result<ExitCode> {
        self.line(&[program.into()]).or_else(|error| {
            let image = self.store().by_id(&self.cluster.record.image.id).ok().flatten();
            let mut roots = image.iter().map(|image| image.rootfs.as_path()).chain(program.ancestors());
            self.line(&roots.find_map(|root| skiff_image::through_loader(root, program)).ok_or(error)?)
        })
    }

    /// Runs the command `line`, with the user's arguments after it.
    fn line(&self, line: &[OsString]) -> Result<ExitCode> {
        let (program, own_args) = line.split_first().context("there is no program to run")?;
        let mut command = Command::new(program);
        command.args(own_args).args(&self.args).env("KUBECONFIG", &self.kubeconfig);
        hand_over(command)
    }

    /// A copy of the node's kubectl in skiff's cache, where clusters with the same image share it.
    fn kubectl_of(&self, node: &str) -> Result<PathBuf> {
        ensure!(cfg!(target_os = "linux"), "this system cannot run the node's kubectl");
        let dir = self.copy_dir();
        let program = dir.join("kubectl");
        if !program.is_file() {
            fs_err::create_dir_all(&dir)?;
            let copy =
                tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempfile_in(&dir)?;
            let exec =
                Exec { argv: &["sh", "-c", r#"cat "$(command -v kubectl)""#], terminal: Terminal::None };
            Runner::new(self.context.reporter(), SHORT)
                .fill(&mut self.cluster.provider().command(node, &exec)?, copy.as_file())
                .context("cannot copy kubectl")?;
            copy.into_temp_path().persist(&program)?;
        }
        Ok(program)
    }

    fn copy_dir(&self) -> PathBuf {
        let image = self.cluster.record.image.id.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        self.cluster.home().cache_dir().join("tools").join(image)
    }

    fn store(&self) -> Store {
        Store::new(self.cluster.home().cache_dir())
    }
}
