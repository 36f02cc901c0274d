//! A cluster's own copies of its node images, which outlast whatever happens to the cache. They are hard links
//! where the cache is on the same file system.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use skiff_image::{Store, host_architecture};
use skiff_process::Reporter;
use skiff_spec::plan::Plan;

use super::state::{Node, NodeDir};
use super::{Native, exchange, task};
use crate::stored::{Stored, subdirectories};
use crate::{ImageRequest, Images, NodeImage};

impl Images for Native {
    fn ensure_image(&self, request: &ImageRequest, reporter: &dyn Reporter) -> Result<NodeImage> {
        let store = Store::new(&self.cluster.cache);
        let image = store.resolve(&request.on(host_architecture()), reporter)?;
        // Without pasta the cluster still works, offline, and the supervisor says so.
        store.ensure_pasta(reporter).unwrap_or_else(|error| reporter.debug(1, &format!("{error:#}")));
        Ok(NodeImage { id: image.id, name: image.name })
    }

    fn keep_images(&self, image: &NodeImage, reporter: &dyn Reporter) -> Result<()> {
        self.keep_images_of_nodes(reporter)?;
        self.keep_image(image, reporter)
    }

    fn drop_unused_images(&self, wanted: &[NodeImage], saved: &[PathBuf]) -> Result<()> {
        let mut used: Vec<_> = wanted.iter().map(|image| self.dir.image(&image.id)).collect();
        for nodes in saved.iter().chain([&self.dir.nodes_dir()]) {
            for dir in subdirectories(nodes)? {
                used.extend(Node::load(&NodeDir(dir).record())?.map(|node| self.dir.image(node.image().id)));
            }
        }
        for unused in subdirectories(&self.dir.image(""))?.iter().filter(|dir| !used.contains(dir)) {
            // Renamed first, so that no half of an image is ever taken for a whole one.
            let doomed = unused.with_extension("old");
            fs_err::rename(unused, &doomed)?;
            task::remove(&doomed)?;
        }
        Ok(())
    }

    fn cached_images(&self) -> Result<Vec<String>> {
        Ok(self.dir.nodes()?.iter().map(|(_, node)| node.image().id).collect())
    }

    fn replace_image(&self, _: &Plan, name: &str, image: &NodeImage, reporter: &dyn Reporter) -> Result<()> {
        let (dir, node) = self.node(name)?;
        ensure!(dir.running().is_none(), "the node {name} must be stopped to get another image");
        let staged = self.dir.staged_node(name);
        if node.image().id == image.id {
            return task::remove(&staged.0);
        }
        self.keep_images(image, reporter)?;
        let record =
            Node { image_name: image.name.clone(), image_root: self.cached_root(&image.id)?, ..node };
        let replaced = exchange(&dir.0, &staged.0, || {
            fs_err::create_dir_all(&staged.0)?;
            record.store(&staged.record())?;
            task::replace(&dir, &staged)
        });
        replaced.with_context(|| format!("cannot move {name} to {}", image.name))
    }
}

impl Native {
    /// Where the cache has, or had, the image.
    pub(super) fn cached_root(&self, id: &str) -> Result<PathBuf> {
        let cached = Store::new(&self.cluster.cache).by_id(id)?;
        Ok(cached
            .map_or_else(|| self.cluster.cache.join("images").join(id).join("rootfs"), |image| image.rootfs))
    }

    pub(super) fn keep_image(&self, image: &NodeImage, reporter: &dyn Reporter) -> Result<()> {
        self.keep_root(image, &self.cached_root(&image.id)?, reporter)
    }

    pub(super) fn keep_images_of_nodes(&self, reporter: &dyn Reporter) -> Result<()> {
        for (_, node) in self.dir.nodes()? {
            let image = node.image();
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
