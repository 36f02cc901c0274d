//! An add-on's files, whether they are inside the binary or on disk.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry};
use walkdir::WalkDir;

#[derive(Debug, Clone)]
pub(crate) enum Folder {
    BuiltIn(&'static Dir<'static>),
    Disk(PathBuf),
}

impl Folder {
    pub(crate) fn on_disk(&self) -> Option<&Path> {
        match self {
            Self::BuiltIn(_) => None,
            Self::Disk(path) => Some(path),
        }
    }

    /// How to name one of the files in a message.
    pub(crate) fn describe(&self, file: impl AsRef<Path>) -> String {
        match self {
            Self::BuiltIn(dir) => dir.path().join(file).display().to_string(),
            Self::Disk(path) => path.join(file).display().to_string(),
        }
    }

    /// The files below `under`, sorted and relative to the folder. Hidden ones, such as an editor's, are left out.
    pub(crate) fn list(&self, under: &str) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        match self {
            Self::BuiltIn(dir) => embedded_files(dir, dir.path(), &mut files),
            Self::Disk(root) if !root.join(under).is_dir() => {}
            Self::Disk(root) => {
                let walk = WalkDir::new(root.join(under)).follow_links(true).min_depth(1).into_iter();
                for entry in walk.filter_entry(|entry| !is_hidden(entry)) {
                    let entry = entry?;
                    if entry.file_type().is_file() {
                        files.push(entry.path().strip_prefix(root)?.to_owned());
                    }
                }
            }
        }
        files.retain(|file| file.starts_with(under));
        files.sort();
        Ok(files)
    }

    pub(crate) fn read(&self, file: impl AsRef<Path>) -> Result<Vec<u8>> {
        match self {
            Self::BuiltIn(dir) => dir
                .get_file(dir.path().join(&file))
                .map(|file| file.contents().to_vec())
                .with_context(|| format!("there is no {}", self.describe(&file))),
            Self::Disk(root) => Ok(fs_err::read(root.join(file))?),
        }
    }

    /// The YAML documents of one file.
    pub(crate) fn documents(&self, file: impl AsRef<Path>) -> Result<Vec<serde_json::Value>> {
        let text = String::from_utf8(self.read(&file)?).context("the file is not UTF-8");
        text.and_then(|text| skiff_spec::yaml::parse_all(&text)).with_context(|| self.describe(&file))
    }

    pub(crate) fn contents(&self) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
        self.list("")?.into_iter().map(|file| Ok((file.clone(), self.read(file)?))).collect()
    }

    /// Copies the files into `to`, where they are writable whatever they were here.
    pub(crate) fn copy_to(&self, to: &Path) -> Result<()> {
        for file in self.list("")? {
            let target = to.join(&file);
            fs_err::create_dir_all(target.parent().unwrap_or(to))?;
            fs_err::write(&target, self.read(&file)?)?;
            if let Self::Disk(root) = self {
                let mode = fs_err::metadata(root.join(&file))?.permissions().mode();
                fs_err::set_permissions(&target, Permissions::from_mode(mode | 0o200))?;
            }
        }
        Ok(())
    }
}

fn is_hidden(entry: &walkdir::DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}

fn embedded_files(dir: &Dir<'_>, root: &Path, files: &mut Vec<PathBuf>) {
    for entry in dir.entries() {
        match entry {
            DirEntry::Dir(inner) => embedded_files(inner, root, files),
            DirEntry::File(file) => files.extend(file.path().strip_prefix(root).map(Path::to_owned)),
        }
    }
}
