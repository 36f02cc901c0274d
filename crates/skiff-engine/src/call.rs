//! One run of an engine's client.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use skiff_process::{Feed, Reporter, Runner, SHORT, Silent};

use crate::{Client, refusal, shared_lock};

/// By default a call runs to its end even if the user interrupts, so that cleaning up finds what it made.
#[must_use]
pub struct Call<'a> {
    client: Client,
    command: Command,
    deadline: Duration,
    reporter: Option<&'a dyn Reporter>,
}

impl Call<'_> {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, command: client.command(), deadline: SHORT, reporter: None }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// For a call that changes no cluster: an interrupt ends it, and it holds no cluster's lock.
    pub fn interruptible(self, reporter: &dyn Reporter) -> Call<'_> {
        Call { client: self.client, command: self.command, deadline: self.deadline, reporter: Some(reporter) }
    }

    pub fn run(self) -> Result<()> {
        self.with_runner(|runner, command| runner.run(command))
    }

    /// Returns the standard output.
    pub fn output(self) -> Result<String> {
        self.with_runner(|runner, command| runner.output(command))
    }

    /// Parses the standard output.
    pub fn json<T: DeserializeOwned>(self) -> Result<T> {
        let verb = self.command.get_args().next().unwrap_or_default().display();
        let unclear = format!("cannot understand the output of `{} {verb}`", self.client.name());
        serde_json::from_str(&self.output()?).context(unclear)
    }

    /// Streams what `write` produces to the standard input.
    pub fn feed(self, write: Feed<'_>) -> Result<()> {
        self.with_runner(|runner, command| runner.feed(command, write))
    }

    /// Sends the standard output to `file`.
    pub fn fill(self, file: &File) -> Result<()> {
        self.with_runner(|runner, command| runner.fill(command, file))
    }

    pub fn write_to(self, output: &mut dyn Write) -> Result<()> {
        self.read_with(|stdout| {
            io::copy(stdout, output)?;
            Ok(())
        })
    }

    /// Hands the standard output to `read`, as it comes.
    pub fn read_with(self, read: impl FnOnce(&mut dyn Read) -> Result<()>) -> Result<()> {
        self.with_runner(|runner, command| runner.read_with(command, read))
    }

    fn with_runner<T>(mut self, run: impl FnOnce(Runner<'_>, &mut Command) -> Result<T>) -> Result<T> {
        // Podman would pass the lock on to the processes that it leaves running beside a container.
        let lock = shared_lock::current().filter(|_| self.reporter.is_none() && !self.client.is_podman());
        let runner = Runner::new(self.reporter.unwrap_or(&Silent), self.deadline).holding(lock.as_deref());
        run(runner, &mut self.command).map_err(|error| refusal::explain(self.client, error))
    }
}
