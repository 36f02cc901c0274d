//! Work that needs a process of its own, because it enters namespaces: how to ask for it, and where it is done.

mod boot;
mod devices;
mod enter;
mod files;
mod storage;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc;

use anyhow::{Context, Result, bail, ensure};
use skiff_linux::process::{Identity, Signal, die_with_parent};
use skiff_linux::user;
use skiff_process::deadline;

pub use self::boot::Boot;
use super::keeper;
use super::state::NodeDir;
use crate::NodeFile;

/// Runs the task that `args` name, in this process.
pub fn dispatch(args: &[OsString]) -> Result<ExitCode> {
    let (task, args) = args.split_first().context("`skiff native` is internal; see `skiff --help`")?;
    let node = |dir: &OsString| NodeDir(dir.into());
    match (task.to_str().unwrap_or_default(), args) {
        ("keeper", [dir, cache, cgroup]) => {
            keeper::run(dir.as_ref(), cache.as_ref(), &cgroup.to_string_lossy())?
        }
        ("pasta", [cluster, argv @ ..]) => match keeper::pasta::exec(cluster.as_ref(), argv)? {},
        ("boot", [dir]) => match boot::node(&node(dir))? {},
        ("unpack", [dir]) => match boot::unpacker(&node(dir))? {},
        ("enter", [dir, argv @ ..]) => return enter::run(&node(dir), argv),
        (task, args) => {
            // An interrupted command must not leave its task writing files that the next one removes.
            die_with_parent()?;
            match (task, args) {
                ("make", [dir]) => storage::make(&node(dir))?,
                ("write", [dir]) => files::write(&node(dir))?,
                ("read", [dir, path]) => files::read(&node(dir), path.as_ref())?,
                ("copy", [from, to]) => storage::copy(from.as_ref(), to.as_ref())?,
                ("link", [from, to]) => storage::link(from.as_ref(), to.as_ref())?,
                ("share", [from, to]) => storage::share(from.as_ref(), to.as_ref())?,
                ("remove", [path]) => user::become_root().and_then(|()| Ok(fs_err::remove_dir_all(path)?))?,
                _ => bail!("`skiff native` is internal; see `skiff --help`"),
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// This very executable, even if its file has been replaced since it started.
pub fn command(task: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("skiff").args(["native", task]).stdin(Stdio::null());
    command
}

fn spawn(command: &mut Command) -> Result<Child> {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().context("cannot start a process")
}

/// Waits for a task and returns its output. The command's deadline kills it.
fn finish(child: Child) -> Result<String> {
    let task = Identity::of(child.id());
    let (ended, has_ended) = mpsc::channel::<()>();
    if let Some((task, left)) = task.zip(deadline::remaining()) {
        std::thread::Builder::new().spawn(move || {
            if has_ended.recv_timeout(left) == Err(mpsc::RecvTimeoutError::Timeout) {
                let _ = task.signal(Signal::KILL);
            }
        })?;
    }
    let output = child.wait_with_output()?;
    drop(ended);
    if !output.status.success() {
        deadline::check()?;
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}",
        if complaint.is_empty() { output.status.to_string() } else { complaint.trim().to_owned() }
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Makes a node's storage. Returns remarks on how, one to a line.
pub fn make(node: &NodeDir) -> Result<String> {
    finish(spawn(command("make").arg(&node.0))?)
}

pub fn write(node: &NodeDir, files: &[NodeFile]) -> Result<()> {
    let mut child = spawn(command("write").arg(&node.0).stdin(Stdio::piped()))?;
    let sent = serde_json::to_writer(
        std::io::BufWriter::new(child.stdin.take().context("the task has no input")?),
        files,
    );
    finish(child)?;
    Ok(sent?)
}

pub fn read(node: &NodeDir, path: &str, to: &mut dyn Write) -> Result<()> {
    let mut child = spawn(command("read").arg(&node.0).arg(path))?;
    let copied = std::io::copy(&mut child.stdout.take().context("the task has no output")?, to);
    let finished = finish(child);
    copied?;
    finished.map(drop)
}

pub fn enter(node: &NodeDir, argv: &[&str]) -> Command {
    let mut command = command("enter");
    command.arg(&node.0).args(argv).stdin(Stdio::inherit());
    command
}

/// Copies a directory of stopped nodes.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    finish(spawn(command("copy").args([from, to]))?).map(drop)
}

/// Removes a tree, if it is there, even where its files belong to the user's subordinate ids.
pub fn remove(path: &Path) -> Result<()> {
    if std::fs::remove_dir_all(path).is_ok() || !path.exists() {
        return Ok(());
    }
    finish(spawn(command("remove").arg(path))?).map(drop)
}

/// As [`copy`], with every file shared.
pub fn link(from: &Path, to: &Path) -> Result<()> {
    finish(spawn(command("link").args([from, to]))?).map(drop)
}

/// Gives `to` the files of the image at `from`, all of them or none.
pub fn share(from: &Path, to: &Path) -> Result<()> {
    finish(spawn(command("share").args([from, to]))?).map(drop)
}
