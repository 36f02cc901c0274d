//! An engine's client, and the calls that every user of an engine makes.

use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use skiff_spec::{Cause, Fault};

use crate::{Call, Refusal};

const ANSWER_WITHIN: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Docker,
    Podman,
}

impl Client {
    pub const ALL: [Self; 2] = [Self::Docker, Self::Podman];

    /// The name of its program.
    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    pub fn is_podman(self) -> bool {
        self == Self::Podman
    }

    /// Whether its program is on `PATH`. The engine need not be running.
    pub fn is_installed(self) -> bool {
        skiff_process::find(self.name()).is_some()
    }

    pub fn command(self) -> Command {
        let mut command = Command::new(self.name());
        // Every call that depends on a platform names the engine's own.
        command.env_remove("DOCKER_DEFAULT_PLATFORM");
        // Otherwise the warning is mixed into the stderr of every command run in a node.
        command.env("PODMAN_IGNORE_CGROUPSV1_WARNING", "1");
        command
    }

    pub fn call(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Call<'static> {
        Call::new(self).args(args)
    }

    /// The architecture of the engine's machine, in Go's spelling. It need not be the client's.
    pub fn architecture(self) -> Result<String> {
        let name = self.name();
        let version: Value = self.call(["version", "--format={{json .}}"]).deadline(ANSWER_WITHIN).json()?;
        let Some((system, architecture)) = self.platform(&version) else {
            let fault = Fault::new(Cause::RuntimeNotRunning, format!("`{name}` is not {name}'s own client"));
            return Err(fault.fix("If it stands for Podman, use --provider podman.").into());
        };
        ensure!(system == "linux", "{name} runs {system} containers; switch it to Linux containers");
        Ok(architecture.to_owned())
    }

    fn platform(self, version: &Value) -> Option<(&str, &str)> {
        let server = &version["Server"];
        match self {
            Self::Docker => server["Os"].as_str().zip(server["Arch"].as_str()),
            // A local Podman is its own server.
            Self::Podman => {
                server["OsArch"].as_str().or(version["Client"]["OsArch"].as_str())?.split_once('/')
            }
        }
    }

    /// Describes one `container`, `image`, `network` or `volume`, if it exists.
    pub fn inspect<T: DeserializeOwned>(self, kind: &str, name: &str) -> Result<Option<T>> {
        Ok(self.inspect_all(kind, &[name])?.pop())
    }

    /// Describes those of `names` that exist.
    pub fn inspect_all<T: DeserializeOwned>(self, kind: &str, names: &[&str]) -> Result<Vec<T>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let mut json = Vec::new();
        match self.call([kind, "inspect", "--"]).args(names).write_to(&mut json) {
            Err(error) if !Refusal::Missing.is_in(&error) => Err(error),
            _ if json.is_empty() => Ok(Vec::new()),
            _ => serde_json::from_slice(&json)
                .with_context(|| format!("cannot understand the output of `{} {kind} inspect`", self.name())),
        }
    }

    /// Removes containers, running or not, with their anonymous volumes. Missing ones are fine.
    pub fn remove(self, containers: &[impl AsRef<str>]) -> Result<()> {
        if containers.is_empty() {
            return Ok(());
        }
        let no_grace = self.is_podman().then_some("--time=0");
        let call = self.call(["rm", "--force", "--volumes"]).args(no_grace);
        match call.args(containers.iter().map(AsRef::as_ref)).run() {
            Err(error) if Refusal::Missing.is_in(&error) => Ok(()),
            removed => removed,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_platform_is_the_servers() {
        let version =
            json!({"Client": {"Os": "darwin", "Arch": "amd64"}, "Server": {"Os": "linux", "Arch": "arm64"}});
        assert_eq!(Client::Docker.platform(&version), Some(("linux", "arm64")));
        let version = json!({"Client": {"OsArch": "darwin/amd64"}, "Server": {"OsArch": "linux/arm64"}});
        assert_eq!(Client::Podman.platform(&version), Some(("linux", "arm64")));
        let version = json!({"Client": {"OsArch": "linux/amd64"}});
        assert_eq!(Client::Podman.platform(&version), Some(("linux", "amd64")));
        assert_eq!(Client::Docker.platform(&version), None);
    }
}
