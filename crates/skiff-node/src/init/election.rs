//! Has a lone etcd member elect itself as soon as it has started.
//!
//! It would wait out a random time-out of up to two seconds, for a leader that cannot come. Raft's `MsgTimeoutNow`, with
//! which a leader hands over, ends that wait. etcd's flags stay kubeadm's, and an election is safe at any time.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::client::Body;
use prost::Message;
use serde::Deserialize;
use skiff_kube::Credentials;
use skiff_kube::blocking::Client;
use skiff_process::Silent;
use skiff_process::wait::Wait;

use super::etcd::{Flags, Member};

const START_LIMIT: Duration = Duration::from_secs(60);
/// By then etcd's own time-out has run out.
const ELECTION_LIMIT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(20);
const CLUSTER_ID: &str = "X-Etcd-Cluster-ID";
const MSG_TIMEOUT_NOW: i32 = 14;

/// Without a term, it counts in whichever term the member is.
#[derive(Message)]
struct RaftMessage {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint64, tag = "2")]
    to: u64,
    #[prost(uint64, tag = "3")]
    from: u64,
}

#[derive(Deserialize)]
struct Peer {
    id: u64,
}

#[derive(Deserialize)]
struct Versions {
    etcdserver: String,
}

/// Returns at once, and waits for etcd in the background. A failure costs only the time-out. It is not logged, since it
/// could be taken for the reason why a node does not start.
pub fn hasten() {
    let _ = std::thread::Builder::new().spawn(call);
}

fn call() -> Result<()> {
    let start = Wait::new(&Silent, START_LIMIT).every(PAUSE);
    let Member { flags, .. } = start.until("etcd's manifest", Member::of_manifest)?;
    let as_peer = client(&flags, "--initial-advertise-peer-urls")?;
    let as_client = client(&flags, "--advertise-client-urls")?;
    let versions: Versions = serde_json::from_str(&start.until("etcd", || as_peer.get_text("/version"))?)?;
    let (cluster_id, members) = start.until("etcd's members", || members(&as_peer))?;
    let [Peer { id }] = members[..] else { return Ok(()) };

    let message = RaftMessage { kind: MSG_TIMEOUT_NOW, to: id, from: id }.encode_to_vec();
    let request = http::Request::post("/raft")
        .header(CLUSTER_ID, cluster_id)
        .header("X-Server-Version", &versions.etcdserver)
        .header("X-Min-Cluster-Version", &versions.etcdserver)
        .body(message)?;
    std::thread::scope(|scope| {
        // Clients get their first answer when there is a leader.
        let served = std::thread::Builder::new().spawn_scoped(scope, || as_client.get_text("/version"))?;
        // A member ignores the message while it replays its membership, and once it leads.
        Wait::new(&Silent, ELECTION_LIMIT).every(PAUSE).until("etcd to lead", || {
            as_peer.run(|client| {
                let request = request.clone();
                async move { client.request_text(request).await }
            })?;
            served.is_finished().then_some(()).context("it serves no client")
        })
    })
}

/// The cluster's id, and its members. A member that has just started may know of none yet.
fn members(as_peer: &Client) -> Result<(http::HeaderValue, Vec<Peer>)> {
    let request = http::Request::get("/members").body(Body::empty())?;
    let (head, body) = as_peer.run(|client| async move {
        let (head, body) = client.send(request).await?.into_parts();
        Ok((head, body.collect_bytes().await?))
    })?;
    let members: Vec<Peer> = serde_json::from_slice(&body)?;
    ensure!(!members.is_empty(), "it lists none");
    Ok((head.headers.get(CLUSTER_ID).context("it names no cluster")?.clone(), members))
}

/// A client of the first URL in the flag `urls`, with the identity that the member shows its peers.
fn client(flags: &Flags, urls: &str) -> Result<Client> {
    let read = |flag| anyhow::Ok(fs_err::read_to_string(flags.get(flag)?)?);
    Client::new(&Credentials {
        server: flags.get(urls)?.split(',').next().unwrap_or_default().to_owned(),
        ca_pem: read("--peer-trusted-ca-file")?,
        cert_pem: read("--peer-cert-file")?,
        key_pem: read("--peer-key-file")?,
    })
}
