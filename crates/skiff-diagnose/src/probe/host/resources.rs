//! Whether there is enough for the planned nodes.
//!
//! Each need is a floor, below which a start cannot succeed; a node at work takes more.

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use skiff_linux::user;
use skiff_spec::Cause;

use super::{cgroups, need, nodes, raised, sysctl};
use crate::probe::{Check, Request, field, read};

pub fn memory(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::OutOfMemory;
    let table = read("/proc/meminfo");
    let free = (field(&table, "MemAvailable:")? + field(&table, "SwapFree:").unwrap_or(0)) >> 10;
    let limits = cgroups::limiting("memory").into_iter().filter_map(|dir| {
        let file = if dir.is_v2() { "memory.max" } else { "memory.limit_in_bytes" };
        Some((
            dir.read(file).parse::<u64>().ok()? >> 20,
            format!("allowed by {}", dir.path.join(file).display()),
        ))
    });
    let (mebibytes, source) = limits.chain([(free, "available".to_owned())]).min()?;
    let needed = need(request, 300, 60);
    let detail = format!("{mebibytes} MiB of memory {source}");
    Some(if mebibytes >= needed {
        Check::fine(ID, detail)
    } else {
        Check::blocking(ID, format!("only {detail}, and {} at least {needed}", nodes(request)))
    })
}

pub fn tasks(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::PidsLimit;
    let rooms = cgroups::limiting("pids").into_iter().filter_map(|dir| {
        let [most, used] = ["pids.max", "pids.current"].map(|file| dir.read(file).parse::<u64>().ok());
        Some((most?.saturating_sub(used?), dir.path.join("pids.max")))
    });
    let Some((room, file)) = rooms.min() else { return Some(Check::fine(ID, "no limit on tasks")) };
    let (needed, file) = (need(request, 120, 50), file.display());
    let detail = format!("{file} leaves room for {room} tasks");
    Some(if room >= needed {
        Check::fine(ID, detail)
    } else {
        Check::blocking(ID, format!("{detail}, and {} at least {needed}", nodes(request))).with_fix(format!(
            "Run `echo max | sudo tee {file}`, or raise the container's or the slice's limit."
        ))
    })
}

pub fn keys(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::KeyringQuota;
    if user::is_root() {
        return None;
    }
    let owner = format!("{}:", rustix::process::getuid().as_raw());
    let table = read("/proc/key-users");
    let used = table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [uid, _, _, quota, ..] if uid == owner => quota.split_once('/')?.0.parse::<u64>().ok(),
        _ => None,
    });
    let room = sysctl("kernel.keys.maxkeys")?.saturating_sub(used.unwrap_or(0));
    let (needed, detail) = (need(request, 12, 2), format!("this user may make {room} more kernel keys"));
    Some(if room >= needed {
        Check::fine(ID, detail)
    } else {
        Check::blocking(ID, format!("{detail}, and {} at least {needed}", nodes(request)))
            .with_sysctls(raised(&[("kernel.keys.maxkeys", 20_000), ("kernel.keys.maxbytes", 500_000)]))
    })
}

pub fn swap(_: &Request) -> Option<Check> {
    const ID: Cause = Cause::SwapEnabled;
    Some(if read("/proc/swaps").lines().count() > 1 {
        Check::handled(ID, "swap is on, which the kubelet is set to accept")
    } else {
        Check::fine(ID, "swap is off")
    })
}

/// Opens as many instances as the nodes will, and watches with the first.
pub fn inotify(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::InotifyLimit;
    const INSTANCES: &str = "fs.inotify.max_user_instances";
    const WATCHES: &str = "fs.inotify.max_user_watches";
    /// The same limit as [`INSTANCES`], unless the caller is in a user namespace that has a lower one.
    const NAMESPACE_INSTANCES: &str = "user.max_inotify_instances";
    skiff_linux::process::raise_file_limit();
    let needed = need(request, 12, 7);
    let opened: Vec<_> = (0..needed).map_while(|_| inotify::init(CreateFlags::CLOEXEC).ok()).collect();
    let (left, instances, watches) = (opened.len() as u64, sysctl(INSTANCES)?, sysctl(WATCHES)?);
    let can_watch = |instance| inotify::add_watch(instance, "/", WatchFlags::DELETE_SELF).is_ok();
    let usual = [(INSTANCES, 512), (WATCHES, 524_288)];
    Some(if left < needed {
        let own = sysctl(NAMESPACE_INSTANCES).filter(|&own| own < instances);
        let (name, now) = own.map_or((INSTANCES, instances), |own| (NAMESPACE_INSTANCES, own));
        Check::blocking(
            ID,
            format!("this user can open {left} more inotify instances, and {} {needed}", nodes(request)),
        )
        .with_sysctls(raised(&[(name, 512.max(2 * now.max(needed))), usual[1]]))
    } else if watches < need(request, 100, 50) || !opened.first().is_some_and(can_watch) {
        Check::blocking(ID, format!("too few of this user's {watches} inotify watches are left"))
            .with_sysctls(raised(&[(WATCHES, usual[1].1.max(2 * watches))]))
    } else {
        Check::fine(ID, format!("{instances} inotify instances and {watches} watches allowed"))
            .with_sysctls(raised(&usual))
    })
}
