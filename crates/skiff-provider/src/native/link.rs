//! Hard links between the files of two nodes.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags};

use super::state::NodeDir;

/// Links `path`, which is under `/var`, from one node into the other. Its directory exists in both.
pub fn in_var(from: &NodeDir, to: &NodeDir, path: &Path) -> Result<()> {
    let below = path.strip_prefix("/var")?;
    let (dir, name) = below.parent().zip(below.file_name()).context("it names no file")?;
    rustix::fs::linkat(open(from, dir)?, name, open(to, dir)?, name, AtFlags::empty())
        .with_context(|| format!("cannot link {}", path.display()))
}

/// No symbolic link in the node can lead out of it.
fn open(node: &NodeDir, dir: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let var = rustix::fs::open(node.var(), flags, Mode::empty())?;
    rustix::fs::openat2(var, dir, flags, Mode::empty(), ResolveFlags::BENEATH)
        .with_context(|| format!("cannot open /var/{}", dir.display()))
}
