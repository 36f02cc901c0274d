//! Recognising, ending and detaching processes.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub use rustix::process::Signal;
use rustix::process::{Pid, PidfdFlags};
use serde::{Deserialize, Serialize};

/// Names one process for good: a pid alone may come round again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub pid: u32,
    boot_id: String,
    start_time: u64,
}

impl Identity {
    /// The process that has `pid` now, unless it has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name, in brackets, may hold anything. The state is the third field, the start time the 22nd.
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        // A leader turns zombie while its other threads, counted in the 20th field, are still ending.
        if matches!(*fields.first()?, "Z" | "X") && matches!(*fields.get(17)?, "0" | "1") {
            return None;
        }
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned();
        Some(Self { pid, boot_id, start_time: fields.get(19)?.parse().ok()? })
    }

    pub fn is_alive(&self) -> bool {
        Self::of(self.pid).as_ref() == Some(self)
    }

    /// Signals the process, if it still runs.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let Some(pid) = i32::try_from(self.pid).ok().and_then(Pid::from_raw) else { return Ok(()) };
        // Opened before the check, the descriptor cannot name a later process.
        let handle = rustix::process::pidfd_open(pid, PidfdFlags::empty());
        if !self.is_alive() {
            return Ok(());
        }
        let sent = match handle {
            Ok(handle) => rustix::process::pidfd_send_signal(handle, signal),
            Err(_) => rustix::process::kill_process(pid, signal),
        };
        match sent {
            Err(rustix::io::Errno::SRCH) => Ok(()),
            other => other.with_context(|| format!("cannot signal process {}", self.pid)),
        }
    }

    /// Whether the process ended within `limit`.
    pub fn wait(&self, limit: Duration) -> bool {
        wait_until(limit, || !self.is_alive())
    }
}

/// Waits for the kernel to finish a teardown, which neither an interrupt nor the command's deadline may cut short.
/// False if `limit` passed first.
pub(crate) fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > limit {
            return false;
        }
        std::thread::sleep(
            (start.elapsed() / 50).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    }
    true
}

/// Has the kernel kill this process when the thread that started it ends.
pub fn die_with_parent() -> Result<()> {
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Starts the command in a session of its own, holding none of the caller's descriptors but its standard streams.
pub fn detach(command: &mut Command) -> &mut Command {
    let prepare = || {
        rustix::process::setsid()?;
        // A pipe that a CI runner left open would make it wait for the cluster to end. Old kernels lack the call.
        // SAFETY: marks descriptors close-on-exec; it touches no memory and closes nothing yet.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        Ok(())
    };
    // SAFETY: the closure makes two system calls and does not allocate, so it is safe after a fork.
    unsafe { command.pre_exec(prepare) }
}

/// Raises the limit on open files as far as is allowed, and returns it.
pub fn raise_file_limit() -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    const WANTED: u64 = 1 << 20;
    let set =
        |limit| setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum: Some(limit) }).is_ok();
    let hard = getrlimit(Resource::Nofile).maximum.unwrap_or(WANTED);
    [WANTED, hard].into_iter().find(|&limit| set(limit)).unwrap_or(hard)
}
