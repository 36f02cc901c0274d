//! A node's shutdown: workloads, then critical pods, then the control plane, and etcd last.
//!
//! The kubelet's own graceful shutdown needs systemd, and marks every pod as failed, so that one without a
//! controller never runs again. Here the kubelet is stopped first, and the pods are ended through the runtime.

mod hooks;
mod peers;
mod pods;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use skiff_spec::layout;
use skiff_spec::node::{Reply, Request};
use skiff_spec::shutdown::{DEFAULT_GRACE, Stage};

use self::peers::Peers;
use super::supervisor::Supervisor;
use super::{log, processes, status, system};

/// How long etcd, and whatever runs outside pods, gets to end.
const LAST_GRACE: Duration = Duration::from_secs(3);
/// Present once `skiff stop` has taken the node through every stage.
const PODS_ENDED: &str = "/run/skiff/pods-ended";

/// Shuts the node down, as it does on SIGTERM.
pub(super) fn run(supervisor: &Supervisor) {
    status::stage("stopping");
    supervisor.refuse_starts();
    let end = Instant::now() + DEFAULT_GRACE;
    let mut peers = if Path::new(PODS_ENDED).exists() { Peers::default() } else { Peers::announce() };
    for stage in Stage::ALL {
        if let Err(error) = end_stage(stage, end.saturating_duration_since(Instant::now())) {
            log::say(&format!("cannot end the pods in order: {error:#}"));
        }
        peers.finish(stage, end);
    }
    supervisor.halt();
    processes::kill_api_server_and_clients();
    processes::end_all(LAST_GRACE);
}

/// Runs `skiff node end-pods STAGE MILLISECONDS`, and prints the pods that this limit cut short.
pub fn end_pods(stage: &str, milliseconds: &str) -> Result<()> {
    let stage =
        Stage::ALL.into_iter().find(|known| known.name() == stage).context("there is no such stage")?;
    for pod in end_stage(stage, Duration::from_millis(milliseconds.parse()?))? {
        writeln!(std::io::stdout(), "{pod}")?;
    }
    if stage == Stage::Critical {
        system::replace(PODS_ENDED, b"", 0o644)?;
    }
    Ok(())
}

fn end_stage(stage: Stage, limit: Duration) -> Result<Vec<String>> {
    if stage == Stage::Workloads {
        // The controllers would take nodes without kubelets for lost, and evict their pods.
        processes::suspend_controllers()?;
        // A node that failed to boot may have no kubelet.
        stop_kubelet().unwrap_or_else(|error| log::say(&format!("{error:#}")));
    }
    pods::end(stage, limit)
}

fn stop_kubelet() -> Result<()> {
    let mut socket = UnixStream::connect(layout::CONTROL_SOCKET).context("cannot stop the kubelet")?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    writeln!(socket, "{}", serde_json::to_string(&Request::Stop("kubelet".into()))?)?;
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line)?;
    serde_json::from_str::<Reply>(&line)?.map_err(|reason| anyhow!("cannot stop the kubelet: {reason}"))
}
