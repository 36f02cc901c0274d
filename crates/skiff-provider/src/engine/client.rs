//! Calls to an engine's command-line client, which knows the user's contexts, remote hosts and credentials.

use std::ffi::OsStr;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use skiff_process::{Feed, Runner};
use skiff_process::{Silent, parallel};
use skiff_spec::plan::ProviderKind;

use super::{refusal, shared_lock};

#[derive(Debug, Clone, Copy)]
pub struct Client {
    pub kind: ProviderKind,
}

impl Client {
    pub fn name(self) -> &'static str {
        self.kind.name()
    }

    pub fn is_podman(self) -> bool {
        self.kind == ProviderKind::Podman
    }

    pub fn command(self) -> Command {
        let mut command = Command::new(self.name());
        // Every call that depends on a platform names the engine's own.
        command.env_remove("DOCKER_DEFAULT_PLATFORM");
        // Otherwise it is mixed into the stderr of every command run in a node.
        command.env("PODMAN_IGNORE_CGROUPSV1_WARNING", "1");
        command
    }

    pub fn call(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Call {
        Call { client: self, command: self.command(), deadline: skiff_process::SHORT }.args(args)
    }

    /// Describes one `container`, `image` or `network`, if it exists.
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
            Err(error) if !refusal::says_missing(&error) => Err(error),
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
            Err(error) if !refusal::says_missing(&error) => Err(error),
            _ => Ok(()),
        }
    }
}

/// A call runs to its end even if the user interrupts, so that cleaning up finds what it made.
#[must_use]
pub struct Call {
    client: Client,
    command: Command,
    deadline: Duration,
}

impl Call {
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Returns the standard output.
    pub fn run(self) -> Result<String> {
        self.with_runner(|runner, command| runner.output(command))
    }

    /// Streams what `write` produces to the standard input.
    pub fn feed(self, write: Feed<'_>) -> Result<()> {
        self.with_runner(|runner, command| runner.feed(command, write))
    }

    pub fn write_to(self, output: &mut dyn Write) -> Result<()> {
        self.read_with(|stdout| Ok(io::copy(stdout, output).map(drop)?))
    }

    /// Hands the standard output to `read`, as it comes.
    pub fn read_with(self, read: impl FnOnce(&mut dyn Read) -> Result<()>) -> Result<()> {
        let (reader, writer) = io::pipe()?;
        let mut reader = BufReader::with_capacity(1 << 16, reader);
        let writer = OwnedFd::from(writer).into();
        std::thread::scope(|scope| {
            let call = scope.spawn(move || self.with_runner(|runner, command| runner.fill(command, &writer)));
            let consumed = read(&mut reader);
            // Reading to the end lets the client finish, so that a failure of its own can be told from ours.
            io::copy(&mut reader, &mut io::sink())?;
            parallel::join(call).and(consumed)
        })
    }

    fn with_runner<T>(mut self, run: impl FnOnce(Runner<'_>, &mut Command) -> Result<T>) -> Result<T> {
        // Podman would pass the lock on to the processes that it leaves running beside a container.
        let lock = shared_lock::current().filter(|_| !self.client.is_podman());
        run(Runner::new(&Silent, self.deadline).holding(lock.as_deref()), &mut self.command)
            .map_err(|error| refusal::explain(self.client, error))
    }
}
