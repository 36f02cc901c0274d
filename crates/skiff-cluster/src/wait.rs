//! Waiting, under one deadline, with an eye on the nodes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use skiff_kube::Client;
use skiff_spec::Reporter;

use crate::Cluster;
use crate::diagnosis::Watch;

/// How long a cluster may take to become usable, unless `--wait` or [`TIMEOUT_VARIABLE`] says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
pub const TIMEOUT_VARIABLE: &str = "SKIFF_TIMEOUT";

/// The time allowed. As in kind, zero means that none was given.
pub fn limit(asked: Option<Duration>) -> Result<Duration> {
    match (asked.filter(|limit| !limit.is_zero()), std::env::var(TIMEOUT_VARIABLE)) {
        (Some(limit), _) => Ok(limit),
        (None, Ok(text)) if !text.is_empty() => humantime::parse_duration(&text)
            .with_context(|| format!("{TIMEOUT_VARIABLE}={text:?} is not a duration such as 10m")),
        (None, _) => Ok(DEFAULT_TIMEOUT),
    }
}

pub(crate) struct Waiter<'a> {
    pub cluster: &'a Cluster,
    pub reporter: &'a dyn Reporter,
    start: Instant,
    limit: Duration,
    watch: Watch,
}

impl<'a> Waiter<'a> {
    pub fn new(cluster: &'a Cluster, limit: Duration, reporter: &'a dyn Reporter) -> Self {
        Self { cluster, reporter, start: Instant::now(), limit, watch: Watch::default() }
    }

    /// Waits for the object at `path` to pass `check`. Watching it costs a starting API server less than asking.
    pub fn for_object(
        &mut self,
        what: &str,
        client: &Client,
        path: &str,
        check: fn(&Value) -> Result<()>,
    ) -> Result<Value> {
        self.until(what, || client.get_when(path, check))
    }

    /// Repeats `attempt` until it succeeds. Its error says what is still missing.
    pub fn until<T>(&mut self, what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.reporter.detail(&format!("waiting for {what}"));
        let begun = Instant::now();
        loop {
            let last = match attempt() {
                Ok(value) => {
                    self.reporter.debug(1, &format!("{:6.2} s  {what}", self.start.elapsed().as_secs_f64()));
                    return Ok(value);
                }
                Err(error) => error,
            };
            ensure!(!self.reporter.interrupted(), "interrupted");
            self.watch.check(self.cluster)?;
            if self.start.elapsed() > self.limit {
                let limit = humantime::format_duration(self.limit);
                bail!("gave up after {limit} (--wait allows more), waiting for {what}: {last:#}");
            }
            // A slow machine is not helped by being asked more often.
            std::thread::sleep(
                (begun.elapsed() / 40).clamp(Duration::from_millis(40), Duration::from_secs(1)),
            );
        }
    }
}
