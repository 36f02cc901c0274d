//! The node's first process. It only reaps orphans, so that the process that boots the node can wait for its own
//! children in the ordinary way.

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;
use rustix::process::{Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGINT, SIGTERM};
use skiff_spec::layout;

/// SIGRTMIN+3, the stop signal of images made for systemd.
const SYSTEMD_HALT: i32 = 37;

pub fn run() -> ExitCode {
    crate::exit_code(reap())
}

fn reap() -> Result<()> {
    anyhow::ensure!(std::process::id() == 1, "`skiff node init` must be the first process of a node");
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SYSTEMD_HALT])?;
    delete_listed_files()?;
    let boot = Pid::from_child(&Command::new(layout::BINARY).args(["node", "boot"]).spawn()?);
    std::thread::spawn(move || {
        signals.forever().try_for_each(|_| rustix::process::kill_process(boot, Signal::TERM))
    });
    loop {
        if let Some((pid, status)) =
            rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))?
            && pid == boot
        {
            anyhow::ensure!(status.exit_status() == Some(0), "the node's init ended: {status:?}");
            return Ok(());
        }
    }
}

/// Finishes the restore of a snapshot, before anything else runs.
fn delete_listed_files() -> Result<()> {
    if !Path::new(layout::DELETED_FILES).exists() {
        return Ok(());
    }
    for path in fs_err::read_to_string(layout::DELETED_FILES)?.lines() {
        match std::fs::symlink_metadata(path) {
            Ok(found) if found.is_dir() => fs_err::remove_dir_all(path)?,
            Ok(_) => fs_err::remove_file(path)?,
            Err(_) => {}
        }
    }
    Ok(fs_err::remove_file(layout::DELETED_FILES)?)
}
