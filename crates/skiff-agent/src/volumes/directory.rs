//! The directories behind volumes.

use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use anyhow::{Result, bail, ensure};
use skiff_linux::mountinfo;

use crate::system;

/// Makes the directory for a volume, writable by every user. One that a `pathPattern` names again stays as it is.
pub fn create(path: &Path) -> Result<()> {
    if !path.is_dir() {
        fs_err::create_dir_all(path)?;
        fs_err::set_permissions(path, Permissions::from_mode(0o777))?;
    }
    Ok(())
}

/// Removes `path`, which must be inside `root`. Follows no link below `root` and enters no mount.
pub fn remove(root: &Path, path: &Path) -> Result<()> {
    let inside = path.strip_prefix(root).unwrap_or(Path::new(""));
    ensure!(
        inside.file_name().is_some() && inside.components().all(|part| matches!(part, Component::Normal(_))),
        "{} is not a directory that the provisioner made; remove it and the volume yourself",
        path.display()
    );
    let mut path = match fs_err::canonicalize(root) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        root => root?,
    };
    for part in inside.components() {
        ensure!(
            !path.is_symlink(),
            "{} is a link; remove the directory and the volume yourself",
            path.display()
        );
        path.push(part);
    }
    if let Some(mount) = mountinfo::read()?.iter().find(|mount| mount.point.starts_with(&path)) {
        bail!("something is mounted at {}; unmount it", mount.point.display());
    }
    // A file marks a volume whose data is gone.
    system::allow_missing(if path.is_file() {
        fs_err::remove_file(path)
    } else {
        fs_err::remove_dir_all(path)
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn removal_stays_inside_the_volume() {
        let scratch = tempfile::tempdir().unwrap();
        let (root, outside) = (scratch.path().join("volumes"), scratch.path().join("pvc-1_outside"));
        fs_err::create_dir(&outside).unwrap();
        fs_err::write(outside.join("keep"), "").unwrap();
        let (volume, other) = (root.join("shop/db"), root.join("shop/cache"));
        create(&volume).unwrap();
        create(&other).unwrap();
        symlink(&outside, volume.join("link")).unwrap();
        symlink(&outside, root.join("pvc-1_link")).unwrap();

        let through_link = root.join("pvc-1_link/keep");
        for path in [&outside, &root, &through_link, &volume.join(".."), &root.join("../pvc-1_outside")] {
            assert!(remove(&root, path).is_err(), "{path:?}");
        }
        remove(&root, &root.join("pvc-1_link/")).unwrap();
        remove(&root, &volume).unwrap();
        remove(&root, &volume).unwrap();
        assert!(!volume.exists() && other.exists() && outside.join("keep").exists());
    }
}
