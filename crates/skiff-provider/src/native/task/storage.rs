//! A node's files: a root over its image, and a `/var` of its own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skiff_linux::mount::{self, Propagation};
use skiff_linux::namespace::{self, UnshareFlags};
use skiff_linux::{tree, user};
use skiff_spec::layout;
use skiff_spec::plan::Role;

use crate::native::state::{Node, NodeDir};
use crate::stored::Stored;

const CONTAINERD: &str = "lib/containerd";

/// Takes a mount namespace from which nothing reaches the host's.
pub fn isolate() -> Result<()> {
    user::become_root()?;
    namespace::unshare(UnshareFlags::NEWNS)?;
    mount::propagate(Path::new("/"), Propagation::DOWNSTREAM)
}

/// Mounts the node's files and returns where. The caller has a mount namespace of its own.
pub fn assemble(dir: &NodeDir, node: &Node) -> Result<PathBuf> {
    let root = dir.root();
    if dir.overlay().exists() {
        mount::overlay(&node.image_root, &dir.overlay(), &root)?;
    } else {
        mount::bind(&root, &root)?;
        let archives = layout::IMAGE_ARCHIVES.trim_start_matches('/');
        if node.image_root.join(archives).exists() {
            bind_read_only(&node.image_root.join(archives), &root.join(archives))?;
        }
    }
    mount::bind(&dir.var(), &root.join("var"))?;
    Ok(root)
}

pub fn bind_read_only(source: &Path, target: &Path) -> Result<()> {
    mount::bind(source, target)?;
    mount::set_read_only(target, true)
}

/// Runs `skiff native make`.
pub fn make(dir: &NodeDir) -> Result<()> {
    let node = Node::require(&dir.record())?;
    isolate()?;
    tree::copy(&node.image_root.join("var"), &dir.var(), &is_immutable)?;
    if let Err(refusal) = mount::try_overlay(&dir.0) {
        println!("copying the node image, since no overlay can be had: {refusal:#}");
        return copy_root(&node.image_root, &dir.root());
    }
    fs_err::create_dir_all(dir.overlay().join("upper"))?;
    // This is the mode of the node's root, whatever the user's umask.
    fs_err::set_permissions(
        dir.overlay().join("upper"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )?;
    let has_archives = node.image_root.join(layout::IMAGE_ARCHIVES.trim_start_matches('/')).exists();
    if has_archives && node.plan.role != Role::LoadBalancer {
        share_unpacked_images(dir, &node)?;
    }
    Ok(())
}

/// Copies an image but for `/var` and the archives, which are mounted.
fn copy_root(image: &Path, root: &Path) -> Result<()> {
    let archives = image.join(layout::IMAGE_ARCHIVES.trim_start_matches('/'));
    // Covered in this namespace only, they copy as empty directories.
    for skipped in [image.join("var"), archives].iter().filter(|dir| dir.exists()) {
        mount::new("tmpfs", skipped, mount::MountFlags::RDONLY, "mode=755")?;
    }
    tree::copy(image, root, &|_| false)
}

/// Gives the node a containerd directory with every preloaded image unpacked. The first node of an image unpacks
/// them and leaves a seed beside the image; later ones link to its layers, and so share the page cache too.
fn share_unpacked_images(dir: &NodeDir, node: &Node) -> Result<()> {
    let beside = node.image_root.parent().context("the image has no directory")?;
    // Owners and attributes differ with the user namespace.
    let seed = beside.join(if user::in_user_namespace() { "seed-rootless" } else { "seed" });
    let own = dir.var().join(CONTAINERD);
    if !seed.exists() {
        // A cache that is read-only can still be used; init then imports the images.
        let Ok(lock) = fs_err::File::create(seed.with_extension("lock")) else { return Ok(()) };
        crate::lock::take(&lock)?;
        if !seed.exists() {
            namespace::on_thread(|| {
                namespace::unshare(UnshareFlags::NEWPID | UnshareFlags::NEWNET)?;
                super::finish(super::spawn(super::command("unpack").arg(&dir.0))?)
            })?;
            return tree::publish(&own, &seed, &is_immutable);
        }
    }
    tree::copy(&seed, &own, &is_immutable)
}

/// Runs `skiff native copy`.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    user::become_root()?;
    tree::copy(from, to, &is_immutable)?;
    // A snapshot must not be lost with the page cache once it has been reported as saved.
    tree::sync(to, &is_immutable)
}

/// Runs `skiff native link`.
pub fn link(from: &Path, to: &Path) -> Result<()> {
    user::become_root()?;
    tree::copy(from, to, &|_| true)
}

/// Whether a file is never written again: skiff itself, a blob, or part of a layer. That holds for a container's
/// own layer too once its node has stopped, since containers are made anew and never restarted.
fn is_immutable(path: &Path) -> bool {
    let parts: Vec<_> = path.iter().collect();
    parts.get(1).is_some_and(|part| *part == "kit")
        || parts.windows(2).take(5).any(|pair| {
            pair == ["io.containerd.content.v1.content", "blobs"]
                || pair[1] == "snapshots"
                    && pair[0].as_encoded_bytes().starts_with(b"io.containerd.snapshotter.v1.")
        })
}
