//! Mounts, cgroups and kernel settings, as the kubelet needs them and with the host left alone.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use skiff_linux::cgroup::Group;
use skiff_linux::mount::{self, MountFlags, Propagation};
use skiff_linux::process::raise_file_limit;
use skiff_linux::{mountinfo, user};
use skiff_spec::Cause;

use super::{status, system};

/// The settings that the kubelet insists on, all of which belong to the whole machine.
const HOST_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

const START_STATD: &str = "/usr/sbin/start-statd";

/// Where init and its services live on cgroup v2, whose inner groups may hold no process.
const INIT_LEAF: &str = "init.scope";

pub fn prepare() -> Result<()> {
    mount::propagate(Path::new("/"), Propagation::SHARED)?;
    raise_file_limit();

    let sysctls = Path::new("/proc/sys");
    if mountinfo::holding(&mountinfo::read()?, sysctls).is_some_and(|mount| mount.read_only) {
        mount::set_read_only(sysctls, false)?;
        status::adapted(
            Cause::InsufficientPrivilege,
            "/proc/sys was read-only; made it writable in the node",
        );
    }
    for (name, value) in HOST_SYSCTLS.into_iter().filter(|(name, _)| sysctls.join(name).exists()) {
        system::cover(&format!("/proc/sys/{name}"), &format!("{value}\n"))?;
    }

    if let Err(error) = mount_uncovered() {
        tracing::warn!("pods with `hostUsers: false` will not start: {error:#}");
    }
    // A script that the user mounted there stays.
    if Path::new(START_STATD).exists() {
        let _ = system::replace(START_STATD, include_bytes!("start-statd.sh"), 0o755);
    }

    if std::fs::File::open("/dev/kmsg").is_err() {
        let _ = mount::detach(Path::new("/dev/kmsg"));
        system::link("/dev/null", "/dev/kmsg")?;
        if !user::in_user_namespace() {
            status::adapted(
                Cause::InsufficientPrivilege,
                "there is no /dev/kmsg; the kubelet reads a stand-in",
            );
        }
    }
    if fs_err::read_to_string("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1) {
        tracing::info!("swap is on, which the kubelet is set to accept");
    }
    Ok(())
}

/// The kernel lets a user namespace mount procfs or sysfs only while one such mount has no file covered, and the
/// node covers some in `/proc` and `/sys`. These two are for nothing else.
fn mount_uncovered() -> Result<()> {
    let dir = Path::new(system::RUN_DIR).join("uncovered");
    fs_err::create_dir_all(&dir)?;
    fs_err::set_permissions(&dir, Permissions::from_mode(0o700))?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount::new("proc", &dir.join("proc"), flags, "")?;
    mount::new("sysfs", &dir.join("sys"), flags | MountFlags::RDONLY, "")
}

/// Makes the kubelet's cgroup root, and returns false where pods must go without one.
pub fn prepare_cgroups() -> Result<bool> {
    let root = Group::own()?.above(INIT_LEAF);
    let missing: Vec<&str> =
        ["cpu", "memory", "pids"].into_iter().filter(|name| root.with(name).is_none()).collect();
    if user::in_user_namespace() && !(missing.is_empty() && root.is_writable()) {
        status::adapted(
            Cause::RootlessCgroupDelegation,
            "no cgroups are delegated, so pods run without resource limits",
        );
        return Ok(false);
    }
    let kubelet = root.child("kubelet");
    let made =
        root.delegate(INIT_LEAF).and_then(|()| kubelet.create()).and_then(|()| kubelet.delegate(INIT_LEAF));
    made.context("cannot make the kubelet's cgroup")?;
    Ok(true)
}
