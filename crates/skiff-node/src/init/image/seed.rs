//! Spares nodes from importing the system images: the first node of an image leaves its containerd directory in the
//! cache that all nodes share, and later ones copy it. A provider may fill the directory itself before a node boots.

use std::path::{Path, PathBuf};

use anyhow::Result;
use skiff_linux::tree;
use skiff_spec::layout;
use skiff_spec::plan::Role;

use super::{NodeImage, groups};
use crate::init::{containerd, storage, system};

/// Present while containerd's directory is being filled, so that the next boot clears an interrupted copy.
const PLANTING: &str = "/var/lib/skiff/planting";

/// Fills an empty containerd directory. If that fails it is left empty, for the images to be imported.
pub fn plant(image: &NodeImage, role: Role, snapshotter: &str) -> Result<()> {
    let (own, cache) = (Path::new(storage::CONTAINERD_DIR), Path::new(layout::IMAGE_CACHE));
    if Path::new(PLANTING).exists() {
        clear(own)?;
    }
    if snapshotter != storage::OVERLAY
        || image.archives.is_empty()
        || !cache.is_dir()
        || !contents(own)?.is_empty()
    {
        return Ok(());
    }
    let seed = cache.join("v1/seeds").join(format!("{}-{}", image.id, groups(role).join("-")));
    system::replace(PLANTING, b"", 0o644)?;
    match copy_or_make(&seed, own, image, role) {
        Ok(()) => Ok(fs_err::remove_file(PLANTING)?),
        Err(error) => {
            tracing::warn!("importing the images, since they cannot be shared: {error:#}");
            clear(own)
        }
    }
}

fn clear(own: &Path) -> Result<()> {
    for path in contents(own)? {
        if path.is_dir() { fs_err::remove_dir_all(path)? } else { fs_err::remove_file(path)? }
    }
    Ok(fs_err::remove_file(PLANTING)?)
}

fn contents(dir: &Path) -> Result<Vec<PathBuf>> {
    Ok(system::list(dir)?.into_iter().filter(|path| !path.ends_with("lost+found")).collect())
}

fn copy_or_make(seed: &Path, own: &Path, image: &NodeImage, role: Role) -> Result<()> {
    if !seed.exists() {
        seed.parent().into_iter().try_for_each(fs_err::create_dir_all)?;
        let lock = fs_err::File::create(seed.with_extension("lock"))?;
        // While one node makes the seed, the others import for themselves rather than depend on it.
        if lock.file().try_lock().is_err() {
            return Ok(());
        }
        if !seed.exists() {
            unpack(image, role)?;
            if let Err(error) = tree::publish(own, seed, &|_| false) {
                tracing::warn!("cannot share the images: {error:#}");
            }
            return Ok(());
        }
    }
    tree::copy(seed, own, &|_| false)
}

/// Fills containerd's directory for a seed. The packed layers, which are half of its size, are dropped: a node with
/// another snapshotter imports them again.
pub fn unpack(image: &NodeImage, role: Role) -> Result<()> {
    containerd::with_bare_store(Path::new(storage::CONTAINERD_DIR), || {
        image.import(role, storage::OVERLAY, false)?;
        system::runner().run(&mut containerd::ctr(&["content", "prune", "references"]))
    })
}
