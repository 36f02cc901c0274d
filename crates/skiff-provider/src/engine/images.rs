//! Keeping a cluster's node images in the engine.
//!
//! Each gets a tag of the cluster's own, so that removing or rebuilding the image under its usual name leaves it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use skiff_process::Reporter;
use skiff_spec::plan::Plan;

use super::Engine;
use super::snapshots::saved_nodes;
use super::spec::ContainerSpec;
use crate::{ImageRequest, Images, NodeBinary, NodeImage};

const REPOSITORY: &str = "localhost/skiff/in-use";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Image {
    repo_tags: Option<Vec<String>>,
    repo_digests: Option<Vec<String>>,
}

impl Images for Engine {
    fn ensure_image(&self, request: &ImageRequest, reporter: &dyn Reporter) -> Result<NodeImage> {
        NodeBinary::ensure(self.architecture()?, &self.cluster.cache, reporter)?;
        let (store, engine) =
            (skiff_image::Store::new(&self.cluster.cache), skiff_image::Engine(self.client));
        let image = store.resolve_in(&engine, &request.on(self.architecture()?), reporter)?;
        Ok(NodeImage { name: image.name, id: image.id })
    }

    fn keep_images(&self, image: &NodeImage, reporter: &dyn Reporter) -> Result<()> {
        let others: BTreeSet<_> = self.containers()?.into_iter().map(|node| node.image).collect();
        for id in others.iter().filter(|id| **id != image.id) {
            self.tag_image(id)?;
        }
        self.keep_image(image, reporter)
    }

    fn drop_unused_images(&self, wanted: &[NodeImage], saved: &[PathBuf]) -> Result<()> {
        let mut used: Vec<_> = wanted.iter().map(|image| self.tag_of(&image.id)).collect();
        for container in self.containers()? {
            used.extend(ContainerSpec::of(&container)?.map(|spec| self.tag_of(&spec.image)));
        }
        for snapshot in saved {
            used.extend(saved_nodes(snapshot)?.iter().map(|(spec, _)| self.tag_of(&spec.image)));
        }
        self.release_images(&used)
    }

    fn replace_image(&self, _: &Plan, node: &str, image: &NodeImage, reporter: &dyn Reporter) -> Result<()> {
        self.replace_container(node, image, reporter)
    }
}

impl Engine {
    fn tag_prefix(&self) -> String {
        format!("{REPOSITORY}:{}_", self.prefix())
    }

    fn tag_of(&self, id: &str) -> String {
        let digits: String = id.trim_start_matches("sha256:").chars().take(12).collect();
        self.tag_prefix() + &digits
    }

    fn image(&self, name: &str) -> Result<Option<Image>> {
        self.client.inspect("image", name)
    }

    /// Gives the image the cluster's tag. False if the engine lacks it.
    pub(super) fn tag_image(&self, id: &str) -> Result<bool> {
        let Some(found) = self.image(id)? else { return Ok(false) };
        let (tag, tags) = (self.tag_of(id), found.repo_tags.unwrap_or_default());
        // An image that was pulled by its digest would be removed with the cluster's tag, its only one.
        let by_digest = tags.is_empty() && found.repo_digests.is_some_and(|all| !all.is_empty());
        if !by_digest && !tags.contains(&tag) {
            self.client.call(["tag", id, &tag]).run()?;
        }
        Ok(true)
    }

    /// Tags the image, and first gets it again if it was removed by force.
    pub(super) fn keep_image(&self, image: &NodeImage, reporter: &dyn Reporter) -> Result<()> {
        let tag = self.tag_of(&image.id);
        if self.tag_image(&image.id)? || self.image(&tag)?.is_some() {
            return Ok(());
        }
        self.client.call(["tag", &self.obtain_again(image, reporter)?, &tag]).run()
    }

    fn obtain_again(&self, lost: &NodeImage, reporter: &dyn Reporter) -> Result<String> {
        let request = ImageRequest { reference: Some(lost.name.clone()), kubernetes_version: None };
        let engine = self.client.name();
        let found = self
            .ensure_image(&request, reporter)
            .with_context(|| format!("the cluster's node image was removed from {engine}"))?;
        if found.id != lost.id {
            reporter.warn(&format!(
                "the cluster's node image was removed from {engine}; nodes that are added or restored get today's {}",
                found.name
            ));
        }
        Ok(found.id)
    }

    /// What to call the image `id` by: its id, or the tag of the one that has replaced it.
    pub(super) fn image_reference(&self, id: &str) -> Result<String> {
        Ok(if self.image(id)?.is_some() { id.to_owned() } else { self.tag_of(id) })
    }

    /// Removes the cluster's tags, but for those that are `kept`.
    pub(super) fn release_images(&self, kept: &[String]) -> Result<()> {
        let listed =
            self.client.call(["images", "--format={{.Repository}}:{{.Tag}}", REPOSITORY]).output()?;
        let prefix = self.tag_prefix();
        for tag in
            listed.lines().filter(|tag| tag.starts_with(&prefix) && !kept.iter().any(|kept| kept == tag))
        {
            // The engine refuses if this is the last tag of an image that another container uses.
            let _ = self.client.call(["rmi", tag]).run();
        }
        Ok(())
    }
}
