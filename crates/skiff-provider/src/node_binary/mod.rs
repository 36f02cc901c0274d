//! skiff as it runs inside nodes: one executable, with its loader and libraries if it is not static.

mod release;

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use elf::ElfBytes;
use elf::abi::{DT_SONAME, EM_AARCH64, EM_X86_64, PT_INTERP};
use elf::endian::AnyEndian;
use skiff_image::Digest;
use skiff_process::{Reporter, Silent};

/// Names the Linux build to run in nodes, instead of this executable or the one beside it.
pub const NODE_BINARY_VARIABLE: &str = "SKIFF_NODE_BINARY";

const LOADER: &str = "/skiff/ld.so";
/// The executable's RPATH names this directory beside itself.
const LIBRARIES: &str = "skiff-libs";
const KEEP_FOR: Duration = Duration::from_secs(3600);

/// A directory that belongs at `/skiff` in a node.
#[derive(Debug, Clone)]
pub struct NodeBinary {
    pub dir: PathBuf,
    /// Changes whenever the executable does.
    pub id: String,
}

impl NodeBinary {
    /// The directory for nodes of `architecture`, such as `amd64`, made in `cache` if it is not there.
    pub fn for_architecture(architecture: &str, cache: &Path) -> Result<Self> {
        let (source, is_self) = source(architecture, cache, &Silent)?;
        let id = identify(&source)?;
        let all = cache.join("kits");
        let dir = all.join(&id);
        if dir.exists() {
            let _ = std::fs::File::open(&dir).and_then(|dir| dir.set_modified(std::time::SystemTime::now()));
            return Ok(Self { dir, id });
        }
        fs_err::create_dir_all(&all)?;
        // Another run may be removing the same ones.
        let _ = forget_old(&all);
        let staging = tempfile::tempdir_in(&all)?;
        assemble(&source, is_self, architecture, staging.path())
            .with_context(|| format!("cannot prepare {} for nodes", source.display()))?;
        // Another run may have made the same directory meanwhile.
        fs_err::rename(staging.path(), &dir)
            .or_else(|error| if dir.exists() { Ok(()) } else { Err(error) })?;
        Ok(Self { dir, id })
    }

    /// Makes sure that there is a build for `architecture`, and shows the progress if one has to be fetched.
    pub(crate) fn ensure(architecture: &str, cache: &Path, reporter: &dyn Reporter) -> Result<()> {
        source(architecture, cache, reporter)?;
        Ok(())
    }

    /// The [`NodeBinary::id`] that [`NodeBinary::for_architecture`] would give, unless that had to fetch a build.
    pub fn id_for(architecture: &str) -> Result<String> {
        identify(&installed(architecture)?.0)
    }

    /// Makes `dir` a copy of this one, with hard links where it can, unless it is one.
    #[cfg(target_os = "linux")]
    pub fn place_at(&self, dir: &Path) -> Result<()> {
        let marker = dir.join(&self.id);
        if !marker.exists() {
            let _ = std::fs::remove_dir_all(dir);
            skiff_linux::tree::copy(&self.dir, dir, &|_| true)?;
            fs_err::write(marker, "")?;
        }
        Ok(())
    }

    /// Appends it as the directory `skiff/`, owned by root.
    pub fn append_to<W: Write>(&self, archive: &mut tar::Builder<W>) -> Result<()> {
        archive.mode(tar::HeaderMode::Deterministic);
        // Engines reject sparse entries.
        archive.sparse(false);
        archive
            .append_dir_all("skiff", &self.dir)
            .with_context(|| format!("cannot send {}", self.dir.display()))
    }
}

fn identify(executable: &Path) -> Result<String> {
    let stat = fs_err::metadata(executable)?;
    let stamp =
        format!("{} {} {} {} {}", stat.dev(), stat.ino(), stat.len(), stat.mtime(), stat.mtime_nsec());
    Ok(Digest::of(stamp.as_bytes()).hex()[..16].to_owned())
}

/// The executable for nodes, and whether it is the running one. The release's is the last choice.
fn source(architecture: &str, cache: &Path, reporter: &dyn Reporter) -> Result<(PathBuf, bool)> {
    let (path, is_self) = installed(architecture)?;
    if path.exists() || named_by_user().is_some() {
        return Ok((path, is_self));
    }
    let fetched = release::cached(architecture, cache, reporter);
    Ok((fetched.with_context(|| release::instructions(architecture, &path))?, false))
}

fn named_by_user() -> Option<PathBuf> {
    std::env::var_os(NODE_BINARY_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Where this installation would have the executable for nodes, and whether that is the running one.
fn installed(architecture: &str) -> Result<(PathBuf, bool)> {
    if let Some(path) = named_by_user() {
        return Ok((path, false));
    }
    if cfg!(target_os = "linux") && architecture == skiff_image::host_architecture() {
        return Ok(("/proc/self/exe".into(), true));
    }
    let beside =
        fs_err::canonicalize(std::env::current_exe()?)?.with_file_name(format!("skiff-linux-{architecture}"));
    Ok((beside, false))
}

fn assemble(source: &Path, is_self: bool, architecture: &str, dir: &Path) -> Result<()> {
    let mut executable = fs_err::read(source)?;
    let file =
        ElfBytes::<AnyEndian>::minimal_parse(&executable).ok().context("it is not a Linux executable")?;
    let expected =
        [("amd64", EM_X86_64), ("arm64", EM_AARCH64)].into_iter().find(|(name, _)| *name == architecture);
    ensure!(
        expected.is_none_or(|(_, machine)| machine == file.ehdr.e_machine),
        "it was not built for {architecture}"
    );

    if let Some(header) = file.segments().into_iter().flatten().find(|header| header.p_type == PT_INTERP) {
        ensure!(is_self, "it is dynamically linked; use a static build");
        let range = usize::try_from(header.p_offset)?..usize::try_from(header.p_offset + header.p_filesz)?;
        let field = executable
            .get_mut(range)
            .filter(|field| field.len() > LOADER.len())
            .context("it names no loader")?;
        let loader = str::from_utf8(field)?.trim_end_matches('\0').to_owned();
        fs_err::copy(loader, dir.join("ld.so"))?;
        copy_libraries(&dir.join(LIBRARIES))?;
        // The node's own loader may be older than this build, or for another libc.
        field.fill(0);
        field[..LOADER.len()].copy_from_slice(LOADER.as_bytes());
    }
    fs_err::write(dir.join("skiff"), executable)?;
    for entry in walkdir::WalkDir::new(dir) {
        fs_err::set_permissions(entry?.path(), PermissionsExt::from_mode(0o755))?;
    }
    Ok(())
}

/// Copies the libraries that this process has loaded, under the names that it asks for them by.
fn copy_libraries(dir: &Path) -> Result<()> {
    fs_err::create_dir(dir)?;
    let maps = fs_err::read_to_string("/proc/self/maps")?;
    let paths = maps.lines().filter_map(|line| line.find('/').map(|start| &line[start..]));
    for path in paths.filter(|path| path.contains(".so")).collect::<std::collections::BTreeSet<_>>() {
        let library = fs_err::read(path)?;
        if let Some(name) = soname(&library) {
            fs_err::write(dir.join(name), &library)?;
        }
    }
    Ok(())
}

fn soname(library: &[u8]) -> Option<&str> {
    let common = ElfBytes::<AnyEndian>::minimal_parse(library).ok()?.find_common_data().ok()?;
    let entry = common.dynamic?.iter().find(|entry| entry.d_tag == DT_SONAME)?;
    common.dynsyms_strs?.get(usize::try_from(entry.d_val()).ok()?).ok()
}

/// Nodes have their own copies, so one in the cache is needed only while a node starts.
fn forget_old(all: &Path) -> std::io::Result<()> {
    for entry in std::fs::read_dir(all)? {
        let entry = entry?;
        if entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEEP_FOR) {
            std::fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}
