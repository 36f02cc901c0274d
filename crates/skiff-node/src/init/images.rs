//! The images that a node image carries as archives.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use skiff_process::parallel::in_parallel;
use skiff_spec::layout;
use skiff_spec::plan::Role;

use super::containerd::ctr;
use super::{status, storage, system};

/// The folders of archives that a node with `role` needs.
pub fn groups(role: Role) -> &'static [&'static str] {
    if role == Role::ControlPlane { &["all", "control-plane"] } else { &["all"] }
}

fn archives(group: &str) -> Vec<PathBuf> {
    let entries =
        std::fs::read_dir(Path::new(layout::IMAGE_ARCHIVES).join(group)).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The `index.json` of each archive in `group`.
pub fn indexes(group: &str) -> impl Iterator<Item = Value> + use<> {
    archives(group).into_iter().filter_map(|path| {
        let mut archive = tar::Archive::new(std::fs::File::open(path).ok()?);
        let mut entries = archive.entries_with_seek().ok()?.flatten();
        let index = entries.find(|entry| entry.path().is_ok_and(|path| path.ends_with("index.json")))?;
        serde_json::from_reader(index).ok()
    })
}

pub fn pause() -> Option<String> {
    indexes("all").find_map(|index| {
        let name = index["manifests"][0]["annotations"]["io.containerd.image.name"].as_str()?;
        name.contains("/pause:").then(|| name.to_owned())
    })
}

/// Imports the archives that a node with `role` needs, unless `snapshotter` already has them.
pub fn import(role: Role, snapshotter: &str) -> Result<()> {
    let variant = if snapshotter == storage::OVERLAY { String::new() } else { format!("-{snapshotter}") };
    for group in groups(role) {
        let done = Path::new(storage::CONTAINERD_DIR).join(format!("skiff-imported-{group}{variant}"));
        if done.exists() {
            continue;
        }
        status::stage("importing images");
        in_parallel(archives(group), |archive| {
            // The transfer service, which is the default in containerd 2, unpacks only for its own snapshotter.
            let archive = archive.to_string_lossy();
            system::runner().run(&mut ctr(&[
                "images",
                "import",
                "--local",
                "--snapshotter",
                snapshotter,
                &archive,
            ]))
        })?;
        system::replace(done, b"", 0o644)?;
    }
    Ok(())
}
