//! Requests about a control plane's etcd member.

use std::fs::File;
use std::path::Path;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use skiff_linux::process::{Identity, Signal};
use skiff_process::Silent;
use skiff_process::wait::Wait;
use skiff_spec::layout;
use skiff_spec::node::ServiceRequest;

use crate::init::{control, kubelet, processes, system};

/// On another port than its own, the API server does not find it.
const URL: &str = "https://127.0.0.1:2382";
const START_LIMIT: Duration = Duration::from_secs(120);
const STOP_LIMIT: Duration = Duration::from_secs(30);

pub fn save_snapshot(mut to: &File) -> Result<()> {
    let (member, _) = running_member()?;
    let work = tempfile::tempdir_in("/var/tmp")?;
    let snapshot = work.path().join("snapshot.db");
    // Only the etcd image is sure to have the etcdctl of its own version.
    let mut etcdctl = system::command(format!("/proc/{}/root/usr/local/bin/etcdctl", member.pid));
    etcdctl.current_dir(Path::new(layout::PKI_DIR).join("etcd")).arg("--endpoints=https://localhost:2379");
    etcdctl.args(["--cacert=ca.crt", "--cert=peer.crt", "--key=peer.key", "snapshot", "save"]).arg(&snapshot);
    system::runner().run(&mut etcdctl)?;
    std::io::copy(&mut fs_err::File::open(snapshot)?.into_file(), &mut to)?;
    Ok(())
}

/// Recovers a member that has lost its quorum, by running it once with `--force-new-cluster`. The flag cannot go in
/// the manifest: a kubelet that has not reached the API server never ends a replaced pod.
pub fn force_new_cluster() -> Result<()> {
    let (member, flags) = running_member()?;
    // The pod mounts its data and certificates where the node has them, so its program and flags work here too.
    let work = tempfile::tempdir_in("/var/tmp")?;
    fs_err::copy(format!("/proc/{}/exe", member.pid), work.path().join("etcd"))?;

    control::send(&ServiceRequest::Stop(kubelet::NAME.into()))?;
    let forced = replace(&member, &flags, work.path());
    let resumed = control::send(&ServiceRequest::Start(kubelet::NAME.into()));
    forced.and(resumed)
}

/// The process of this node's member, and its flags. Users' pods may run an etcd too.
fn running_member() -> Result<(Identity, Vec<String>)> {
    let own = format!("--name={}", system::node_name());
    for process in processes::named(&["etcd"])? {
        // The process may have ended meanwhile.
        let Ok(line) = fs_err::read_to_string(format!("/proc/{}/cmdline", process.pid)) else { continue };
        let flags: Vec<_> = line.split_terminator('\0').skip(1).map(str::to_owned).collect();
        if flags.contains(&own) {
            return Ok((process, flags));
        }
    }
    bail!("etcd is not running")
}

fn replace(member: &Identity, flags: &[String], work: &Path) -> Result<()> {
    member.signal(Signal::KILL)?;
    ensure!(member.wait(STOP_LIMIT), "etcd, process {}, does not end", member.pid);
    let log = work.join("log");
    let mut etcd = system::command(work.join("etcd"));
    etcd.args(flags).args(["--force-new-cluster", &format!("--listen-client-urls={URL}")]);
    let output = fs_err::File::create(&log)?.into_file();
    let mut child = etcd.stdout(output.try_clone()?).stderr(output).spawn().context("cannot run etcd")?;

    let healthy = wait_until_healthy(&mut child);
    if let Some(process) = Identity::of(child.id()) {
        process.signal(Signal::TERM)?;
        if !process.wait(STOP_LIMIT) {
            child.kill()?;
        }
    }
    child.wait()?;
    healthy.with_context(|| format!("etcd said:\n{}", crate::init::log::tail_of(&log, 3)))
}

fn wait_until_healthy(etcd: &mut Child) -> Result<()> {
    let ask = || {
        let mut curl = system::command("curl");
        curl.current_dir(Path::new(layout::PKI_DIR).join("etcd"));
        curl.args(["--silent", "--show-error", "--fail", "--max-time", "5", "--noproxy", "*"]);
        curl.args([
            "--cacert",
            "ca.crt",
            "--cert",
            "peer.crt",
            "--key",
            "peer.key",
            &format!("{URL}/health"),
        ]);
        system::runner().run(&mut curl)
    };
    let still_runs = || match etcd.try_wait()? {
        Some(exit) => bail!("etcd ended ({exit})"),
        None => Ok(()),
    };
    Wait::new(&Silent, START_LIMIT).every(Duration::from_millis(200)).until_unless("etcd", ask, still_runs)
}
