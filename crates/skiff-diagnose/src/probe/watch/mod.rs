//! Watches a starting node from the inside, for faults that no waiting will cure.
//!
//! It reads a few small files each second and starts no process, so it goes on working in a node that is out of
//! memory, tasks or disk. Slowness alone is never a fault.

mod containers;
mod limits;
mod logs;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::event::{PollFd, PollFlags, Timespec};
use skiff_spec::node::Status;
use skiff_spec::{Cause, Fault, layout};

use self::containers::Containers;
use self::limits::Limits;
use self::logs::Follower;
use super::read;
use crate::diagnose_start;

/// Exits in a row after which a service counts as broken. Init waits a little longer after each.
const MOST_CRASHES: u32 = 4;
const RECENT: Duration = Duration::from_secs(20);
/// The unit of times in `/proc`, which is fixed by the kernel's interface.
const TICKS_PER_SECOND: f64 = 100.0;

/// Returns the first fault, or nothing once the standard input is closed.
pub fn until_fault() -> Option<Fault> {
    // What went wrong long ago, in a node that was already running, is no reason to give up now.
    let booted = boot_time();
    let since = booted.max(SystemTime::now() - RECENT);
    let mut containers = Containers::since(since);
    let mut limits = Limits::default();
    let mut logs = [("containerd", "starting containerd"), ("kubelet", "Kubelet version")]
        .map(|(service, greeting)| Follower::new(service, greeting, (since == booted).then_some(booted)));
    while !input_closes_within_a_second() {
        let fault = (limits.check().or_else(services))
            .or_else(|| containers.check())
            .or_else(|| logs.iter_mut().find_map(Follower::check));
        if fault.is_some() {
            return fault;
        }
    }
    None
}

/// What is down at this moment, whatever has happened before.
pub fn crashed() -> Vec<Fault> {
    containers::crashed(boot_time())
}

fn input_closes_within_a_second() -> bool {
    let input = std::io::stdin();
    let second = Timespec { tv_sec: 1, tv_nsec: 0 };
    rustix::event::poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&second)).is_ok_and(|ready| ready > 0)
}

/// When the node's first process started.
fn boot_time() -> SystemTime {
    let age = || {
        let stat = read("/proc/1/stat");
        // The start time is the 20th field after the name, which is in brackets and may hold spaces.
        let ticks: f64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
        let uptime: f64 = read("/proc/uptime").split(' ').next()?.parse().ok()?;
        Duration::try_from_secs_f64(uptime - ticks / TICKS_PER_SECOND).ok()
    };
    SystemTime::now() - age().unwrap_or_default()
}

fn service_log(service: &str) -> PathBuf {
    Path::new(layout::LOG_DIR).join(format!("{service}.log"))
}

/// Init's own failure, or a service that keeps exiting.
fn services() -> Option<Fault> {
    let status: Status = serde_json::from_str(&read(layout::STATUS)).ok()?;
    let was_killed = |exit: &Option<String>| exit.as_ref().is_some_and(|exit| exit.contains("SIGKILL"));
    let killed =
        status.services.iter().find(|(_, service)| service.crashes > 0 && was_killed(&service.last_exit));
    if let Some(fault) = killed.and_then(|(name, _)| limits::killed_for_memory(name)) {
        return Some(fault);
    }
    if let Some((name, service)) =
        status.services.iter().find(|(_, service)| service.crashes >= MOST_CRASHES && service.pid.is_none())
    {
        let what = format!("{name} keeps exiting ({})", service.last_exit.as_deref().unwrap_or_default());
        return Some(explained(&what, name, &logs::tail(&service_log(name))));
    }
    let failure = status.failure?;
    let what = format!("init failed while {}", status.stage);
    Some(explained(&what, "init", &failure))
}

/// The cause that `log` shows for `what`; else an unknown one, with the log's last words.
fn explained(what: &str, source: &str, log: &str) -> Fault {
    diagnose_start(what, [(source, log)]).unwrap_or_else(|| Fault {
        evidence: logs::last_words(log).map(|line| format!("{source}: {line}")).collect(),
        ..Fault::new(Cause::Unknown, what)
    })
}
