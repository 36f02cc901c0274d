//! Running programs and writing files, the way every boot step does.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use fs_err::os::unix::fs::OpenOptionsExt;
use skiff_process::{Runner, SHORT, Silent};
use skiff_spec::layout::PATH;

/// Holds what init makes afresh at each boot.
pub const RUN_DIR: &str = "/run/skiff";

pub fn node_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// A command that inherits nothing from the engine's or the user's environment.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", PATH).env("HOME", "/root").stdin(Stdio::null());
    command
}

pub fn runner<'a>() -> Runner<'a> {
    Runner::new(&Silent, SHORT)
}

pub fn run(program: &str, args: &[&str]) -> Result<()> {
    runner().run(command(program).args(args))
}

pub fn output(program: &str, args: &[&str]) -> Result<String> {
    runner().output(command(program).args(args))
}

pub fn find(program: &str) -> Option<PathBuf> {
    std::env::split_paths(PATH).map(|dir| dir.join(program)).find(|path| path.exists())
}

fn if_present<T>(result: std::io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => Ok(Some(result?)),
    }
}

pub fn read_if_present(path: impl AsRef<Path>) -> Result<Option<String>> {
    if_present(fs_err::read_to_string(path))
}

/// Removes a file or a link.
pub fn remove_if_present(path: impl AsRef<Path>) -> Result<()> {
    if_present(fs_err::remove_file(path))?;
    Ok(())
}

pub fn remove_tree(path: impl AsRef<Path>) -> Result<()> {
    if_present(fs_err::remove_dir_all(path))?;
    Ok(())
}

/// The sorted paths in a directory, which need not exist.
pub fn list(dir: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let Some(entries) = if_present(fs_err::read_dir(dir.as_ref()))? else { return Ok(Vec::new()) };
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Replaces a file in one step, making its directory if need be.
pub fn replace(path: impl AsRef<Path>, contents: &[u8], mode: u32) -> Result<()> {
    let temporary = write_beside(path.as_ref(), contents, mode)?;
    Ok(fs_err::rename(temporary.path(), path)?)
}

/// As [`replace`], for a file that cannot be made again after a power cut.
pub fn replace_durably(path: impl AsRef<Path>, contents: &[u8], mode: u32) -> Result<()> {
    let path = path.as_ref();
    let temporary = write_beside(path, contents, mode)?;
    temporary.sync_all()?;
    fs_err::rename(temporary.path(), path)?;
    Ok(fs_err::File::open(path.with_file_name("."))?.sync_all()?)
}

fn write_beside(path: &Path, contents: &[u8], mode: u32) -> Result<fs_err::File> {
    let (dir, name) = path
        .parent()
        .zip(path.file_name())
        .with_context(|| format!("{} is not a file's path", path.display()))?;
    fs_err::create_dir_all(dir)?;
    // The kubelet ignores hidden files among its manifests.
    let temporary = dir.join(format!(".{}.new", name.display()));
    let mut file =
        fs_err::OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(temporary)?;
    file.write_all(contents)?;
    Ok(file)
}

/// Makes `link` point at `target`, whatever was there.
pub fn link(target: impl AsRef<Path>, link: impl AsRef<Path>) -> Result<()> {
    remove_if_present(&link)?;
    Ok(fs_err::os::unix::fs::symlink(target, link)?)
}

/// Covers `target` with a plain file of ours that holds `contents`.
pub fn cover(target: &str, contents: &str) -> Result<()> {
    let file = Path::new(RUN_DIR).join("covers").join(target.trim_start_matches('/'));
    replace(&file, contents.as_bytes(), 0o644)?;
    skiff_linux::mount::bind(&file, Path::new(target))
}
