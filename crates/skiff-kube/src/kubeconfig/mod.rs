//! Adds clusters to the user's kubeconfig, and takes them out again.
//!
//! The candidate files are the explicit one, else those in `KUBECONFIG`, else `~/.kube/config`.

mod document;
mod file;
mod lock;
#[cfg(test)]
mod tests;

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

/// Merges the whole kubeconfig `entry` into the first candidate that exists, else the last, and makes its
/// context the current one. Returns that file.
pub fn merge(explicit: Option<&Path>, entry: &Value) -> Result<PathBuf> {
    let path = target(explicit)?;
    file::update(&path, |config| config.merge(entry))?;
    Ok(path)
}

/// Removes the entries with these names from every candidate. One that fails does not hold up the others.
pub fn remove(explicit: Option<&Path>, cluster: &str, user: &str, context: &str) -> Result<()> {
    remove_signed_by(None, explicit, cluster, user, context)
}

/// As [`remove`], but passes over a file whose `cluster` has another CA than `ca`, which is in base64.
pub fn remove_signed_by(
    ca: Option<&str>,
    explicit: Option<&Path>,
    cluster: &str,
    user: &str,
    context: &str,
) -> Result<()> {
    let remove_from = |path: &PathBuf| {
        // Looking first spares files that are read-only or locked, and have nothing to remove.
        let before = file::read(path)?;
        let mut after = before.clone();
        after.remove(cluster, user, context);
        if after == before || ca.zip(before.ca_of(cluster)).is_some_and(|(own, found)| own != found) {
            return Ok(());
        }
        file::update(path, |config| config.remove(cluster, user, context))
    };
    // Collecting straight into a `Result` would stop at the first failure.
    let results: Vec<_> = candidates(explicit)?.iter().map(remove_from).collect();
    results.into_iter().collect()
}

/// Fails if the file that [`merge`] would write cannot be read as a kubeconfig.
pub fn check(explicit: Option<&Path>) -> Result<()> {
    file::read(&target(explicit)?).map(drop)
}

fn target(explicit: Option<&Path>) -> Result<PathBuf> {
    choose(&candidates(explicit)?).cloned().context("there is no kubeconfig to write; pass --kubeconfig")
}

fn choose(candidates: &[PathBuf]) -> Option<&PathBuf> {
    candidates.iter().find(|path| path.exists()).or(candidates.last())
}

fn candidates(explicit: Option<&Path>) -> Result<Vec<PathBuf>> {
    if let Some(path) = explicit.filter(|path| !path.as_os_str().is_empty()) {
        return Ok(vec![path.to_owned()]);
    }
    let listed = split_list(&env::var_os("KUBECONFIG").unwrap_or_default());
    if !listed.is_empty() {
        return Ok(listed);
    }
    let home = env::home_dir().context("there is no home directory; set HOME or KUBECONFIG")?;
    Ok(vec![home.join(".kube/config")])
}

fn split_list(list: &OsStr) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for path in env::split_paths(list) {
        if !path.as_os_str().is_empty() && !paths.contains(&path) {
            paths.push(path);
        }
    }
    paths
}
