//! Getting node images, keeping them and moving a node to another.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use skiff_process::Reporter;
use skiff_spec::plan::Plan;

pub trait Images {
    /// Builds, pulls or finds the image, for the architecture that the nodes will run on.
    fn ensure_image(&self, request: &ImageRequest, reporter: &dyn Reporter) -> Result<NodeImage>;

    /// Makes the cluster independent of the cache for each node's image, and for `image`, which new nodes get.
    fn keep_images(&self, image: &NodeImage, reporter: &dyn Reporter) -> Result<()>;

    /// Lets go of the images that the cluster has kept, but for `wanted`, the nodes' own, and those of the nodes
    /// that [`crate::Snapshots`] has put in the directories `saved`.
    fn drop_unused_images(&self, wanted: &[NodeImage], saved: &[PathBuf]) -> Result<()>;

    /// The images in skiff's cache that nodes may be running on.
    fn cached_images(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Puts a stopped node on `image`. If this is killed, the node is whole, on one image or the other.
    ///
    /// The node keeps its name, ports, mounts, `/var` and every file that was made, changed or deleted in it. The
    /// exceptions are dpkg's database and changes that would hide one of the new image's programs.
    fn replace_image(
        &self,
        plan: &Plan,
        node: &str,
        image: &NodeImage,
        reporter: &dyn Reporter,
    ) -> Result<()>;
}

/// Which node image is wanted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ImageRequest {
    /// An image that the user named.
    pub reference: Option<String>,
    /// Else skiff's own, for this version or the default one.
    pub kubernetes_version: Option<String>,
}

impl ImageRequest {
    pub(crate) fn on<'a>(&'a self, architecture: &'a str) -> skiff_image::Wanted<'a> {
        let (reference, kubernetes_version) = (self.reference.as_deref(), self.kubernetes_version.as_deref());
        skiff_image::Wanted { reference, kubernetes_version, architecture }
    }
}

/// A node image that the provider can start at once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeImage {
    /// For people.
    pub name: String,
    /// Names these exact contents, to the provider.
    pub id: String,
}

/// Whether a new image's file at the absolute `path` takes the place of the node's own.
pub fn is_program(path: &Path) -> bool {
    const PROGRAMS: [&str; 8] =
        ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", "/kind/version", "/opt/skiff"];
    PROGRAMS.iter().any(|programs| path.starts_with(programs)) && !path.starts_with("/usr/local")
}
