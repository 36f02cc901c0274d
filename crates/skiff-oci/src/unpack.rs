//! Applying a layer from elsewhere to a tree. Nothing in the layer can touch a file outside the tree.

use std::collections::HashSet;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use skiff_process::Reporter;
use tar::{Entry, EntryType};

use crate::archive::normalized;
use crate::{decompressed, tree};

const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";
/// Ends the name of a file that the file system would take for another, as macOS does iptables' `libxt_mark.so` and
/// `libxt_MARK.so`. Packing the tree as a layer takes it off again.
pub const CASE_SUFFIX: &str = ".skiff-case";

/// Unpacks `layer`, compressed or not, over `root`. Devices, pipes and set-id bits are left out.
pub fn apply_layer(layer: impl Read, root: &Path, reporter: &dyn Reporter) -> Result<()> {
    apply_part(layer, root, &|_| true, reporter)
}

/// As [`apply_layer`], for the entries whose paths are `wanted`.
pub fn apply_part(
    layer: impl Read,
    root: &Path,
    wanted: &dyn Fn(&Path) -> bool,
    reporter: &dyn Reporter,
) -> Result<()> {
    let mut applier = Applier { root, written: HashSet::new() };
    for entry in tar::Archive::new(decompressed(layer)?).entries()? {
        reporter.check_interrupt()?;
        let mut entry = entry?;
        let path = normalized(&entry.path()?);
        if wanted(&path) {
            applier.apply(&path, &mut entry).with_context(|| format!("cannot unpack /{}", path.display()))?;
        }
    }
    Ok(())
}

struct Applier<'a> {
    root: &'a Path,
    /// What this layer has put in place, which its own whiteouts do not hide.
    written: HashSet<PathBuf>,
}

impl Applier<'_> {
    fn apply(&mut self, path: &Path, entry: &mut Entry<'_, impl Read>) -> Result<()> {
        let Some((folder, name)) = self.locate(path)? else { return Ok(()) };
        match name.to_str().and_then(|name| Some((name, name.strip_prefix(WHITEOUT)?))) {
            Some((OPAQUE, _)) => self.hide_inside(&folder),
            Some((_, "" | "." | "..")) => Ok(()),
            Some((_, hidden)) => self.hide(&folder.join(hidden)),
            None => {
                fs_err::create_dir_all(&folder)?;
                let mut target = folder.join(name);
                if !entry.header().entry_type().is_dir() && exists_in_another_case(&folder, &target)? {
                    target.as_mut_os_string().push(CASE_SUFFIX);
                }
                self.written.extend(target.ancestors().map(Path::to_owned));
                self.create(&target, entry)
            }
        }
    }

    /// The real folder that `path` is in, and its name there; none for the root itself.
    fn locate<'p>(&self, path: &'p Path) -> Result<Option<(PathBuf, &'p std::ffi::OsStr)>> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(None) };
        Ok(Some((self.root.join(tree::resolve(self.root, parent)?.path), name)))
    }

    fn hide(&self, path: &Path) -> Result<()> {
        if self.written.contains(path) { self.hide_inside(path) } else { tree::remove(path) }
    }

    fn hide_inside(&self, folder: &Path) -> Result<()> {
        if !is_real_directory(folder) {
            return Ok(());
        }
        fs_err::read_dir(folder)?.try_for_each(|child| self.hide(&child?.path()))
    }

    fn create(&self, target: &Path, entry: &mut Entry<'_, impl Read>) -> Result<()> {
        let kind = entry.header().entry_type();
        // Several packages may be unpacked into one tree at once, so a directory is never removed to be made again.
        if std::fs::symlink_metadata(target).is_ok_and(|old| !(old.is_dir() && kind.is_dir())) {
            tree::remove(target)?;
        }
        let link = || anyhow::Ok(entry.link_name()?.context("the link has no target")?.into_owned());
        // The owner can always read and remove everything, also where that is not root.
        let owner_bits = match kind {
            EntryType::Symlink => return Ok(fs_err::os::unix::fs::symlink(link()?, target)?),
            EntryType::Link => {
                let original = normalized(&link()?);
                let (folder, name) = self.locate(&original)?.context("it is a hard link to the root")?;
                return Ok(fs_err::hard_link(folder.join(name), target)?);
            }
            EntryType::Directory => fs_err::create_dir_all(target).map(|()| 0o700)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = BufWriter::with_capacity(
                    entry.size().clamp(1 << 13, 1 << 18) as usize,
                    fs_err::File::create_new(target)?,
                );
                let (copied, size) = (io::copy(entry, &mut file)?, entry.size());
                ensure!(copied == size, "the layer ends in the middle of it");
                file.flush().map(|()| 0o400)?
            }
            _ => return Ok(()),
        };
        let header = entry.header();
        let id = |id: io::Result<u64>| id.ok().and_then(|id| u32::try_from(id).ok());
        // Only root can give files away; anybody else keeps them, and is root in the node.
        let _ = std::os::unix::fs::lchown(target, id(header.uid()), id(header.gid()));
        tree::set_mode(target, header.mode()? & 0o1777 | owner_bits)
    }
}

fn exists_in_another_case(folder: &Path, path: &Path) -> Result<bool> {
    Ok(std::fs::symlink_metadata(path).is_ok() && !tree::children(folder)?.iter().any(|child| child == path))
}

fn is_real_directory(path: &Path) -> bool {
    std::fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use skiff_process::Silent;
    use walkdir::WalkDir;

    use super::*;

    /// A layer of (kind, path, link target). Names go into the header as they are, however odd.
    fn layer<S: AsRef<str>>(entries: &[(EntryType, S, S)]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for (kind, path, link) in entries {
            let mut header = crate::layer::header(*kind, 0o4755, 0);
            let path = path.as_ref().as_bytes();
            header.as_old_mut().name[..path.len()].copy_from_slice(path);
            header.set_link_name_literal(link.as_ref()).unwrap();
            header.set_cksum();
            tar.append(&header, io::empty()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    fn listing(root: &Path) -> Vec<String> {
        let found = WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter().flatten();
        found.map(|found| found.path().strip_prefix(root).unwrap().display().to_string()).collect()
    }

    #[test]
    fn whiteouts_hide_lower_layers_only() {
        let root = tempfile::tempdir().unwrap();
        for paths in
            [&["a/old", "a/sub/old", "b/gone", "b/kept"][..], &["a/sub/new", "a/.wh..wh..opq", "b/.wh.gone"]]
        {
            let entries: Vec<_> = paths.iter().map(|path| (EntryType::Regular, *path, "")).collect();
            apply_layer(layer(&entries).as_slice(), root.path(), &Silent).unwrap();
        }
        assert_eq!(listing(root.path()), ["a", "a/sub", "a/sub/new", "b", "b/kept"]);
    }

    #[test]
    fn a_name_that_was_changed_for_the_file_system_is_packed_as_it_was() {
        let root = tempfile::tempdir().unwrap();
        for name in ["libxt_MARK.so", &format!("libxt_mark.so{CASE_SUFFIX}")] {
            fs_err::write(root.path().join(name), "").unwrap();
        }
        let mut tar = tar::Archive::new(crate::Layer::of_tree(root.path()).unwrap().into_tar());
        let names: Vec<_> =
            tar.entries().unwrap().map(|it| it.unwrap().path().unwrap().into_owned()).collect();
        assert_eq!(names, ["libxt_MARK.so", "libxt_mark.so"].map(PathBuf::from));
    }

    #[test]
    fn an_absolute_link_leads_into_the_tree() {
        let root = tempfile::tempdir().unwrap();
        let entries = [(EntryType::Symlink, "bin", "/skiff-test/bin"), (EntryType::Regular, "bin/tool", "")];
        apply_layer(layer(&entries).as_slice(), root.path(), &Silent).unwrap();
        assert_eq!(listing(root.path()), ["bin", "skiff-test", "skiff-test/bin", "skiff-test/bin/tool"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_layer_changes_anything_beside_the_tree(entries in proptest::collection::vec((
            proptest::sample::select(vec![EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link]),
            r"((a|\.\.)/)?(a|b|beside|\.wh\.beside|\.wh\.\.\.|\.wh\.\.wh\.\.opq)",
            r"a|b|\.\.|\.\./beside",
        ), 1..6)) {
            let outer = tempfile::tempdir().unwrap();
            let around = outer.path().join("one/two/three/four/five/around");
            fs_err::create_dir_all(around.join("root")).unwrap();
            fs_err::write(around.join("beside"), "untouched").unwrap();
            let _refused_or_not = apply_layer(layer(&entries).as_slice(), &around.join("root"), &Silent);
            let beside: Vec<_> = listing(&around).into_iter().filter(|path| !path.starts_with("root/")).collect();
            prop_assert_eq!(beside, ["beside", "root"]);
            prop_assert_eq!(fs_err::read_to_string(around.join("beside")).unwrap(), "untouched");
            prop_assert_eq!(std::os::unix::fs::MetadataExt::nlink(&around.join("beside").metadata().unwrap()), 1);
        }
    }
}
