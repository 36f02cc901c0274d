//! The files of the pull-through cache, which the nodes of all clusters read and write at once.
//!
//! `v1/blobs/<hex>` holds contents by digest, and `v1/tags/<hex>` the digest that a name stood for last. A file
//! gets its name only when it is whole, and any may vanish at any time: a reader keeps what it has opened.
//! A blob's modification time is that of its last use.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::{Digest, tree};

/// The most that the cache may hold; in a node, in bytes.
pub const SIZE_VARIABLE: &str = "SKIFF_PULL_CACHE_SIZE";
const DEFAULT_SIZE: u64 = 10 << 30;
/// By default the cache also stays below one part in this many of its file system.
const PARTS_OF_DISK: u64 = 10;
/// An unfinished file that nobody has written to for this long was left by a node that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

pub struct CacheDir {
    limit: u64,
    blobs: PathBuf,
    tags: PathBuf,
}

impl CacheDir {
    pub fn new(folder: &Path) -> Self {
        let given = crate::variable(&[SIZE_VARIABLE]).and_then(|bytes| bytes.parse().ok());
        let disk = rustix::fs::statvfs(folder).map_or(u64::MAX, |disk| disk.f_blocks * disk.f_frsize);
        let limit = given.unwrap_or(DEFAULT_SIZE.min(disk / PARTS_OF_DISK));
        Self { limit, blobs: folder.join("v1/blobs"), tags: folder.join("v1/tags") }
    }

    pub fn open(&self, digest: &Digest) -> Option<File> {
        let file = File::open(self.blobs.join(digest.hex())).ok()?;
        // Another user's blob cannot be touched, and only goes sooner for it.
        let _ = file.set_modified(SystemTime::now());
        Some(file)
    }

    /// Removes the least recently used blobs until `size` more bytes fit. False if they never could.
    pub fn make_room(&self, size: u64) -> Result<bool> {
        let Some(room) = self.limit.checked_sub(size) else { return Ok(false) };
        let mut files = files_in(&self.blobs)?;
        let mut used: u64 = files.iter().map(|(_, _, size)| size).sum();
        let before = used;
        files.sort();
        for (last_use, path, size) in files {
            let is_whole =
                path.extension().is_none() && path.file_name().is_some_and(|name| name.len() == 64);
            let is_abandoned = !is_whole && last_use.elapsed().is_ok_and(|idle| idle > ABANDONED);
            if is_whole && used > room || is_abandoned {
                tree::remove(&path)?;
                used -= size;
            }
        }
        if used < before {
            self.forget_tags_without_blobs()?;
        }
        Ok(true)
    }

    fn forget_tags_without_blobs(&self) -> Result<()> {
        for (_, path, _) in files_in(&self.tags)? {
            let digest = std::fs::read_to_string(&path).ok().and_then(|text| text.parse::<Digest>().ok());
            if digest.is_some_and(|digest| !self.blobs.join(digest.hex()).exists()) {
                tree::remove(&path)?;
            }
        }
        Ok(())
    }

    /// A small blob, if it is there and intact.
    pub fn read(&self, digest: &Digest) -> Option<Vec<u8>> {
        let small = self.open(digest)?.metadata().ok()?.len() <= crate::documents::DOCUMENT_LIMIT;
        let bytes = small.then(|| std::fs::read(self.blobs.join(digest.hex())).ok())?;
        bytes.filter(|bytes| Digest::of(bytes) == *digest)
    }

    pub fn insert(&self, bytes: &[u8]) -> Result<()> {
        replace(&self.blobs, Digest::of(bytes).hex(), bytes)
    }

    pub fn remove(&self, digest: &Digest) -> Result<()> {
        tree::remove(&self.blobs.join(digest.hex()))
    }

    /// What `name` stood for when its registry last showed it to everybody.
    pub fn last_digest(&self, name: &str) -> Option<Digest> {
        std::fs::read_to_string(self.tags.join(tag_file(name))).ok()?.parse().ok()
    }

    pub fn set_last_digest(&self, name: &str, digest: Option<&Digest>) -> Result<()> {
        match digest {
            _ if self.last_digest(name).as_ref() == digest => Ok(()),
            Some(digest) => replace(&self.tags, &tag_file(name), digest.as_str().as_bytes()),
            None => tree::remove(&self.tags.join(tag_file(name))),
        }
    }

    /// Locks `digest` for a download; none while another node downloads it.
    pub fn begin_download(&self, digest: &Digest) -> Result<Option<PartialBlob>> {
        make_folder(&self.blobs)?;
        let whole = self.blobs.join(digest.hex());
        let partial = whole.with_extension("partial");
        let file = File::options().write(true).create(true).truncate(false).open(&partial)?;
        // The last holder may have renamed or removed the file between the opening and the lock.
        let still_there = || Some(std::fs::metadata(&partial).ok()?.ino() == file.metadata().ok()?.ino());
        if file.try_lock().is_err() || still_there() != Some(true) {
            return Ok(None);
        }
        file.set_len(0)?;
        Ok(Some(PartialBlob { file, partial: Some(partial), whole }))
    }
}

/// A blob that is being downloaded. Trouble with the disk only keeps it out of the cache.
pub struct PartialBlob {
    file: File,
    /// None once it has been aborted.
    partial: Option<PathBuf>,
    whole: PathBuf,
}

impl PartialBlob {
    pub fn append(&mut self, bytes: &[u8]) {
        if self.partial.is_some() && self.file.write_all(bytes).is_err() {
            self.abort();
        }
    }

    /// Puts the blob, whose digest the caller has checked, into the cache.
    pub fn commit(&mut self) -> io::Result<()> {
        self.partial.take().map_or(Ok(()), |partial| std::fs::rename(partial, &self.whole))
    }

    pub fn abort(&mut self) {
        // What cannot be removed now is truncated by the next download.
        let _ = self.partial.take().map(std::fs::remove_file);
        let _ = self.file.set_len(0);
    }
}

impl Drop for PartialBlob {
    fn drop(&mut self) {
        if self.partial.is_some() {
            self.abort();
        }
    }
}

/// The modification time, path and size of each file that is in `folder` and stays there while it is listed.
fn files_in(folder: &Path) -> Result<Vec<(SystemTime, PathBuf, u64)>> {
    let entries = match fs_err::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let entry = entry?;
        if let Ok(metadata) = entry.metadata() {
            files.push((metadata.modified()?, entry.path(), metadata.len()));
        }
    }
    Ok(files)
}

fn tag_file(name: &str) -> String {
    Digest::of(name.as_bytes()).hex().to_owned()
}

/// Makes `<cache>/v1/<name>` for the owner of the cache, who can then prune what root wrote into it.
fn make_folder(folder: &Path) -> Result<()> {
    if !folder.is_dir() {
        fs_err::create_dir_all(folder)?;
        let owner = fs_err::metadata(folder.join("../.."))?;
        for made in folder.ancestors().take(2) {
            // In a user namespace the owner may have no id; the folder is theirs already.
            let _ = std::os::unix::fs::chown(made, Some(owner.uid()), Some(owner.gid()));
        }
    }
    Ok(())
}

fn replace(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    make_folder(folder)?;
    let mut file =
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o644)).tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.persist(folder.join(name))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn the_least_recently_used_blob_goes_first_and_its_reader_keeps_it() {
        let folder = tempfile::tempdir().unwrap();
        let cache = CacheDir { limit: 30, ..CacheDir::new(folder.path()) };
        let blobs = [[b'a'; 10], [b'b'; 10], [b'c'; 10]];
        let digests = blobs.map(|blob| Digest::of(&blob));
        let mut readers = Vec::new();
        for (age, blob) in blobs.iter().enumerate() {
            cache.insert(blob).unwrap();
            readers.push(cache.open(&Digest::of(blob)).unwrap());
            readers[age].set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(age as u64)).unwrap();
        }
        cache.set_last_digest("b", Some(&digests[1])).unwrap();
        cache.open(&digests[0]).unwrap();

        assert!(!cache.make_room(31).unwrap() && cache.make_room(10).unwrap());
        assert_eq!(digests.map(|digest| cache.open(&digest).is_some()), [true, false, true]);
        assert_eq!(cache.last_digest("b"), None);
        let mut read = Vec::new();
        readers[1].read_to_end(&mut read).unwrap();
        assert_eq!(read, blobs[1]);
    }
}
