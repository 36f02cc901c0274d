//! Keeping a cluster's node images in the engine.
//!
//! Each gets a tag of the cluster's own, so that removing or rebuilding the image under its usual name leaves it.

use anyhow::{Context, Result};
use serde::Deserialize;
use skiff_process::Reporter;

use super::Engine;
use crate::{ImageRequest, NodeImage, Provider};

const REPOSITORY: &str = "localhost/skiff/in-use";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Image {
    repo_tags: Option<Vec<String>>,
    repo_digests: Option<Vec<String>>,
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

    /// Tags the image, and first gets it again if it was removed by force.
    pub(super) fn keep_image(&self, image: &NodeImage, reporter: &dyn Reporter) -> Result<()> {
        let tag = self.tag_of(&image.id);
        let id = match self.image(&image.id)? {
            Some(found) => {
                let tags = found.repo_tags.unwrap_or_default();
                // An image that was pulled by its digest would be removed with the cluster's tag, its only one.
                let by_digest = tags.is_empty() && found.repo_digests.is_some_and(|all| !all.is_empty());
                if by_digest || tags.contains(&tag) {
                    return Ok(());
                }
                image.id.clone()
            }
            None if self.image(&tag)?.is_some() => return Ok(()),
            None => self.obtain_again(image, reporter)?,
        };
        self.client.call(["tag", &id, &tag]).run().map(drop)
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

    pub(super) fn release_images(&self) -> Result<()> {
        let listed = self.client.call(["images", "--format={{.Repository}}:{{.Tag}}", REPOSITORY]).run()?;
        let prefix = self.tag_prefix();
        for tag in listed.lines().filter(|tag| tag.starts_with(&prefix)) {
            // The engine refuses if this is the last tag of an image that another container uses.
            let _ = self.client.call(["rmi", tag]).run();
        }
        Ok(())
    }
}
