//! `skiff link`.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use crate::context::Context;

/// Make a link through which skiff acts as kind or as MicroK8s
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skiff link kind
  skiff link microk8s ~/.local/bin")]
pub struct Link {
    /// The tool to stand in for
    #[arg(value_parser = ["kind", "microk8s"])]
    tool: String,
    /// Where to put the link [default: the directory that holds skiff]
    dir: Option<PathBuf>,
    /// Replace a program of that name
    #[arg(short, long)]
    force: bool,
}

impl Link {
    pub fn run(self, context: &Context) -> Result<()> {
        let skiff = env::current_exe().and_then(fs_err::canonicalize).context("cannot find skiff itself")?;
        let dir = std::path::absolute(self.dir.as_deref().or(skiff.parent()).unwrap_or(Path::new(".")))?;
        let link = dir.join(&self.tool);
        let is_skiff = |path: &Path| path.canonicalize().is_ok_and(|real| real == skiff);
        if !is_skiff(&link) {
            ensure!(!link.is_dir(), "{} is a directory; name another place for the link", link.display());
            ensure!(
                self.force || !link.exists(),
                "{} is another program; name another directory, or pass --force to replace it",
                link.display()
            );
            replace(&link, &skiff).context("cannot make the link; name a directory that you may write to")?;
        }
        context.reporter().note(&format!("{} is a link to {}", link.display(), skiff.display()));
        match skiff_process::find(&self.tool) {
            Some(first) if is_skiff(&first) => {}
            Some(first) => context.reporter().warn(&format!(
                "{} comes first on PATH; put {} before it",
                first.display(),
                dir.display()
            )),
            None => context.reporter().warn(&format!("{} is not on PATH; add it", dir.display())),
        }
        Ok(())
    }
}

fn replace(link: &Path, target: &Path) -> std::io::Result<()> {
    link.parent().map_or(Ok(()), fs_err::create_dir_all)?;
    if link.symlink_metadata().is_ok() {
        fs_err::remove_file(link)?;
    }
    fs_err::os::unix::fs::symlink(target, link)
}
