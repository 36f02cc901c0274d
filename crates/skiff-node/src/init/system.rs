//! Running programs and writing files, the way every boot step does.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use fs_err::os::unix::fs::OpenOptionsExt;
use skiff_spec::layout::PATH;

/// Holds what init makes afresh at each boot.
pub const RUN_DIR: &str = "/run/skiff";

/// A command that inherits nothing from the engine's or the user's environment.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", PATH).env("HOME", "/root").stdin(Stdio::null());
    command
}

/// Runs a command to its end and returns its output; the error of a failure holds what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed ({}): {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn run(program: &str, args: &[&str]) -> Result<String> {
    output(command(program).args(args))
}

pub fn find(program: &str) -> Option<std::path::PathBuf> {
    std::env::split_paths(PATH).map(|dir| dir.join(program)).find(|path| path.exists())
}

/// Replaces a file in one step, making its directory if need be.
pub fn replace(path: impl AsRef<Path>, contents: &[u8], mode: u32) -> Result<()> {
    let path = path.as_ref();
    let (dir, name) = path.parent().zip(path.file_name()).context("not a file's path")?;
    fs_err::create_dir_all(dir)?;
    // The kubelet ignores hidden files among its manifests.
    let temporary = dir.join(format!(".{}.new", name.display()));
    fs_err::OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(mode)
        .open(&temporary)?
        .write_all(contents)?;
    Ok(fs_err::rename(temporary, path)?)
}

/// Makes `link` point at `target`, whatever was there.
pub fn link(target: impl AsRef<Path>, link: impl AsRef<Path>) -> Result<()> {
    let _ = std::fs::remove_file(&link);
    Ok(fs_err::os::unix::fs::symlink(target, link)?)
}

/// Covers `target` with a plain file of ours that holds `contents`.
pub fn cover(target: &str, contents: &str) -> Result<()> {
    let file = Path::new(RUN_DIR).join("covers").join(target.trim_start_matches('/'));
    replace(&file, contents.as_bytes(), 0o644)?;
    skiff_linux::mount::bind(&file, Path::new(target))
}
