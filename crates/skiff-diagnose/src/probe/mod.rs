//! Live probes: `skiff probe host` tries a kernel before nodes start on it, and `skiff probe watch` watches a node.

pub mod apparmor;
mod check;
#[cfg(target_os = "linux")]
mod host;
mod request;
#[cfg(target_os = "linux")]
mod watch;

use serde::{Deserialize, Serialize};

pub use self::check::{Check, Status, Sysctl};
pub use self::request::{Request, Scope};

/// What `skiff probe host` answers.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Answer {
    /// The [`boot_id`] of the kernel that was probed.
    pub kernel: Option<String>,
    pub checks: Vec<Check>,
}

/// Tells this running Linux kernel from every other.
pub fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// Runs `skiff probe host REQUEST`, `probe watch` or `probe crashed`, which answer with a line of JSON.
#[cfg(target_os = "linux")]
pub fn main(args: Vec<std::ffi::OsString>) -> std::process::ExitCode {
    use std::io::Write;
    use std::process::ExitCode;

    let answer = || {
        let json = match args.iter().filter_map(|arg| arg.to_str()).collect::<Vec<_>>()[..] {
            ["host", request] => {
                let checks = host::run(&serde_json::from_str(request)?);
                serde_json::to_string(&Answer { kernel: boot_id(), checks })?
            }
            ["watch"] => match watch::until_fault() {
                Some(fault) => serde_json::to_string(&fault)?,
                None => return Ok(()),
            },
            ["crashed"] => serde_json::to_string(&watch::crashed())?,
            _ => anyhow::bail!("`skiff probe` is for skiff's own use; run `skiff doctor`"),
        };
        Ok(writeln!(std::io::stdout(), "{json}")?)
    };
    answer().inspect_err(|error| eprintln!("{error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// A kernel file's contents; empty if it is not there.
fn read(path: impl AsRef<std::path::Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

/// The number after `key` in a kernel table such as `/proc/meminfo`.
#[cfg(target_os = "linux")]
fn field(table: &str, key: &str) -> Option<u64> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == key).then(|| words.next()?.parse().ok())?
    })
}
