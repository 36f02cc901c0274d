//! Spares an engine's nodes from importing the preloaded images: the first node of a kind leaves its containerd
//! directory in the volume that all nodes share, and later ones copy it. (The native provider links to a seed of
//! its own before a node boots.)

use std::path::{Path, PathBuf};

use anyhow::Result;
use skiff_image::Digest;
use skiff_linux::tree;
use skiff_spec::layout;
use skiff_spec::node::{NodeSpec, ServiceRequest};
use skiff_spec::plan::{ProviderKind, Role};

use super::supervisor::Supervisor;
use super::{containerd, images, storage, system};

/// Present while containerd's directory is being filled, so that the next boot clears an interrupted copy.
const PLANTING: &str = "/var/lib/skiff/planting";

/// Fills an empty containerd directory. If that fails it is left empty, for the images to be imported.
pub fn plant(spec: &NodeSpec, role: Role, snapshotter: &str) -> Result<()> {
    let own = Path::new(storage::CONTAINERD_DIR);
    if Path::new(PLANTING).exists() {
        clear(own)?;
    }
    let suits = spec.provider != ProviderKind::Native && snapshotter == storage::OVERLAY;
    let Some(seed) = (suits && contents(own).next().is_none()).then(|| path(role)).flatten() else {
        return Ok(());
    };
    system::replace(PLANTING, b"", 0o644)?;
    match copy_or_grow(&seed, own, role) {
        Ok(()) => Ok(fs_err::remove_file(PLANTING)?),
        Err(error) => {
            tracing::warn!("importing the images, since they cannot be shared: {error:#}");
            clear(own)
        }
    }
}

fn clear(own: &Path) -> Result<()> {
    contents(own)
        .try_for_each(|path| std::fs::remove_dir_all(&path).or_else(|_| fs_err::remove_file(&path)))?;
    Ok(fs_err::remove_file(PLANTING)?)
}

fn contents(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| !path.ends_with("lost+found"))
}

/// Named after the images in it and the containerd that wrote it. None for a node image without archives.
fn path(role: Role) -> Option<PathBuf> {
    let mut indexes = images::groups(role).iter().flat_map(|group| images::indexes(group)).peekable();
    indexes.peek()?;
    let program = std::fs::metadata(system::find("containerd")?).ok()?.len();
    let key = indexes.fold(program.to_string(), |key, index| key + &index.to_string());
    Some(Path::new(layout::IMAGE_CACHE).join("v1/seeds").join(Digest::of(key.as_bytes()).hex()))
}

fn copy_or_grow(seed: &Path, own: &Path, role: Role) -> Result<()> {
    if !seed.exists() {
        seed.parent().into_iter().try_for_each(fs_err::create_dir_all)?;
        let lock = fs_err::File::create(seed.with_extension("lock"))?;
        // While one node grows the seed, the others import for themselves rather than depend on it.
        if lock.file().try_lock().is_err() {
            return Ok(());
        }
        if !seed.exists() {
            return grow(seed, own, role);
        }
    }
    tree::copy(seed, own, &|_| false)
}

fn grow(seed: &Path, own: &Path, role: Role) -> Result<()> {
    unpack(role)?;
    if let Err(error) = tree::publish(own, seed, &|_| false) {
        tracing::warn!("cannot share the images: {error:#}");
    }
    Ok(())
}

/// Fills containerd's directory for a seed, and stops containerd so that its files can be copied. The packed layers,
/// which are half of its size, are dropped: a node with another snapshotter imports them again.
pub fn unpack(role: Role) -> Result<()> {
    let supervisor = Supervisor::default();
    supervisor.add(containerd::without_cri()?)?;
    let done = images::import(role, storage::OVERLAY)
        .and_then(|()| system::runner().run(&mut containerd::ctr(&["content", "prune", "references"])));
    supervisor.handle(&ServiceRequest::Stop("containerd".into())).and(done)
}
