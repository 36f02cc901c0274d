//! Gets the system images out of a published node image that has replaced another.
//!
//! They are in the image's `/var/lib/containerd`, which the node's own `/var` covers. A copy of the root mount
//! without its submounts shows them, and a containerd that runs on a copy of their metadata exports them.

use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::mount::{OpenTreeFlags, open_tree};
use skiff_spec::node::SystemImages;
use skiff_spec::plan::Role;

use super::NodeImage;
use crate::init::containerd::{self, LOCAL, ctr};
use crate::init::{storage, system};

const WORK_DIR: &str = "/var/lib/skiff/new-images";
/// Present once it is whole.
const ARCHIVE: &str = "/var/lib/skiff/new-images/images.tar";
const METADATA: &str = "io.containerd.metadata.v1.bolt/meta.db";
const BLOBS: &str = "io.containerd.content.v1.content/blobs/sha256";
const CONTROL_PLANE_IMAGES: [&str; 4] =
    ["/kube-apiserver:", "/kube-controller-manager:", "/kube-scheduler:", "/etcd:"];

/// Leaves the images that a node with `role` needs for [`import`]. The node's own containerd must not be running.
pub fn export(role: Role) -> Result<SystemImages> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let root = open_tree(rustix::fs::CWD, "/", flags).context("cannot see the image's own /var")?;
    let hidden = format!("/proc/{}/fd/{}{}", std::process::id(), root.as_raw_fd(), storage::CONTAINERD_DIR);

    system::remove_tree(WORK_DIR)?;
    let copy = Path::new(WORK_DIR).join("containerd");
    system::replace(copy.join(METADATA), &fs_err::read(Path::new(&hidden).join(METADATA))?, 0o600)?;
    fs_err::create_dir_all(copy.join(BLOBS))?;
    // With a link for each blob, the garbage collector cannot change the image.
    for blob in fs_err::read_dir(Path::new(&hidden).join(BLOBS))? {
        let blob = blob?;
        system::link(blob.path(), copy.join(BLOBS).join(blob.file_name()))?;
    }

    containerd::with_bare_store(&copy, || {
        let images = NodeImage::system_images_in_containerd()?;
        let is_needed = |name: &String| {
            [&images.kube_proxy, &images.coredns, &images.pause].contains(&name)
                || role == Role::ControlPlane && CONTROL_PLANE_IMAGES.iter().any(|it| name.contains(it))
        };
        let names = containerd::store().images()?.into_iter().map(|image| image.name).filter(is_needed);
        let unfinished = format!("{ARCHIVE}.new");
        system::runner().run(ctr(&["images", "export", LOCAL, &unfinished]).args(names))?;
        fs_err::rename(unfinished, ARCHIVE)?;
        Ok(images)
    })
}

/// Gives the node's containerd what [`export`] has left, if anything.
pub fn import(snapshotter: &str) -> Result<()> {
    if Path::new(ARCHIVE).exists() {
        system::runner().run(&mut ctr(&[
            "images",
            "import",
            LOCAL,
            "--snapshotter",
            snapshotter,
            ARCHIVE,
        ]))?;
    }
    system::remove_tree(WORK_DIR)
}
