//! Waiting, under one deadline, with an eye on the nodes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use skiff_kube::Client;
use skiff_process::Reporter;
use skiff_process::deadline::{self, Bound};

use crate::Cluster;
use crate::diagnosis::Watch;

/// How long a cluster may take to become usable, unless `--wait` or [`TIMEOUT_VARIABLE`] says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
pub const TIMEOUT_VARIABLE: &str = "SKIFF_TIMEOUT";

/// The bound that the user has put on the command with `flag`, or else in the environment. As in kind, zero means
/// that none was given.
pub fn bound(flag: &'static str, asked: Option<Duration>) -> Result<Option<Bound>> {
    let bound = match (asked.filter(|limit| !limit.is_zero()), std::env::var(TIMEOUT_VARIABLE)) {
        (Some(limit), _) => Bound { limit, source: flag },
        (None, Ok(text)) if !text.is_empty() => {
            let limit = humantime::parse_duration(&text)
                .with_context(|| format!("{TIMEOUT_VARIABLE}={text:?} is not a duration such as 10m"))?;
            Bound { limit, source: TIMEOUT_VARIABLE }
        }
        (None, _) => return Ok(None),
    };
    Ok(Some(bound).filter(|bound| !bound.limit.is_zero()))
}

/// The time allowed for one wait. The command's deadline may end it sooner.
pub fn limit(asked: Option<Duration>) -> Result<Duration> {
    let asked = asked.filter(|limit| !limit.is_zero()).or(deadline::bound().map(|bound| bound.limit));
    Ok(bound("--wait", asked)?.map_or(DEFAULT_TIMEOUT, |bound| bound.limit))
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
        let mut earlier = None;
        loop {
            let last = match attempt() {
                Ok(value) => {
                    self.reporter.debug(1, &format!("{:6.2} s  {what}", self.start.elapsed().as_secs_f64()));
                    return Ok(value);
                }
                Err(error) => error,
            };
            self.reporter.check_interrupt()?;
            if let Err(bound) = deadline::check() {
                // The deadline may have cut the last attempt short, so the one before it says more.
                bail!("{bound}, waiting for {what}: {:#}", earlier.unwrap_or(last));
            }
            self.watch.check(self.cluster)?;
            if self.start.elapsed() > self.limit {
                let limit = humantime::format_duration(self.limit);
                bail!("gave up after {limit} (--wait allows more), waiting for {what}: {last:#}");
            }
            earlier = Some(last);
            // The pause grows with the wait, to leave a slow machine its CPU time.
            let pause = (begun.elapsed() / 40).clamp(Duration::from_millis(40), Duration::from_secs(1));
            std::thread::sleep(deadline::cap(pause));
        }
    }
}
