//! Memory, tasks and disk that have run out.

use std::path::Path;

use skiff_linux::cgroup::{Dir, Group};
use skiff_spec::{Cause, Fault};

use crate::probe::field;

const MEMORY: Cause = Cause::OutOfMemory;
/// Checks in a row for which a limit must bind.
const PATIENCE: u32 = 4;

#[derive(Default)]
pub struct Limits {
    without_threads: u32,
    without_memory: u32,
}

impl Limits {
    pub fn check(&mut self) -> Option<Fault> {
        disk().or_else(|| self.tasks()).or_else(|| self.memory())
    }

    /// A limit may be on a cgroup that the node cannot see, so this tries to make a task.
    fn tasks(&mut self) -> Option<Fault> {
        let refusal = std::thread::Builder::new().spawn(|| ()).err();
        self.without_threads = if refusal.is_some() { self.without_threads + 1 } else { 0 };
        let refusal = refusal.filter(|_| self.without_threads >= PATIENCE)?;
        let fault = Fault::new(Cause::PidsLimit, "a limit on tasks is used up");
        Some(fault.evidence(format!("cannot create thread: {refusal}")))
    }

    /// Near its limit a node pages its programs in and out for minutes before the kernel kills one.
    fn memory(&mut self) -> Option<Fault> {
        let full = Memory::read().filter(|memory| memory.anonymous >= memory.limit / 100 * 90);
        self.without_memory = if full.is_some() { self.without_memory + 1 } else { 0 };
        let memory = full.filter(|_| self.without_memory >= PATIENCE)?;
        Some(Fault::new(MEMORY, "its processes fill its memory limit").evidence(memory.reading()))
    }
}

fn disk() -> Option<Fault> {
    const LEAST_BYTES: u64 = 1 << 20;
    let stat = rustix::fs::statvfs("/var").ok()?;
    let bytes = stat.f_bfree.saturating_mul(stat.f_frsize);
    (stat.f_blocks > 0 && bytes < LEAST_BYTES || stat.f_files > 0 && stat.f_ffree == 0).then(|| {
        let reading =
            format!("/var is out of disk space: {bytes} bytes and {} inodes are free", stat.f_ffree);
        Fault::new(Cause::DiskFull, "its disk is full").evidence(reading)
    })
}

/// The fault, if the kernel is what sent SIGKILL to `victim`.
pub fn killed_for_memory(victim: &str) -> Option<Fault> {
    let counters = |dir: &Dir| dir.read(if dir.is_v2() { "memory.events" } else { "memory.oom_control" });
    let top = memory_root()?;
    // Version 1 counts a kill only in the victim's own group.
    let groups =
        walkdir::WalkDir::new(&top.path).into_iter().flatten().filter(|entry| entry.file_type().is_dir());
    let mut groups = groups.map(|entry| Dir { path: entry.into_path(), ..top.clone() });
    groups
        .any(|dir| field(&counters(&dir), "oom_kill").is_some_and(|kills| kills > 0))
        .then(|| oom_killed(victim))
}

pub fn oom_killed(victim: &str) -> Fault {
    let mut fault = Fault::new(MEMORY, format!("the kernel killed {victim} for lack of memory"))
        .evidence(format!("{victim} was killed by the OOM killer"));
    fault.evidence.extend(Memory::read().map(|memory| memory.reading()));
    fault
}

/// The whole node's group, which is the root of its cgroup namespace.
fn memory_root() -> Option<Dir> {
    let own = Group::own().ok()?.with("memory")?.clone();
    Some(Dir { path: Path::new("/sys/fs/cgroup").join(&own.controllers), ..own })
}

struct Memory {
    limit: u64,
    anonymous: u64,
}

impl Memory {
    /// Absent if the node has no limit.
    fn read() -> Option<Self> {
        let root = memory_root()?;
        let stat = root.read("memory.stat");
        let memory = if root.is_v2() {
            Self { limit: root.read("memory.max").parse().ok()?, anonymous: field(&stat, "anon")? }
        } else {
            Self { limit: field(&stat, "hierarchical_memory_limit")?, anonymous: field(&stat, "total_rss")? }
        };
        // Version 1 writes "no limit" as a huge number.
        (memory.limit < 1 << 60).then_some(memory)
    }

    fn reading(&self) -> String {
        format!(
            "Memory cgroup out of memory: {} MiB in use, of {} MiB",
            self.anonymous >> 20,
            self.limit >> 20
        )
    }
}
