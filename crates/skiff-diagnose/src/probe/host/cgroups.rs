//! The cgroups that nodes will get.

use std::path::Path;

use skiff_linux::cgroup::{Dir, Group};
use skiff_linux::user;
use skiff_spec::Cause;

use crate::probe::{Check, Request, read};

const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
const TOP: &str = "/sys/fs/cgroup";

/// The group below which nodes will run: systemd's, where it gives them a scope, else the caller's.
pub fn parent() -> Option<Group> {
    let own = Group::own().ok()?;
    if !own.is_v2() || read("/proc/1/comm") != "systemd" {
        return Some(own);
    }
    let uid = rustix::process::getuid().as_raw();
    let manager =
        if uid == 0 { String::new() } else { format!("user.slice/user-{uid}.slice/user@{uid}.service") };
    let path = Path::new(TOP).join(manager);
    Some(if path.exists() { Group { dirs: vec![Dir { controllers: String::new(), path }] } } else { own })
}

/// The directories whose limits on `controller` will bind the nodes, innermost first.
pub fn limiting(controller: &str) -> Vec<Dir> {
    let parent = parent();
    let Some(dir) = parent.as_ref().and_then(|group| group.with(controller)) else { return Vec::new() };
    let above = dir.path.ancestors().take_while(|path| path.starts_with(TOP));
    above.map(|path| Dir { path: path.to_owned(), ..dir.clone() }).collect()
}

pub fn namespace(_: &Request) -> Option<Check> {
    const ID: Cause = Cause::CgroupnsUnavailable;
    Some(if Path::new("/proc/self/ns/cgroup").exists() {
        Check::fine(ID, "the kernel has cgroup namespaces")
    } else {
        Check::blocking(ID, format!("Linux {} has no cgroup namespaces", read("/proc/sys/kernel/osrelease")))
    })
}

pub fn controllers(_: &Request) -> Option<Check> {
    const MISSING: Cause = Cause::CgroupControllerMissing;
    const DELEGATION: Cause = Cause::RootlessCgroupDelegation;
    let group = parent().filter(|group| !group.dirs.is_empty())?;
    let missing: Vec<_> = CONTROLLERS.into_iter().filter(|name| group.with(name).is_none()).collect();
    if user::is_root() && !user::in_user_namespace() {
        return Some(if missing.is_empty() {
            Check::fine(MISSING, "the cpu, memory and pids controllers are there")
        } else {
            Check::blocking(
                MISSING,
                format!("these cgroup controllers are not available: {}", missing.join(", ")),
            )
        });
    }
    let withheld = if group.is_writable() { missing } else { CONTROLLERS.to_vec() };
    Some(if withheld.is_empty() {
        Check::fine(DELEGATION, "the cpu, memory and pids controllers are delegated to this user")
    } else {
        let detail =
            format!("not delegated to this user: {}; pods run without resource limits", withheld.join(", "));
        Check::handled(DELEGATION, detail).with_usual_fix()
    })
}

pub fn version(_: &Request) -> Option<Check> {
    const ID: Cause = Cause::CgroupVersionMismatch;
    Some(if Group::own().ok()?.is_v2() {
        Check::fine(ID, "cgroup v2")
    } else {
        Check::handled(ID, "cgroup v1, which the kubelet is set to accept")
    })
}

pub fn nesting(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::NestedCgroupConflict;
    let kind =
        parent()?.dirs.iter().find(|dir| dir.is_v2()).map(|dir| dir.read("cgroup.type")).unwrap_or_default();
    if kind.contains("threaded") || kind.contains("invalid") {
        let detail =
            format!("the enclosing cgroup's type is \"{kind}\", so no group below it can take controllers");
        return Some(
            Check::blocking(ID, detail).with_fix("Run skiff in a fresh container, or outside this one."),
        );
    }
    let in_container = ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| Path::new(marker).exists())
        || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
        || read("/proc/self/cgroup").contains("kubepods");
    request.native.then(|| {
        if in_container {
            Check::handled(ID, "inside a container; each node gets a cgroup namespace below this one")
        } else {
            Check::fine(ID, "no sign of an enclosing container")
        }
    })
}
