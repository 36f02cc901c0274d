//! Whether this user can make a node, and what the node will lack.

use std::path::Path;

use anyhow::Result;
use rustix::process::{Resource, getrlimit};
use skiff_linux::mount::{self, MountFlags, Propagation};
use skiff_linux::namespace::{UnshareFlags, unshare};
use skiff_linux::{mountinfo, user};
use skiff_spec::Cause;

use super::raised;
use crate::probe::{Check, Request, apparmor, read};

pub const SUBORDINATE_IDS: Cause = Cause::SubuidMissing;
const USER_NAMESPACES: Cause = Cause::UsernsRestricted;
const PRIVILEGE: Cause = Cause::InsufficientPrivilege;

/// Pods run as users up to `nobody`.
const IDS_NEEDED: u32 = 65535;
const USUAL_FILE_LIMIT: u64 = 1 << 16;

pub fn subordinate_ids(_: &Request) -> Option<Check> {
    if user::is_root() {
        return None;
    }
    for file in ["/etc/subuid", "/etc/subgid"] {
        let count = user::subordinate_range(file).map_or(0, |range| range.count);
        if count < IDS_NEEDED {
            let detail =
                format!("{file} gives this user {count} ids, and a rootless node needs {IDS_NEEDED}");
            return Some(Check::blocking(SUBORDINATE_IDS, detail));
        }
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_missing = |program: &&str| !std::env::split_paths(&path).any(|dir| dir.join(program).exists());
    Some(match ["newuidmap", "newgidmap"].into_iter().find(is_missing) {
        Some(program) => Check::blocking(SUBORDINATE_IDS, format!("there is no {program} on PATH"))
            .with_fix("Install the `uidmap` package (`shadow-utils` on Fedora)."),
        None => Check::fine(SUBORDINATE_IDS, "this user has subordinate ids"),
    })
}

/// Becomes root of new namespaces, as a node does. Without root, says that this worked.
pub fn enter_namespaces() -> Result<Option<Check>, Check> {
    let rootless = !user::is_root();
    let enter = || -> Result<()> {
        user::become_root()?;
        unshare(UnshareFlags::NEWNS | UnshareFlags::NEWNET | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC)?;
        mount::propagate(Path::new("/"), Propagation::PRIVATE)?;
        // AppArmor can allow the namespaces and then refuse every mount in them.
        mount::new("tmpfs", Path::new("/dev"), MountFlags::empty(), "")?;
        mount::detach(Path::new("/dev"))
    };
    match (enter(), rootless) {
        (Ok(()), _) => {
            Ok(rootless.then(|| Check::fine(USER_NAMESPACES, "this user can mount in a user namespace")))
        }
        (Err(error), true) => Err(restricted(&error)),
        (Err(error), false) => {
            Err(Check::blocking(PRIVILEGE, format!("root may not make a node here: {error:#}")).with_fix(
                "Run the enclosing container or CI job as privileged, or use an engine with --provider.",
            ))
        }
    }
}

fn restricted(error: &anyhow::Error) -> Check {
    let check = |why: &str| Check::blocking(USER_NAMESPACES, format!("{why}: {error:#}"));
    if let Ok(Some(profile)) = apparmor::Profile::missing() {
        let program = profile.program.display();
        return check(&format!("AppArmor restricts user namespaces, and {program} has no profile")).with_fix(
            "Run `skiff doctor --fix`, which installs an AppArmor profile for this copy of skiff.",
        );
    }
    let switches = raised(&[("user.max_user_namespaces", 1000), ("kernel.unprivileged_userns_clone", 1)]);
    check("this user cannot use a user namespace").with_sysctls(switches)
}

pub fn security_module(_: &Request) -> Option<Check> {
    const ID: Cause = Cause::LsmDenial;
    Some(if read("/sys/fs/selinux/enforce") == "1" {
        Check::handled(ID, "SELinux is enforcing; nodes do not label or confine their pods")
    } else if read("/sys/module/apparmor/parameters/enabled") == "Y" {
        Check::handled(ID, "AppArmor is on; nodes load no profile for their pods")
    } else {
        Check::fine(ID, "neither SELinux nor AppArmor is enforcing")
    })
}

pub fn capabilities(_: &Request) -> Option<Check> {
    let sysctls = Path::new("/proc/sys");
    let mounts = mountinfo::read().unwrap_or_default();
    let files = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let lacks = [
        (
            std::fs::write("/proc/self/oom_score_adj", "-999").is_err(),
            "no CAP_SYS_RESOURCE, so containers keep the node's OOM score".to_owned(),
        ),
        (files < USUAL_FILE_LIMIT, format!("a limit of {files} open files, which nodes stay within")),
        (
            std::fs::File::open("/dev/kmsg").is_err(),
            "no /dev/kmsg, so the kubelet reads a stand-in".to_owned(),
        ),
        (
            mountinfo::holding(&mounts, sysctls).is_some_and(|mount| mount.read_only),
            "a read-only /proc/sys, so nodes mount their own".to_owned(),
        ),
    ];
    let lacks: Vec<_> = lacks.into_iter().filter_map(|(lacking, words)| lacking.then_some(words)).collect();
    Some(if lacks.is_empty() {
        Check::fine(PRIVILEGE, "nodes get every capability that they use")
    } else {
        Check::handled(PRIVILEGE, lacks.join("; "))
    })
}
