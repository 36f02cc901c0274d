//! Starting, asking and stopping a cluster's supervisor.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use skiff_linux::cgroup::Group;
use skiff_linux::netlink::Netlink;
use skiff_linux::process::{Identity, Signal, detach};
use skiff_linux::{mountinfo, user};
use skiff_process::wait::Wait;
use skiff_process::{Silent, deadline};
use skiff_spec::Fault;

use super::state::{ClusterDir, Supervisor};
use crate::ClusterRef;
use crate::stored::{NewerFormat, Stored};

const SOCKET: &str = "keeper.sock";
const LIMIT: Duration = Duration::from_secs(120);
/// What killed processes get to end in, even if the command's time is up.
pub const CLEANUP_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Start these nodes, unless they run.
    Start(Vec<String>),
    /// Follow the stored ports, relays and host access.
    Reload,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done { warnings: Vec<String> },
    Fault(Fault),
    Failed(String),
}

/// Uses the socket by a short path: its real one may be longer than a socket's address can be.
fn at_socket<T>(dir: &ClusterDir, use_path: impl FnOnce(String) -> std::io::Result<T>) -> std::io::Result<T> {
    let held = File::open(&dir.0)?;
    use_path(format!("/proc/self/fd/{}/{SOCKET}", held.as_raw_fd()))
}

pub fn listen(dir: &ClusterDir) -> Result<UnixListener> {
    let path = dir.0.join(SOCKET);
    let _ = std::fs::remove_file(&path);
    let listener = at_socket(dir, UnixListener::bind).context("cannot open the supervisor's socket")?;
    fs_err::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    Ok(listener)
}

pub fn is_running(dir: &ClusterDir) -> bool {
    at_socket(dir, UnixStream::connect).is_ok()
}

/// Returns the supervisor's warnings.
pub fn ask(dir: &ClusterDir, request: &Request) -> Result<Vec<String>> {
    let exchange = || {
        let mut stream = at_socket(dir, UnixStream::connect)?;
        stream.set_read_timeout(Some(deadline::cap(LIMIT)))?;
        writeln!(stream, "{}", serde_json::to_string(request)?)?;
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line)?;
        anyhow::Ok(serde_json::from_str(&line)?)
    };
    match exchange().with_context(|| format!("the cluster's supervisor does not answer: {}", log(dir)))? {
        Reply::Done { warnings } => Ok(warnings),
        Reply::Fault(fault) => Err(fault.into()),
        Reply::Failed(message) => bail!(message),
    }
}

pub fn ask_if_running(dir: &ClusterDir, request: &Request) -> Result<()> {
    if is_running(dir) {
        ask(dir, request)?;
    }
    Ok(())
}

pub fn start(dir: &ClusterDir, cluster: &ClusterRef) -> Result<()> {
    // Clusters under different homes, and a cluster and its spare, have the same name.
    let unit = format!("skiff-{}-{:08x}", cluster.name, fastrand::u32(..));
    let program = std::env::current_exe()?;
    let mut launchers = vec![Command::new(&program)];
    if has_systemd() {
        // In a scope of its own the cluster outlives the terminal, and may arrange its cgroups as it likes.
        let mut scoped = Command::new("systemd-run");
        scoped.args((!user::is_root()).then_some("--user")).args(["--scope", "--quiet", "--collect"]);
        scoped.args(["--property=Delegate=yes", "--property=TasksMax=infinity"]);
        scoped.arg(format!("--unit={unit}")).arg("--").arg(&program);
        launchers.insert(0, scoped);
    }
    for mut launcher in launchers {
        launcher.args(["native", "keeper"]).arg(&dir.0).arg(&cluster.cache).arg(&unit);
        if launch(dir, &mut launcher)? {
            return Ok(());
        }
        let in_time = deadline::check();
        stop(dir)?;
        in_time?;
    }
    bail!("the cluster's supervisor did not start: {}", log(dir))
}

fn has_systemd() -> bool {
    Path::new("/run/systemd/system").exists()
        && std::fs::read_to_string("/proc/1/comm").is_ok_and(|name| name == "systemd\n")
}

fn launch(dir: &ClusterDir, command: &mut Command) -> Result<bool> {
    // The supervisor inherits the lock as its input, so it is held from before there is a process to record.
    let lock = fs_err::File::create(dir.supervisor_lock())?.into_file();
    lock.try_lock().context("another supervisor holds this cluster")?;
    let log = fs_err::File::create(dir.supervisor_log())?.into_file();
    let spawned = detach(command).current_dir("/").stdin(lock).stdout(log.try_clone()?).stderr(log).spawn();
    command.stdin(Stdio::null());
    let Ok(mut child) = spawned else { return Ok(false) };
    let has_settled = || is_running(dir) || !matches!(child.try_wait(), Ok(None));
    let running =
        Wait::new(&Silent, LIMIT).until_true("the supervisor", has_settled).is_ok() && is_running(dir);
    std::thread::spawn(move || child.wait());
    Ok(running)
}

/// Ends the supervisor, if it runs, and removes what it held. Its nodes die with it.
pub fn stop(dir: &ClusterDir) -> Result<()> {
    let Ok(lock) = File::open(dir.supervisor_lock()) else { return Ok(()) };
    if Supervisor::load(&dir.supervisor()).is_err_and(|error| !error.is::<NewerFormat>()) {
        fs_err::remove_file(dir.supervisor())?;
    }
    if let Some(supervisor) = find_by_socket(dir).filter(|_| !dir.supervisor().exists()) {
        supervisor.store(&dir.supervisor())?;
    }
    deadline::allow_cleanup(CLEANUP_TIME);
    let wait = Wait::new(&Silent, LIMIT);
    wait.until("the cluster's supervisor to end", || {
        // One that is just starting has no record yet.
        if let Ok(Some(supervisor)) = Supervisor::load(&dir.supervisor()) {
            supervisor.process.signal(Signal::KILL)?;
        }
        lock.try_lock().with_context(|| format!("{} is still locked", dir.supervisor_lock().display()))
    })?;
    lock.unlock()?;

    let Some(supervisor) = Supervisor::load(&dir.supervisor())? else { return Ok(()) };
    wait.until_true("the cluster's supervisor to end", || !supervisor.process.is_alive())?;
    if let Some((name, index)) = supervisor.host_link {
        // The kernel removes the link with the cluster's namespace, but in its own time.
        let mut netlink = Netlink::open()?;
        if netlink.link_index(&name).is_ok_and(|found| found == index) {
            let _ = netlink.remove_link(index);
        }
    }
    if let Some(cgroup) = supervisor.cgroup {
        cgroup.thaw_all();
        cgroup.remove()?;
        // The cluster has stopped either way, and a scope of systemd's has gone with it.
        let _ = super::supervisor::leave_cgroup(&cgroup);
    }
    Ok(fs_err::remove_file(dir.supervisor())?)
}

/// The record of a running supervisor whose own is lost. Its link goes with its namespace.
fn find_by_socket(dir: &ClusterDir) -> Option<Supervisor> {
    let socket = at_socket(dir, UnixStream::connect).ok()?;
    let pid =
        rustix::net::sockopt::socket_peercred(&socket).ok()?.pid.as_raw_nonzero().get().try_into().ok()?;
    let membership = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let own = Group::locate(&membership, &mountinfo::read().ok()?);
    let has_own = !own.dirs.is_empty() && own.dirs.iter().all(|dir| dir.path.ends_with("keeper"));
    Some(Supervisor { process: Identity::of(pid)?, cgroup: has_own.then(|| own.parent()), host_link: None })
}

fn log(dir: &ClusterDir) -> String {
    std::fs::read_to_string(dir.supervisor_log()).unwrap_or_default().trim().to_owned()
}
