//! Turns a failed start into one cause.

use std::fs::DirEntry;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use skiff_diagnose::{FAILURE_HEADING, diagnose_start};
use skiff_process::{Reporter, deadline};
use skiff_spec::{Cause, Fault};

use super::bundle::{self, Bundle, Known};
use super::ports::holder;
use crate::{Cluster, Home, Phase};

const BUNDLE_PREFIX: &str = "skiff-logs-";
const KEPT_BUNDLES: usize = 5;

/// What a command may take beyond its deadline to save the logs, and then to remove what it made.
const TIME_FOR_LOGS: Duration = Duration::from_secs(5);
const TIME_TO_UNDO: Duration = Duration::from_secs(15);

/// Saves the logs of a failed `create` or `start`, and returns its cause. Called before anything is cleaned up.
pub fn explain_failure(cluster: &Cluster, error: anyhow::Error, reporter: &dyn Reporter) -> anyhow::Error {
    let what = match deadline::check() {
        Err(bound) if !format!("{error:#}").contains(&bound.to_string()) => format!("{bound}: {error:#}"),
        _ => format!("{error:#}"),
    };
    deadline::allow_cleanup(TIME_FOR_LOGS);
    let noticed = Fault::find(&error).cloned().unwrap_or_else(|| Fault::new(Cause::Unknown, ""));
    let noticed = Fault { detail: what.clone(), ..noticed };
    let account = format!("{FAILURE_HEADING}: {what}\n{}\n", noticed.evidence.join("\n"));
    let saved = save(cluster, &account)
        .inspect_err(|failure| reporter.warn(&format!("cannot save the logs: {failure:#}")));
    let (logs, bundle) = saved.ok().unzip();
    deadline::allow_cleanup(TIME_TO_UNDO);

    let found = (noticed.cause == Cause::Unknown).then(|| match &bundle {
        Some(bundle) => cause_in(bundle, &what),
        None => diagnose_start(&what, [("skiff", &account)]),
    });
    let mut fault = Fault { logs, ..found.flatten().unwrap_or(noticed) };
    match fault.cause {
        Cause::PortInUse => name_holders(cluster, &mut fault),
        Cause::Unknown if fault.logs.is_some() => {
            let first = if fault.evidence.is_empty() {
                format!("Start with {} in the logs.", bundle::PROBLEMS)
            } else {
                "Correct what the evidence names; the logs have the rest.".to_owned()
            };
            let retain =
                if cluster.record.phase == Phase::Creating { " --retain keeps the nodes." } else { "" };
            fault.fix = Some(first + retain);
        }
        _ => {}
    }
    fault.into()
}

/// This user's bundles of failed starts, oldest first. Those of `export logs` have no cluster in their names.
pub fn failure_bundles(home: &Home) -> Vec<PathBuf> {
    let Ok(user) = std::fs::metadata(home.data_dir()).map(|data| data.uid()) else { return Vec::new() };
    let mut found = Vec::new();
    for parent in [std::env::temp_dir(), home.cache_dir().to_owned()] {
        // The cache need not exist, and other users' files come and go in the temporary directory.
        let Ok(entries) = std::fs::read_dir(parent) else { continue };
        found.extend(entries.filter_map(|entry| failure_bundle(&entry.ok()?, user)));
    }
    found.sort();
    found.into_iter().map(|(_, dir)| dir).collect()
}

/// The time and path of `entry`, if it is the bundle of a failed start of `user`'s.
fn failure_bundle(entry: &DirEntry, user: u32) -> Option<(SystemTime, PathBuf)> {
    let name = entry.file_name();
    let (_cluster, random) = name.to_str()?.strip_prefix(BUNDLE_PREFIX)?.rsplit_once('-')?;
    let metadata = entry.metadata().ok()?;
    let is_own = random.len() == 6 && metadata.is_dir() && metadata.uid() == user;
    (is_own && entry.path().join(bundle::FAILURE).exists())
        .then_some((metadata.modified().ok()?, entry.path()))
}

/// The cache is the second choice, for when the temporary directory is on the disk that is full.
fn save(cluster: &Cluster, account: &str) -> Result<(PathBuf, Bundle)> {
    let older = failure_bundles(cluster.home());
    for dir in &older[..older.len().saturating_sub(KEPT_BUNDLES - 1)] {
        let _ = std::fs::remove_dir_all(dir);
    }
    let save_in = |parent: PathBuf| {
        let dir = tempfile::Builder::new()
            .prefix(&format!("{BUNDLE_PREFIX}{}-", cluster.name()))
            .tempdir_in(parent)?;
        let bundle = bundle::write(&cluster.into(), dir.path(), Known::Failure(account))?;
        Ok((dir.keep(), bundle))
    };
    save_in(std::env::temp_dir()).or_else(|_: anyhow::Error| save_in(cluster.home().cache_dir().to_owned()))
}

/// What the logs show; else what the probes find wrong with the host.
fn cause_in(bundle: &Bundle, what: &str) -> Option<Fault> {
    bundle.diagnosis.fault_of_start(what).or_else(|| {
        let blocker = bundle.report.as_ref()?.blocker()?;
        Some(Fault { detail: what.to_owned(), evidence: vec![blocker.detail.clone()], ..blocker })
    })
}

fn name_holders(cluster: &Cluster, fault: &mut Fault) {
    let said = format!("{} {}", fault.detail, fault.evidence.join(" "));
    let ports = cluster.ports().into_iter().map(|port| port.mapping);
    let mut named = ports.filter(|port| {
        said.split(|c: char| !c.is_ascii_digit()).any(|number| number.parse() == Ok(port.host_port))
    });
    if let Some(held) =
        named.find_map(|port| Some(format!("port {} is held by {}", port.host_port, holder(&port)?)))
    {
        fault.evidence.insert(0, held);
    }
}
