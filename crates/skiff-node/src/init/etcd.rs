//! Replaces a control plane's etcd data with a snapshot that the host has left, before the kubelet starts.
//!
//! The snapshot is removed last, so a boot that is killed leaves the next one to do it all again.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use skiff_oci::Digest;
use skiff_spec::layout::{self, ETCD_SNAPSHOT_TO_RESTORE};
use skiff_spec::node::NodeSpec;

use super::containerd::ctr;
use super::system;

/// Far more than any cluster writes after a snapshot. No client may have seen a revision that is used again.
const REVISION_BUMP: [&str; 2] = ["--bump-revision=1000000000", "--mark-compacted"];
/// The first etcd with those flags.
const BUMPS_SINCE: [u32; 3] = [3, 5, 10];

pub fn has_snapshot_to_restore() -> bool {
    Path::new(ETCD_SNAPSHOT_TO_RESTORE).exists()
}

pub fn restore(spec: &NodeSpec, snapshotter: &str) -> Result<()> {
    let Member { image, data, .. } = Member::of_manifest()?;
    let data = data.as_path();
    let restored = data.join("skiff-restored");
    system::remove_tree(&restored)?;

    let peer_url = |node: &str| format!("https://{node}:2380");
    let members: Vec<_> =
        spec.plan.control_planes().map(|node| format!("{}={}", node.name, peer_url(&node.name))).collect();
    with_mounted(&image, snapshotter, |root| {
        // The etcd image of skiff 0.1.0 has only etcdctl, which can still restore in etcd 3.5.
        let mut programs =
            ["etcdutl", "etcdctl"].into_iter().map(|name| root.join("usr/local/bin").join(name));
        let program =
            programs.find(|path| path.exists()).with_context(|| format!("{image} has no etcdutl"))?;
        let mut restore = system::command(program);
        restore.args(["snapshot", "restore", ETCD_SNAPSHOT_TO_RESTORE, "--name", &spec.name]);
        restore.args([
            "--initial-cluster",
            &members.join(","),
            "--initial-advertise-peer-urls",
            &peer_url(&spec.name),
        ]);
        restore.arg("--data-dir").arg(&restored).args(if can_bump_revision(&image) {
            &REVISION_BUMP[..]
        } else {
            &[]
        });
        system::runner().run(&mut restore)
    })?;

    // The replaced data stays, since it may hold writes that the snapshot lacks.
    let stamp = fs_err::metadata(ETCD_SNAPSHOT_TO_RESTORE)?.mtime();
    let (member, replaced) = (data.join("member"), data.join(format!("member-before-restore-{stamp}")));
    if member.exists() && !replaced.exists() {
        fs_err::rename(&member, &replaced)?;
        tracing::info!("etcd's earlier data is kept in {}", replaced.display());
    }
    system::remove_tree(&member)?;
    fs_err::rename(restored.join("member"), &member)?;
    system::remove_tree(&restored)?;
    rustix::fs::syncfs(fs_err::File::open(data)?.file())?;
    fs_err::remove_file(ETCD_SNAPSHOT_TO_RESTORE)?;
    // If the snapshot came back after a power cut, it would undo every later write.
    Ok(fs_err::File::open(Path::new(ETCD_SNAPSHOT_TO_RESTORE).with_file_name("."))?.sync_all()?)
}

/// This node's etcd, as its static pod runs it.
pub struct Member {
    pub image: String,
    pub data: PathBuf,
    pub flags: Flags,
}

impl Member {
    pub fn of_manifest() -> Result<Self> {
        let manifest = system::read_if_present(Path::new(layout::MANIFESTS).join("etcd.yaml"))?;
        let manifest = manifest.context("the cluster's etcd is not in its nodes")?;
        let pod: Pod = serde_json::from_value(skiff_spec::yaml::parse(&manifest)?)?;
        let mut containers = pod.spec.unwrap_or_default().containers.into_iter();
        let container =
            containers.find(|it| it.name == "etcd").context("etcd's manifest has no container etcd")?;
        let flags = Flags(container.command.unwrap_or_default());
        Ok(Self {
            image: container.image.context("etcd's manifest names no image")?,
            data: flags.get("--data-dir")?.into(),
            flags,
        })
    }
}

pub struct Flags(Vec<String>);

impl Flags {
    pub fn get(&self, name: &str) -> Result<&str> {
        let value = self.0.iter().find_map(|flag| flag.strip_prefix(name)?.strip_prefix('='));
        value.with_context(|| format!("etcd's manifest has no {name}"))
    }
}

/// Does `work` with the files of `image` at hand.
pub fn with_mounted<T>(image: &str, snapshotter: &str, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    // containerd names the mount's snapshot after its path, and would reuse one that a killed boot has left.
    let root = format!("{}/mounted-{}", system::RUN_DIR, Digest::of(image.as_bytes()).hex());
    fs_err::create_dir_all(&root)?;
    system::runner().run(&mut ctr(&["images", "mount", "--snapshotter", snapshotter, image, &root]))?;
    let done = work(Path::new(&root));
    let unmount = ["images", "unmount", "--snapshotter", snapshotter, "--rm", &root];
    let unmounted = system::runner().run(&mut ctr(&unmount));
    done.and_then(|done| unmounted.map(|()| done))
}

/// An image whose tag is not a version is taken to be recent.
fn can_bump_revision(image: &str) -> bool {
    let tag = image.rsplit(':').next().unwrap_or_default().trim_start_matches('v');
    let version: Result<Vec<u32>, _> = tag.split(['.', '-']).take(3).map(str::parse).collect();
    !version.is_ok_and(|version| version[..] < BUMPS_SINCE[..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_old_etcd_keeps_its_revision() {
        for (tag, bumps) in [("3.5.9-0", false), ("3.5.10-0", true), ("v3.6.4", true), ("latest", true)] {
            assert_eq!(can_bump_revision(&format!("localhost:5000/etcd:{tag}")), bumps, "{tag}");
        }
    }
}
