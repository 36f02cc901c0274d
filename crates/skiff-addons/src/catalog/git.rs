//! Clones repositories with the user's own git, so that their credentials and settings apply.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use skiff_process::Silent;
use skiff_process::{LONG, Runner};

/// Clones `url` to `dir/name`, checks out `reference`, and returns the commit.
pub(super) fn clone(url: &str, reference: Option<&str>, dir: &Path, name: &str) -> Result<String> {
    let is_local = Path::new(url).is_absolute() && Path::new(url).exists();
    ensure!(is_local || url.contains(':'), "there is no such folder; give one that exists, or a git URL");
    ensure!(skiff_process::find("git").is_some(), "cannot run git; install it, or give a folder");
    git(dir, &["clone", "--quiet", "--", url, name])?;
    let clone = dir.join(name);
    if let Some(reference) = reference {
        ensure!(!reference.starts_with('-'), "{reference:?} is not a branch, tag or commit");
        git(&clone, &["checkout", "--quiet", reference, "--"])?;
    }
    git(&clone, &["rev-parse", "--short", "HEAD"])
}

fn git(dir: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    // Gives up on a transfer that has stalled for a minute.
    command.args(["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60"]).args(arguments);
    // Under a git hook these name the caller's repository, whose index a clone would overwrite.
    for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        command.env_remove(variable);
    }
    Ok(Runner::new(&Silent, LONG).output(command.current_dir(dir))?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_checked_out_and_a_wrong_one_is_named() {
        let (origin, work) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let run = |line: &str| git(origin.path(), &line.split(' ').collect::<Vec<_>>()).unwrap();
        let commit = "-c user.name=a -c user.email=a@a.test commit --no-gpg-sign --allow-empty -m a";
        for line in ["init", commit, "branch earlier", commit] {
            run(line);
        }
        let clone_at =
            |reference| clone(origin.path().to_str().unwrap(), Some(reference), work.path(), reference);
        assert_eq!(clone_at("earlier").unwrap(), run("rev-parse --short HEAD^"));
        assert!(clone_at("absent").unwrap_err().to_string().contains("absent"));
    }
}
