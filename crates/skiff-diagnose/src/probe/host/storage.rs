//! The file system that will hold the nodes.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use skiff_linux::mountinfo::{self, Mount};
use skiff_linux::{mount, user};
use skiff_spec::Cause;

use super::{need, nodes};
use crate::probe::{Check, Request};

/// The nearest directory that exists on the way to the nodes' files.
fn existing(request: &Request) -> Option<PathBuf> {
    request.dir.ancestors().find_map(|dir| dir.canonicalize().ok())
}

fn mount_of(path: &Path) -> Option<Mount> {
    mountinfo::holding(&mountinfo::read().ok()?, path).cloned()
}

pub fn space(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::DiskFull;
    const LEAST_INODES: u64 = 1000;
    let dir = existing(request)?;
    let stat = rustix::fs::statvfs(&dir).ok()?;
    let mebibytes =
        (if user::is_root() { stat.f_bfree } else { stat.f_bavail }).saturating_mul(stat.f_frsize) >> 20;
    let place =
        if request.native { format!("under {}", dir.display()) } else { "for the engine's volumes".into() };
    // etcd sets aside two log files of 64 MB.
    let needed = need(request, 150, 10);
    Some(if mebibytes < needed {
        Check::blocking(
            ID,
            format!("only {mebibytes} MiB free {place}, and {} at least {needed}", nodes(request)),
        )
    } else if stat.f_files > 0 && stat.f_ffree < LEAST_INODES {
        Check::blocking(ID, format!("only {} inodes free {place}", stat.f_ffree))
    } else {
        Check::fine(ID, format!("{mebibytes} MiB free {place}"))
    })
}

/// Appends and syncs as etcd does, in a file that has no name.
pub fn sync_time(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::SlowDisk;
    const WRITES: u32 = 20;
    const LONGEST: Duration = Duration::from_millis(300);
    /// etcd's own guide asks for less than 10 ms.
    const SLOW: Duration = Duration::from_millis(30);
    let mut file = tempfile::tempfile_in(existing(request)?).ok()?;
    let (start, mut writes) = (Instant::now(), 0);
    while writes < WRITES && start.elapsed() < LONGEST {
        file.write_all(&[0; 2048]).and_then(|()| file.sync_data()).ok()?;
        writes += 1;
    }
    let each = start.elapsed().checked_div(writes)?;
    let detail = format!("a small write takes {each:.1?} to sync");
    Some(if each < SLOW {
        Check::fine(ID, detail)
    } else {
        Check::handled(ID, format!("{detail}; skiff waits for a slow start while it makes progress"))
            .with_fix("For a throw-away cluster, `skiff create cluster --ephemeral` skips the syncs.")
    })
}

pub fn propagation(request: &Request) -> Option<Check> {
    const ID: Cause = Cause::MountNotShared;
    let root = mount_of(Path::new("/")).filter(|_| request.native)?;
    Some(if root.shared {
        Check::fine(ID, "/ is a shared mount")
    } else {
        Check::handled(ID, "/ is a private mount; each node gets a shared mount tree of its own")
    })
}

pub fn overlay(request: &Request) -> Option<Check> {
    let dir = existing(request)?;
    let fs_type = mount_of(&dir)?.fs_type;
    let id = if fs_type == "overlay" { Cause::OverlayOnOverlay } else { Cause::UnsupportedBackingFs };
    let scratch = match tempfile::tempdir_in(&dir) {
        Ok(scratch) => scratch,
        // That is the finding of `space`.
        Err(error) if error.kind() == std::io::ErrorKind::StorageFull => return None,
        Err(error) => {
            let detail = format!("cannot write under {}: {}", dir.display(), error.kind());
            let check = Check::blocking(Cause::InsufficientPrivilege, detail);
            return Some(check.with_fix("Set SKIFF_HOME to a directory that you can write to."));
        }
    };
    Some(if mount::try_overlay(scratch.path()).is_err() {
        Check::handled(
            id,
            format!("{fs_type} cannot hold container layers; they go in an ext4 file, or are copied"),
        )
    } else if ["btrfs", "zfs"].contains(&fs_type.as_str()) {
        Check::handled(
            id,
            format!("the kubelet cannot measure {fs_type}, so pods' ephemeral storage is not limited"),
        )
    } else {
        Check::fine(id, format!("{fs_type} can hold container layers"))
    })
}
