//! Control groups, version 1, 2 or both.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::mountinfo::{self, Mount};
use crate::process::wait_until;

const CPU_PERIOD_MICROS: u64 = 100_000;
/// The attribute of a leaf that [`Group::delegate`] made. Linux has allowed it on cgroups since 5.7.
const MADE_HERE: &str = "user.skiff";

/// One group, in every mounted hierarchy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub dirs: Vec<Dir>,
}

/// A group's directory in one hierarchy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dir {
    /// As in `/proc/self/cgroup`, such as `cpu,cpuacct`; empty in version 2.
    pub controllers: String,
    pub path: PathBuf,
}

impl Dir {
    pub fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    fn write(&self, file: &str, value: &str) -> std::io::Result<()> {
        use std::io::Write;
        fs_err::OpenOptions::new().write(true).open(self.path.join(file))?.write_all(value.as_bytes())
    }

    /// A control file's value; empty if it is not there.
    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.path.join(file)).unwrap_or_default().trim().to_owned()
    }

    fn has(&self, controller: &str) -> bool {
        if self.is_v2() {
            self.read("cgroup.controllers").split(' ').any(|name| name == controller)
        } else {
            self.controllers.split(',').any(|name| name == controller)
        }
    }
}

impl Group {
    /// The calling process's group.
    pub fn own() -> Result<Self> {
        Ok(Self::locate(&fs_err::read_to_string("/proc/self/cgroup")?, &mountinfo::read()?))
    }

    /// Finds the groups that a `/proc/PID/cgroup` lists, skipping hierarchies that are not mounted.
    pub fn locate(membership: &str, mounts: &[Mount]) -> Self {
        let dirs = membership.lines().filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let path = mounts.iter().rev().find_map(|mount| {
                let same_hierarchy = match mount.fs_type.as_str() {
                    "cgroup2" => controllers.is_empty(),
                    "cgroup" => {
                        controllers.split(',').all(|name| mount.super_options.iter().any(|o| o == name))
                    }
                    _ => false,
                };
                // In a pod the mount shows only the pod's own part of the hierarchy.
                let below = Path::new(path).strip_prefix(&mount.root).ok()?;
                (same_hierarchy && mount.point.starts_with("/sys/fs/cgroup")).then(|| mount.point.join(below))
            })?;
            Some(Dir { controllers: controllers.to_owned(), path })
        });
        Self { dirs: dirs.collect() }
    }

    /// Whether the controllers are in version 2.
    pub fn is_v2(&self) -> bool {
        self.dirs.iter().all(|dir| dir.is_v2() || dir.controllers.starts_with("name="))
    }

    /// The directory in which `controller` is available.
    pub fn with(&self, controller: &str) -> Option<&Dir> {
        self.dirs.iter().find(|dir| dir.has(controller))
    }

    pub fn child(&self, name: &str) -> Self {
        Self { dirs: self.dirs.iter().map(|dir| Dir { path: dir.path.join(name), ..dir.clone() }).collect() }
    }

    pub fn parent(&self) -> Self {
        let up = |dir: &Dir| Dir { path: dir.path.parent().unwrap_or(&dir.path).to_owned(), ..dir.clone() };
        Self { dirs: self.dirs.iter().map(up).collect() }
    }

    /// The parent, if this group is called `name`; else this group.
    #[must_use]
    pub fn above(mut self, name: &str) -> Self {
        for dir in self.dirs.iter_mut().filter(|dir| dir.path.ends_with(name)) {
            dir.path.pop();
        }
        self
    }

    pub fn is_writable(&self) -> bool {
        let writable = |dir: &Dir| rustix::fs::access(&dir.path, rustix::fs::Access::WRITE_OK).is_ok();
        !self.dirs.is_empty() && self.dirs.iter().all(writable)
    }

    pub fn create(&self) -> Result<()> {
        for dir in &self.dirs {
            fs_err::create_dir_all(&dir.path)?;
            if !dir.is_v2() && dir.has("cpuset") {
                // A new version 1 cpuset has no CPUs, and takes no process until it does.
                let parent = Dir { path: dir.path.join(".."), ..dir.clone() };
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    dir.write(file, &parent.read(file))?;
                }
            }
        }
        Ok(())
    }

    /// Moves the calling process here.
    pub fn join(&self) -> Result<()> {
        Ok(self.dirs.iter().try_for_each(|dir| dir.write("cgroup.procs", "0"))?)
    }

    /// On version 2, passes every controller to this group's children. A group that holds processes cannot, so
    /// they are first moved to the child `leaf`. A hybrid host's version 2 tree is left alone: nothing here uses the
    /// odd controller that it has.
    pub fn delegate(&self, leaf: &str) -> Result<()> {
        for dir in self.dirs.iter().filter(|dir| self.is_v2() && dir.is_v2()) {
            let available = dir.read("cgroup.controllers");
            if available == dir.read("cgroup.subtree_control") {
                continue;
            }
            let wanted: Vec<String> = available.split(' ').map(|name| format!("+{name}")).collect();
            let leaf = Dir { path: dir.path.join(leaf), ..dir.clone() };
            let mut last = Ok(());
            // Processes keep being born in the group while it is emptied.
            wait_until(Duration::from_secs(5), || {
                last = dir.write("cgroup.subtree_control", &wanted.join(" "));
                if last.as_ref().is_err_and(|error| error.kind() == ErrorKind::ResourceBusy) {
                    if std::fs::create_dir(&leaf.path).is_ok() {
                        let _ = rustix::fs::setxattr(
                            &leaf.path,
                            MADE_HERE,
                            b"1",
                            rustix::fs::XattrFlags::empty(),
                        );
                    }
                    dir.read("cgroup.procs").lines().for_each(|pid| drop(leaf.write("cgroup.procs", pid)));
                    return false;
                }
                true
            });
            last?;
        }
        Ok(())
    }

    /// Undoes a [`Group::delegate`] that had to move processes to `leaf`, once that is the only child left.
    pub fn undo_delegation(&self, leaf: &str) -> Result<()> {
        for dir in self.dirs.iter().filter(|dir| self.is_v2() && dir.is_v2()) {
            let leaf = Dir { path: dir.path.join(leaf), ..dir.clone() };
            let is_own = rustix::fs::getxattr(&leaf.path, MADE_HERE, &mut [0; 1]).is_ok();
            if !is_own || below(&dir.path) != [leaf.path.clone(), dir.path.clone()] {
                continue;
            }
            let enabled = dir.read("cgroup.subtree_control");
            let withdrawn: Vec<_> = enabled.split_whitespace().map(|name| format!("-{name}")).collect();
            dir.write("cgroup.subtree_control", &withdrawn.join(" "))?;
            // Processes keep being born in the leaf while it is emptied.
            let emptied = wait_until(Duration::from_secs(1), || {
                leaf.read("cgroup.procs").lines().for_each(|pid| drop(dir.write("cgroup.procs", pid)));
                std::fs::remove_dir(&leaf.path).is_ok()
            });
            ensure!(emptied, "cannot move every process out of {}", leaf.path.display());
        }
        Ok(())
    }

    pub fn limit_cpu(&self, milli_cpus: u64) -> Result<()> {
        let dir = self.with("cpu").context("the cpu controller is not available")?;
        let quota = milli_cpus.saturating_mul(CPU_PERIOD_MICROS / 1000);
        if dir.is_v2() {
            return Ok(dir.write("cpu.max", &format!("{quota} {CPU_PERIOD_MICROS}"))?);
        }
        Ok(dir.write("cpu.cfs_quota_us", &quota.to_string())?)
    }

    pub fn limit_memory(&self, bytes: u64) -> Result<()> {
        let dir = self.with("memory").context("the memory controller is not available")?;
        let bytes = bytes.to_string();
        dir.write(if dir.is_v2() { "memory.max" } else { "memory.limit_in_bytes" }, &bytes)?;
        // These files exist only where the kernel accounts for swap.
        let _ = if dir.is_v2() {
            dir.write("memory.swap.max", "0")
        } else {
            dir.write("memory.memsw.limit_in_bytes", &bytes)
        };
        Ok(())
    }

    fn freezer(&self) -> Option<&Dir> {
        self.with("freezer").or_else(|| self.dirs.iter().find(|dir| dir.is_v2()))
    }

    pub fn is_frozen(&self) -> bool {
        self.freezer().is_some_and(|dir| {
            dir.read("freezer.state") == "FROZEN"
                || dir.read("cgroup.events").lines().any(|line| line == "frozen 1")
        })
    }

    /// Freezes or thaws every process in and below this group.
    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        let dir = self.freezer().context("no cgroup freezer is available")?;
        let (file, value) = match (dir.is_v2(), frozen) {
            (true, true) => ("cgroup.freeze", "1"),
            (true, false) => ("cgroup.freeze", "0"),
            (false, true) => ("freezer.state", "FROZEN"),
            (false, false) => ("freezer.state", "THAWED"),
        };
        dir.write(file, value)?;
        // Version 1 can stall half-way, and tries again on each write.
        let settled = wait_until(Duration::from_secs(20), || {
            dir.write(file, value).is_ok() && self.is_frozen() == frozen
        });
        ensure!(settled, "{} is still changing state after 20 s", dir.path.join(file).display());
        Ok(())
    }

    /// Thaws this group and all below it. A frozen process does not die on version 1, and runc freezes
    /// containers for a moment when it updates them.
    pub fn thaw_all(&self) {
        if let Some(dir) = self.freezer() {
            let (file, value) =
                if dir.is_v2() { ("cgroup.freeze", "0") } else { ("freezer.state", "THAWED") };
            for path in below(&dir.path) {
                let _ = Dir { path, ..dir.clone() }.write(file, value);
            }
        }
    }

    /// Removes this group and all below it, waiting for processes that are ending to leave.
    pub fn remove(&self) -> Result<()> {
        for path in self.dirs.iter().flat_map(|dir| below(&dir.path)) {
            let mut last = Ok(());
            wait_until(Duration::from_secs(30), || {
                last = std::fs::remove_dir(&path);
                !last.as_ref().is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
            });
            if let Some(error) = last.err().filter(|error| error.kind() != ErrorKind::NotFound) {
                let left = std::fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default();
                bail!(
                    "cannot remove the cgroup {}: {error} (processes: {})",
                    path.display(),
                    left.replace('\n', " ")
                );
            }
        }
        Ok(())
    }
}

/// `dir` and every directory under it, deepest first.
fn below(dir: &Path) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(dir) else { return Vec::new() };
    let children = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|entry| below(&entry.path())).chain([dir.to_owned()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_pod_the_mounts_root_is_subtracted_and_unmounted_hierarchies_are_skipped() {
        let mounts = mountinfo::parse(
            b"1 0 0:1 /kubepods/pod1 /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
              2 0 0:2 / /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids\n",
        );
        let group = Group::locate("3:cpu,cpuacct:/kubepods/pod1/job\n2:pids:/a:b\n1:rdma:/\n0::/\n", &mounts);
        let paths: Vec<&Path> = group.dirs.iter().map(|dir| dir.path.as_path()).collect();
        assert_eq!(paths, ["/sys/fs/cgroup/cpu,cpuacct/job", "/sys/fs/cgroup/pids/a:b"].map(Path::new));
        assert!(!group.is_v2());
    }

    #[test]
    fn controllers_are_passed_on_only_where_version_2_has_them_all() {
        let passed_on = |others: &[&str]| {
            let tree = tempfile::tempdir().unwrap();
            std::fs::write(tree.path().join("cgroup.controllers"), "hugetlb\n").unwrap();
            std::fs::write(tree.path().join("cgroup.subtree_control"), "").unwrap();
            let dir = |name: &&str| Dir { controllers: (*name).to_owned(), path: tree.path().to_owned() };
            let group = Group { dirs: [""].iter().chain(others).map(dir).collect() };
            group.delegate("leaf").unwrap();
            group.dirs[0].read("cgroup.subtree_control")
        };
        assert_eq!(passed_on(&["name=systemd"]), "+hugetlb");
        assert_eq!(passed_on(&["memory"]), "");
    }
}
