//! Packing programs, with just the libraries that they load, into small images.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use elf::dynamic::DynamicTable;
use elf::endian::AnyEndian;
use elf::{ElfStream, abi};
use serde_json::{Value, json};

use super::SEARCH_PATH;
use super::userland::CA_BUNDLE;
use crate::oci::{Draft, Layer};
use crate::tree;

const PASSWD: &str = "root:x:0:0:root:/root:/bin/sh\nwww-data:x:33:33:www-data:/var/www:/bin/false\n\
    nonroot:x:65532:65532:nonroot:/tmp:/bin/false\nnobody:x:65534:65534:nobody:/tmp:/bin/false\n";
const GROUP: &str = "root:x:0:\nwww-data:x:33:\nnonroot:x:65532:\nnogroup:x:65534:\n";

/// A layer with the few files that any program expects.
pub fn skeleton() -> Layer {
    let mut layer = Layer::default();
    layer.directory("tmp", 0o1777);
    layer.directory("root", 0o700);
    layer.directory("run", 0o755);
    layer.link("var/run", "../run");
    layer.text("etc/passwd", PASSWD);
    layer.text("etc/group", GROUP);
    layer.text("etc/nsswitch.conf", "hosts: files dns\n");
    layer
}

/// Makes images out of a Debian tree.
pub struct Packer<'a> {
    root: &'a Path,
    architecture: &'a str,
    /// Debian's folder for this architecture's libraries, relative to the root.
    pub libraries: PathBuf,
    /// The layer that images with a C library share.
    pub base: Layer,
}

impl<'a> Packer<'a> {
    pub fn new(root: &'a Path, architecture: &'a str) -> Result<Self> {
        let folder =
            tree::children(&root.join("usr/lib"))?.into_iter().find(|it| it.join("libc.so.6").exists());
        let libraries = folder.context("Debian's libc6 is missing")?.strip_prefix(root)?.to_owned();
        let mut packer = Self { root, architecture, libraries, base: Layer::default() };
        let mut base = skeleton();
        for merged in ["bin", "sbin", "lib"] {
            base.directory(format!("usr/{merged}"), 0o755);
            base.link(merged, format!("usr/{merged}"));
        }
        packer.take(&mut base, packer.libraries.join("libc.so.6"))?;
        packer.take(&mut base, CA_BUNDLE)?;
        packer.base = base;
        Ok(packer)
    }

    /// Adds the tree's `path` at the same place, with the links that lead to it and the libraries it loads.
    pub fn take(&self, layer: &mut Layer, path: impl AsRef<Path>) -> Result<()> {
        let resolved = tree::resolve(self.root, path.as_ref())?;
        for link in &resolved.links {
            layer.mirror(link, &self.root.join(link))?;
        }
        if layer.contains(&resolved.path) {
            return Ok(());
        }
        self.place(layer, &resolved.path, &self.root.join(&resolved.path))
    }

    /// Adds the file `source` as `path`, with the libraries it loads.
    pub fn place(&self, layer: &mut Layer, path: impl AsRef<Path>, source: &Path) -> Result<()> {
        layer.mirror(path, source)?;
        for needed in dependencies(source).with_context(|| format!("cannot read {}", source.display()))? {
            self.take(layer, self.libraries.join(&needed))
                .with_context(|| format!("{} needs {needed}, which the image lacks", source.display()))?;
        }
        Ok(())
    }

    /// Writes a whole archive of `layer` on top of the shared base.
    pub fn write_whole(&self, name: &str, runtime: Value, layer: Layer, to: &Path) -> Result<()> {
        self.draft(runtime, &[&self.base, &layer.above(&self.base)])?
            .write(&[name], &mut fs_err::File::create(to)?)
    }

    pub fn draft<'l>(&self, mut runtime: Value, layers: &'l [&'l Layer]) -> Result<Draft<'l>> {
        runtime["Env"] = json!([SEARCH_PATH]);
        Draft::new(self.architecture, &runtime, layers)
    }
}

/// The loader, by its absolute path, and the libraries that `file` names; nothing unless it is an ELF file.
fn dependencies(file: &Path) -> Result<Vec<String>> {
    let Ok(mut elf) = ElfStream::<AnyEndian, _>::open_stream(fs_err::File::open(file)?) else {
        return Ok(Vec::new());
    };
    // Segments are what the loader goes by: conda's patched programs have a damaged section table.
    let segment = |kind| elf.segments().iter().copied().find(|segment| segment.p_type == kind);
    let (loader, Some(dynamic)) = (segment(abi::PT_INTERP), segment(abi::PT_DYNAMIC)) else {
        return Ok(Vec::new());
    };
    let mut needed = Vec::new();
    if let Some(loader) = loader {
        needed.push(str::from_utf8(elf.segment_data(&loader)?)?.trim_end_matches('\0').to_owned());
    }
    let table = DynamicTable::new(elf.ehdr.endianness, elf.ehdr.class, elf.segment_data(&dynamic)?);
    let libraries = table.iter().filter(|entry| entry.d_tag == abi::DT_NEEDED);
    let offsets: Vec<_> = libraries.map(|entry| entry.d_val()).collect();
    if let Some(section) = elf.section_header_by_name(".dynstr")?.copied() {
        let names = elf.section_data_as_strtab(&section)?;
        for offset in offsets {
            needed.push(names.get(usize::try_from(offset)?)?.to_owned());
        }
    }
    Ok(needed)
}
