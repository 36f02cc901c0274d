//! The layer that gives a node image from elsewhere what skiff's own has: every CNI plugin, pasta and the image
//! `localhost/skiff/busybox`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skiff_oci::registry::TOOLS_ARCHIVES;
use skiff_oci::{Layer, tree};
use skiff_process::Reporter;
use skiff_spec::layout;

use super::base::IMAGE_PROGRAMS;
use super::pack::Packer;
use super::system::SystemImages;
use super::{RECIPE, debian_tree, inventory, userland};
use crate::store::Store;

/// pasta with its own C library, which may be newer than the image's, and the archive of busybox.
pub const TOOLS_DIR: &str = "opt/skiff/tools";

/// An image with either of these has the tools: it is made from skiff's own, or the layer has been added.
pub const MARKS_OF_TOOLS: [&str; 2] =
    ["opt/skiff/images/all/busybox.tar", "opt/skiff/tools/images/all/busybox.tar"];

const PACKAGES: [&str; 3] = ["busybox-static", "containernetworking-plugins", "passt"];

impl Store {
    /// The layer as a tree. It takes no download where the cache has a base.
    pub fn tools_layer(&self, architecture: &str, reporter: &dyn Reporter) -> Result<PathBuf> {
        let (name, doing) = (
            format!("layer-{architecture}-r{RECIPE}"),
            "Building the layer of pasta, busybox and the CNI plugins",
        );
        self.make_once("tools", &name, doing, reporter, async |job, scratch| {
            let plugins = layout::CNI_BIN_DIR.trim_start_matches('/');
            let (root, packages, found_in) = match self.cached_base(architecture)? {
                Some(base) => {
                    (base.rootfs.clone(), inventory::read(&base.rootfs)?, [plugins, IMAGE_PROGRAMS])
                }
                None => {
                    let root = scratch.join("root");
                    (
                        root.clone(),
                        debian_tree(job, architecture, &PACKAGES, &root).await?,
                        ["usr/lib/cni", "usr/bin"],
                    )
                }
            };
            let [plugins_from, busybox_from] = found_in.map(|folder| root.join(folder));
            let tree = scratch.join("layer");
            let mut layer = Layer::default();
            for plugin in tree::children(&plugins_from)? {
                layer.mirror(Path::new(plugins).join(tree::name_of(&plugin)), &plugin)?;
            }
            let used =
                packages.into_iter().filter(|it| PACKAGES.contains(&it.name.as_str()) || it.name == "libc6");
            layer.text(inventory::PATH, &inventory::encode(used)?);
            layer.script("usr/local/bin/pasta", &link_pasta(&root, architecture, &tree)?);
            layer.directory(TOOLS_DIR, 0o755);
            layer.link_into(&tree)?;
            let archives = userland::make_directory(&tree, TOOLS_ARCHIVES)?;
            SystemImages::new(&root, architecture)?.busybox(&busybox_from.join("busybox"), &archives)?;
            Ok(tree)
        })
    }
}

/// Puts the pasta of `root` into the layer `tree`, and returns a script that runs it in a node.
fn link_pasta(root: &Path, architecture: &str, tree: &Path) -> Result<String> {
    let packer = Packer::new(root, architecture)?;
    let mut pasta = Layer::default();
    packer.take(&mut pasta, "usr/bin/pasta")?;
    pasta.link_into(&tree.join(TOOLS_DIR))?;
    let names = tree::children(&tree.join(TOOLS_DIR).join(&packer.libraries))?;
    let loader = names.iter().map(|it| tree::name_of(it)).find(|name| name.starts_with("ld-linux"));
    let (loader, libraries) =
        (loader.context("pasta has no loader")?, format!("/{TOOLS_DIR}/{}", packer.libraries.display()));
    Ok(format!(
        "#!/bin/sh\nexec {libraries}/{loader} --library-path {libraries} /{TOOLS_DIR}/usr/bin/pasta \"$@\"\n"
    ))
}
