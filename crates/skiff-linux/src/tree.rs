//! Copying directory trees exactly.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::{Read, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::buffer::{SpareCapacity, spare_capacity};
use rustix::fs::{AtFlags, CWD, FileType, Mode, SeekFrom, Timespec, Timestamps, XattrFlags};

/// Copies `from` to `to` with owners, modes, times, attributes, holes, hard links and overlay whiteouts.
///
/// Files for which `immutable` holds, given their path below `from`, are hard-linked where that is possible.
pub fn copy(from: &Path, to: &Path, immutable: &dyn Fn(&Path) -> bool) -> Result<()> {
    Copier { root: from, immutable, wanted: None, copied: HashMap::new() }.entry(from, to)
}

/// Copies the `wanted` paths of `from` into the tree `to`, in place of what is there. Directories are merged, and
/// one that is not wanted is left out with all that it holds. No symbolic link in `to` is followed.
pub fn merge(from: &Path, to: &Path, wanted: &dyn Fn(&Path) -> bool) -> Result<()> {
    Copier { root: from, immutable: &|_| false, wanted: Some(wanted), copied: HashMap::new() }.entry(from, to)
}

/// Removes a file or a directory tree, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs_err::symlink_metadata(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error.into()),
        Ok(found) if found.is_dir() => Ok(fs_err::remove_dir_all(path)?),
        Ok(_) => Ok(fs_err::remove_file(path)?),
    }
}

/// Writes the files under `root` to disk, but for those that [`copy`] shared as `immutable`. Syncing the whole
/// file system would also wait for whatever else the machine is writing.
pub fn sync(root: &Path, immutable: &dyn Fn(&Path) -> bool) -> Result<()> {
    for entry in walkdir::WalkDir::new(root) {
        let entry = entry?;
        // A file with one name was copied, because no link could be made.
        let is_shared = entry.metadata()?.nlink() > 1 && immutable(entry.path().strip_prefix(root)?);
        if entry.file_type().is_file() && !is_shared {
            fs_err::File::open(entry.path())?.sync_data()?;
        }
    }
    Ok(())
}

/// A [`copy`] that appears at `to` whole or not at all, also if the machine loses power. The caller keeps others
/// from publishing at `to` meanwhile.
pub fn publish(from: &Path, to: &Path, immutable: &dyn Fn(&Path) -> bool) -> Result<()> {
    publish_syncing(from, to, immutable, &|_| false)
}

/// As [`publish`], for a tree that is on disk already and is never written: every file is shared if it can be.
pub fn publish_shared(from: &Path, to: &Path) -> Result<()> {
    publish_syncing(from, to, &|_| true, &|_| true)
}

fn publish_syncing(
    from: &Path,
    to: &Path,
    immutable: &dyn Fn(&Path) -> bool,
    synced: &dyn Fn(&Path) -> bool,
) -> Result<()> {
    let unfinished = to.with_extension("new");
    remove(&unfinished)?;
    copy(from, &unfinished, immutable)
        .and_then(|()| sync(&unfinished, synced))
        .and_then(|()| Ok(fs_err::rename(&unfinished, to)?))
        .inspect_err(|_| {
            // The first error says more, and the next try removes it too.
            let _ = remove(&unfinished);
        })
}

struct Copier<'a> {
    root: &'a Path,
    immutable: &'a dyn Fn(&Path) -> bool,
    /// Set for a merge.
    wanted: Option<&'a dyn Fn(&Path) -> bool>,
    /// Where each file that has several names went, by its device and inode.
    copied: HashMap<(u64, u64), PathBuf>,
}

impl Copier<'_> {
    fn entry(&mut self, from: &Path, to: &Path) -> Result<()> {
        let metadata = fs_err::symlink_metadata(from)?;
        if let Some(wanted) = self.wanted.filter(|_| from != self.root) {
            if !wanted(from.strip_prefix(self.root)?) {
                return Ok(());
            }
            if !(metadata.is_dir() && std::fs::symlink_metadata(to).is_ok_and(|found| found.is_dir())) {
                remove(to)?;
            }
        }
        if metadata.is_dir() {
            fs_err::create_dir_all(to)?;
            for child in fs_err::read_dir(from)? {
                let child = child?;
                self.entry(&child.path(), &to.join(child.file_name()))?;
            }
        } else if (self.immutable)(from.strip_prefix(self.root)?) && std::fs::hard_link(from, to).is_ok() {
            return Ok(());
        } else if let Some(first) = self.copied.get(&(metadata.dev(), metadata.ino())) {
            return Ok(fs_err::hard_link(first, to)?);
        } else {
            leaf(from, to, &metadata)
                .with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))?;
            if metadata.nlink() > 1 {
                self.copied.insert((metadata.dev(), metadata.ino()), to.to_owned());
            }
        }
        attributes(from, to, &metadata)
            .with_context(|| format!("cannot set the attributes of {}", to.display()))
    }
}

fn leaf(from: &Path, to: &Path, metadata: &Metadata) -> std::io::Result<()> {
    match FileType::from_raw_mode(metadata.mode()) {
        FileType::RegularFile => contents(from, to, metadata.len()),
        FileType::Symlink => std::os::unix::fs::symlink(std::fs::read_link(from)?, to),
        special => Ok(rustix::fs::mknodat(CWD, to, special, Mode::RUSR, metadata.rdev())?),
    }
}

fn contents(from: &Path, to: &Path, length: u64) -> std::io::Result<()> {
    let (mut source, mut target) = (std::fs::File::open(from)?, std::fs::File::create_new(to)?);
    let mut position = 0;
    while position < length {
        let start = match rustix::fs::seek(&source, SeekFrom::Data(position)) {
            Err(rustix::io::Errno::NXIO) => break,
            found => found?,
        };
        position = rustix::fs::seek(&source, SeekFrom::Hole(start))?;
        source.seek(std::io::SeekFrom::Start(start))?;
        target.seek(std::io::SeekFrom::Start(start))?;
        std::io::copy(&mut (&source).take(position - start), &mut target)?;
    }
    target.set_len(length)
}

fn attributes(from: &Path, to: &Path, metadata: &Metadata) -> std::io::Result<()> {
    std::os::unix::fs::lchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    if !metadata.is_symlink() {
        std::fs::set_permissions(to, PermissionsExt::from_mode(metadata.mode()))?;
    }
    let names = match filled(|buffer| rustix::fs::llistxattr(from, buffer)) {
        Err(rustix::io::Errno::NOTSUP) => Vec::new(),
        listed => listed?,
    };
    for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let value = filled(|buffer| rustix::fs::lgetxattr(from, name, buffer))?;
        let set = rustix::fs::lsetxattr(to, name, &value, XattrFlags::empty());
        // Security labels belong to the host's policy, which may refuse them.
        if !name.starts_with(b"security.") {
            set?;
        }
    }
    let modified = Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() };
    let times = Timestamps { last_access: modified, last_modification: modified };
    Ok(rustix::fs::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// What `read` gives: an attribute's value, or a list of names. The kernel allows neither more than 64 KiB.
fn filled(read: impl Fn(SpareCapacity<'_, u8>) -> rustix::io::Result<usize>) -> rustix::io::Result<Vec<u8>> {
    let mut buffer = Vec::with_capacity(64 << 10);
    read(spare_capacity(&mut buffer))?;
    Ok(buffer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_holes_and_links_and_shares_only_what_is_immutable() {
        let dir = tempfile::tempdir().unwrap();
        let (from, to) = (dir.path().join("from"), dir.path().join("to"));
        std::fs::create_dir_all(from.join("layers")).unwrap();
        std::fs::write(from.join("layers/blob"), "layer").unwrap();
        std::fs::write(from.join("db"), "rows").unwrap();
        std::fs::hard_link(from.join("db"), from.join("db-too")).unwrap();
        std::os::unix::fs::symlink("/nowhere", from.join("link")).unwrap();
        std::fs::File::create(from.join("sparse")).unwrap().set_len(1 << 30).unwrap();

        copy(&from, &to, &|path| path.starts_with("layers")).unwrap();

        let inode = |path: PathBuf| path.metadata().unwrap().ino();
        assert_eq!(inode(from.join("layers/blob")), inode(to.join("layers/blob")));
        assert_ne!(inode(from.join("db")), inode(to.join("db")));
        assert_eq!(inode(to.join("db")), inode(to.join("db-too")));
        assert_eq!(std::fs::read_to_string(to.join("db")).unwrap(), "rows");
        assert_eq!(std::fs::read_link(to.join("link")).unwrap(), Path::new("/nowhere"));
        let sparse = to.join("sparse").metadata().unwrap();
        assert_eq!((sparse.len(), sparse.blocks()), (1 << 30, 0));
    }

    /// ext4 has only one block for a file's attributes, so this uses tmpfs.
    #[test]
    fn keeps_attributes_of_more_than_a_page() {
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let (from, to) = (dir.path().join("from"), dir.path().join("to"));
        std::fs::write(&from, "").unwrap();
        let space = if rustix::process::geteuid().is_root() { "trusted" } else { "user" };
        let names: Vec<_> = (0..30).map(|number| format!("{space}.{number:0200}")).collect();
        for name in &names {
            rustix::fs::setxattr(&from, name, &[7; 5000], XattrFlags::empty()).unwrap();
        }

        copy(&from, &to, &|_| false).unwrap();

        for name in &names {
            assert_eq!(filled(|buffer| rustix::fs::getxattr(&to, name, buffer)).unwrap(), [7; 5000]);
        }
    }

    #[test]
    fn publishing_clears_an_interrupted_try_and_leaves_nothing_of_a_failed_one() {
        let dir = tempfile::tempdir().unwrap();
        let [from, to, unfinished] = ["from", "to", "to.new"].map(|name| dir.path().join(name));
        for (tree, file) in [(&from, "wanted"), (&unfinished, "stale")] {
            std::fs::create_dir(tree).unwrap();
            std::fs::write(tree.join(file), file).unwrap();
        }

        publish(&from, &to, &|_| false).unwrap();
        assert!(to.join("wanted").exists() && !to.join("stale").exists());

        publish(&from, &to, &|_| false).unwrap_err();
        assert!(to.join("wanted").exists() && !unfinished.exists());
    }
}
