//! A layer that is yet to be written. The same contents always give the same bytes.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tar::{EntryType, Header};
use walkdir::WalkDir;

use crate::tree;
use crate::unpack::CASE_SUFFIX;

/// The date of every file: 1 January 2025.
const MODIFIED: u64 = 1_735_689_600;
const BLOCK: u64 = 512;

#[derive(Debug, Clone, PartialEq, Eq)]
enum Entry {
    Directory { mode: u32 },
    Link { target: PathBuf },
    Text { text: String, mode: u32 },
    Copy { source: PathBuf, mode: u32 },
}

/// Paths are relative to the root, and every file belongs to root.
#[derive(Debug, Clone, Default)]
pub struct Layer(BTreeMap<PathBuf, Entry>);

impl Layer {
    /// Everything under `root` but devices, pipes and sockets.
    pub fn of_tree(root: &Path) -> Result<Self> {
        let mut layer = Self::default();
        for found in WalkDir::new(root).min_depth(1) {
            let found = found?;
            layer.mirror(found.path().strip_prefix(root)?, found.path())?;
        }
        Ok(layer)
    }

    /// Adds `path` as whatever `source` is: a file, a link or an empty directory.
    pub fn mirror(&mut self, path: impl AsRef<Path>, source: &Path) -> Result<()> {
        let metadata = fs_err::symlink_metadata(source)?;
        let mode = metadata.permissions().mode() & 0o7777;
        if metadata.is_dir() {
            self.directory(path, mode);
        } else if metadata.is_symlink() {
            self.link(path, fs_err::read_link(source)?);
        } else if metadata.is_file() {
            self.insert(path.as_ref(), Entry::Copy { source: source.to_owned(), mode });
        }
        Ok(())
    }

    pub fn directory(&mut self, path: impl AsRef<Path>, mode: u32) {
        self.insert(path.as_ref(), Entry::Directory { mode });
    }

    pub fn link(&mut self, path: impl AsRef<Path>, target: impl Into<PathBuf>) {
        self.insert(path.as_ref(), Entry::Link { target: target.into() });
    }

    pub fn text(&mut self, path: impl AsRef<Path>, text: &str) {
        self.insert(path.as_ref(), Entry::Text { text: text.to_owned(), mode: 0o644 });
    }

    pub fn script(&mut self, path: impl AsRef<Path>, text: &str) {
        self.insert(path.as_ref(), Entry::Text { text: text.to_owned(), mode: 0o755 });
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// This layer without the files and links that `lower` already provides.
    pub fn above(mut self, lower: &Self) -> Self {
        self.0.retain(|path, entry| {
            matches!(entry, Entry::Directory { .. }) || lower.0.get(path) != Some(entry)
        });
        self
    }

    pub fn without(mut self, paths: &HashSet<PathBuf>) -> Self {
        self.0.retain(|path, _| !paths.contains(path));
        self
    }

    fn insert(&mut self, path: &Path, entry: Entry) {
        for parent in path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()) {
            self.0.entry(parent.to_owned()).or_insert(Entry::Directory { mode: 0o755 });
        }
        self.0.insert(path.to_owned(), entry);
    }

    /// Makes the layer's entries under `root`, with hard links in place of copies.
    pub fn link_into(&self, root: &Path) -> Result<()> {
        fs_err::create_dir_all(root)?;
        tree::set_mode(root, 0o755)?;
        for (path, entry) in &self.0 {
            let path = root.join(path);
            match entry {
                Entry::Directory { mode } => {
                    fs_err::create_dir_all(&path)?;
                    tree::set_mode(&path, *mode)?;
                }
                Entry::Link { target } => fs_err::os::unix::fs::symlink(target, path)?,
                Entry::Text { text, mode } => {
                    fs_err::write(&path, text)?;
                    tree::set_mode(&path, *mode)?;
                }
                Entry::Copy { source, .. } => fs_err::hard_link(source, path)?,
            }
        }
        Ok(())
    }

    /// The layer as a tar, which reads each file only when its turn comes.
    pub fn into_tar(self) -> impl Read {
        let members = self.0.into_iter().map(|(path, entry)| member(&path, entry));
        let end: Box<dyn Read> = Box::new(io::repeat(0).take(2 * BLOCK));
        Concatenation { current: Box::new(io::empty()), rest: members.chain([Ok(end)]) }
    }
}

/// One entry of a tar: its header, its contents and their padding.
fn member(path: &Path, entry: Entry) -> io::Result<Box<dyn Read>> {
    let path = path.to_str().and_then(|path| path.strip_suffix(CASE_SUFFIX)).map_or(path, Path::new);
    let mut head = tar::Builder::new(Vec::new());
    let (kind, mode, size, contents): (_, _, _, Box<dyn Read>) = match entry {
        Entry::Link { target } => {
            head.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?;
            return Ok(Box::new(io::Cursor::new(std::mem::take(head.get_mut()))));
        }
        Entry::Directory { mode } => (EntryType::Directory, mode, 0, Box::new(io::empty())),
        Entry::Text { text, mode } => {
            (EntryType::Regular, mode, text.len() as u64, Box::new(io::Cursor::new(text)))
        }
        Entry::Copy { source, mode } => {
            let file = fs_err::File::open(source)?;
            (EntryType::Regular, mode, file.metadata()?.len(), Box::new(file))
        }
    };
    // Given no data, the builder writes only the header, and before it the record for a long name.
    head.append_data(&mut header(kind, mode, size), path, io::empty())?;
    let padding = io::repeat(0).take(size.next_multiple_of(BLOCK) - size);
    Ok(Box::new(io::Cursor::new(std::mem::take(head.get_mut())).chain(contents).chain(padding)))
}

struct Concatenation<I> {
    current: Box<dyn Read>,
    rest: I,
}

impl<I: Iterator<Item = io::Result<Box<dyn Read>>>> Read for Concatenation<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.current.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let Some(next) = self.rest.next() else { return Ok(0) };
            self.current = next?;
        }
    }
}

pub fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(MODIFIED);
    header
}
