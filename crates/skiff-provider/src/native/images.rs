//! A cluster's own copies of its node images, which outlast whatever happens to the cache. They are hard links
//! where the cache is on the same file system.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skiff_image::Store;
use skiff_process::Reporter;

use super::{Native, task};
use crate::{ImageRequest, NodeImage, Provider};

impl Native {
    /// Where the cache has, or had, the image.
    pub(super) fn cached_root(&self, id: &str) -> Result<PathBuf> {
        let cached = Store::new(&self.site.cache).by_id(id)?;
        Ok(cached
            .map_or_else(|| self.site.cache.join("images").join(id).join("rootfs"), |image| image.rootfs))
    }

    pub(super) fn keep_image(&self, image: &NodeImage, reporter: &dyn Reporter) -> Result<()> {
        self.keep_root(image, &self.cached_root(&image.id)?, reporter)
    }

    pub(super) fn keep_images_of_nodes(&self, reporter: &dyn Reporter) -> Result<()> {
        for (_, node) in self.dir.nodes()? {
            let image = NodeImage {
                id: node.image_id().to_string_lossy().into_owned(),
                name: node.image_name.clone(),
            };
            let root = if node.image_root.exists() { node.image_root } else { self.cached_root(&image.id)? };
            self.keep_root(&image, &root, reporter)?;
        }
        Ok(())
    }

    fn keep_root(&self, image: &NodeImage, root: &Path, reporter: &dyn Reporter) -> Result<()> {
        let own = self.dir.image(&image.id);
        if own.exists() {
            return Ok(());
        }
        // Several nodes of one image are made at once.
        let all = self.dir.image("");
        fs_err::create_dir_all(&all)?;
        let lock = fs_err::File::open(all)?;
        crate::lock::take(&lock)?;
        if own.exists() {
            return Ok(());
        }
        let root = if root.exists() { root.to_owned() } else { self.replacement(image, reporter)? };
        task::share(&root, &own)
            .with_context(|| format!("cannot give the cluster its own copy of {}", image.name))
    }

    /// For a cluster from before clusters had copies, whose image has left the cache since.
    fn replacement(&self, lost: &NodeImage, reporter: &dyn Reporter) -> Result<PathBuf> {
        let request = ImageRequest { reference: Some(lost.name.clone()), kubernetes_version: None };
        let found = self.ensure_image(&request, reporter)?;
        reporter.warn(&format!(
            "the cluster's node image left the cache before the cluster had its own copy; its nodes keep their files, on today's {}",
            found.name
        ));
        self.cached_root(&found.id)
    }
}
