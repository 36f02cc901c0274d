//! An etcd that runs for a moment, alone and on loopback, to give or take a cluster's objects.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::ByteString;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;
use skiff_process::Silent;
use skiff_process::wait::Wait;

use crate::init::etcd::{Member, with_mounted};
use crate::init::{log, system};

const CLIENT_URL: &str = "http://127.0.0.1:2382";
const PEER_URL: &str = "http://127.0.0.1:2383";
const START_LIMIT: Duration = Duration::from_secs(120);
const KEYS_IN_A_REQUEST: usize = 500;
/// A lone member need not wait for an election, nor sync what is read back at once.
const FLAGS: [&str; 6] = [
    "--heartbeat-interval=10",
    "--election-timeout=50",
    "--unsafe-no-fsync",
    "--max-txn-ops=500",
    "--max-request-bytes=1000000000",
    "--quota-backend-bytes=8589934592",
];

/// In the form of etcd's JSON gateway.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "Encoded", from = "Encoded")]
pub struct Entry {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Encoded {
    key: ByteString,
    #[serde(default)]
    value: ByteString,
    #[serde(default, skip_serializing)]
    lease: Option<String>,
}

impl From<Entry> for Encoded {
    fn from(Entry { key, value }: Entry) -> Self {
        Self { key: ByteString(key), value: ByteString(value), lease: None }
    }
}

impl From<Encoded> for Entry {
    fn from(Encoded { key, value, .. }: Encoded) -> Self {
        Self { key: key.0, value: value.0 }
    }
}

#[derive(Deserialize)]
struct Range {
    header: Header,
    #[serde(default)]
    kvs: Vec<Encoded>,
    #[serde(default)]
    more: bool,
}

#[derive(Deserialize)]
struct Header {
    revision: String,
}

pub struct Etcd<'a> {
    /// Where its image has the programs.
    programs: &'a Path,
}

impl Etcd<'_> {
    /// Runs it on this node's data, which no longer suits the node's cluster afterwards.
    pub fn with_own_data<T>(snapshotter: &str, work: impl FnOnce(&Etcd<'_>) -> Result<T>) -> Result<T> {
        let Member { image, data, .. } = Member::of_manifest()?;
        anyhow::ensure!(data.join("member").exists(), "etcd's data is not in the node, but in a mount");
        run(&image, snapshotter, &data, &["--force-new-cluster"], work)
    }

    pub fn with_empty<T>(
        image: &str,
        snapshotter: &str,
        work: impl FnOnce(&Etcd<'_>) -> Result<T>,
    ) -> Result<T> {
        let data = tempfile::tempdir_in("/var/lib/skiff")?;
        run(image, snapshotter, data.path(), &[], work)
    }

    /// The revision, and every key but those that would expire, as events do.
    pub fn get_all(&self) -> Result<(u64, Vec<Entry>)> {
        let (mut entries, mut first) = (Vec::new(), vec![0]);
        loop {
            let request = json!({"key": ByteString(first), "range_end": "AA==", "limit": KEYS_IN_A_REQUEST});
            let Range { header, kvs, more } = call("range", &request)?;
            first = kvs.last().map(|last| [&last.key.0[..], &[0]].concat()).unwrap_or_default();
            entries.extend(
                kvs.into_iter().filter(|it| it.lease.as_ref().is_none_or(|id| id == "0")).map(Entry::from),
            );
            if !more {
                return Ok((header.revision.parse()?, entries));
            }
        }
    }

    pub fn put(&self, entries: &[Entry]) -> Result<()> {
        entries.chunks(KEYS_IN_A_REQUEST).try_for_each(|entries| {
            let puts: Vec<_> = entries.iter().map(|entry| json!({"request_put": entry})).collect();
            call::<IgnoredAny>("txn", &json!({"success": puts})).map(drop)
        })
    }

    pub fn save_snapshot(&self, path: &str) -> Result<()> {
        let mut etcdctl = system::command(self.programs.join("etcdctl"));
        system::runner().run(etcdctl.args(["--endpoints", CLIENT_URL, "snapshot", "save", path]))
    }
}

fn run<T>(
    image: &str,
    snapshotter: &str,
    data: &Path,
    flags: &[&str],
    work: impl FnOnce(&Etcd<'_>) -> Result<T>,
) -> Result<T> {
    with_mounted(image, snapshotter, |root| {
        let (programs, log) = (root.join("usr/local/bin"), tempfile::NamedTempFile::new_in(system::RUN_DIR)?);
        let mut etcd = system::command(programs.join("etcd"));
        etcd.args(FLAGS).args(flags).arg("--data-dir").arg(data);
        etcd.args(["--listen-client-urls", CLIENT_URL, "--advertise-client-urls", CLIENT_URL]);
        etcd.args(["--listen-peer-urls", PEER_URL]).stdout(log.reopen()?).stderr(log.reopen()?);
        let mut child = etcd.spawn().context("cannot run etcd")?;
        let still_runs = || match child.try_wait()? {
            Some(exit) => bail!("etcd ended ({exit}): {}", log::tail_of(log.path(), 3)),
            None => Ok(()),
        };
        let answers = || {
            std::net::TcpStream::connect(CLIENT_URL.trim_start_matches("http://"))?;
            call::<IgnoredAny>("range", &json!({"key": "AA=="}))
        };
        let started = Wait::new(&Silent, START_LIMIT).until_unless("etcd", answers, still_runs);
        let done = started.and_then(|_| work(&Etcd { programs: &programs }));
        child.kill()?;
        child.wait()?;
        done
    })
}

fn call<T: DeserializeOwned>(verb: &str, request: &serde_json::Value) -> Result<T> {
    let mut curl = system::command("curl");
    curl.args(["--silent", "--show-error", "--fail", "--header", "Expect:", "--data-binary", "@-"]);
    let request = serde_json::to_vec(request)?;
    let answer = system::runner()
        .converse(curl.arg(format!("{CLIENT_URL}/v3/kv/{verb}")), Some(&|to| Ok(to.write_all(&request)?)));
    serde_json::from_str(&answer.context("etcd refuses")?).context("cannot read etcd's answer")
}
