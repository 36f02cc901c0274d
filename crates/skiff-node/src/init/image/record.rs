//! What a node remembers of its image, so that it notices another.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skiff_spec::layout;
use skiff_spec::node::SystemImages;

use super::NodeImage;
use crate::init::system;

const PATH: &str = "/var/lib/skiff/image.json";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// The image that the node's files are fit for. None while they are being fitted to another.
    pub image_id: Option<String>,
    /// Those of that image. containerd keeps the earlier ones too.
    pub system_images: Option<SystemImages>,
    /// Those of every image that the node has had. Any other in containerd's config is the user's choice.
    pub pause_images: BTreeSet<String>,
}

impl Record {
    pub fn read(image: &NodeImage) -> Result<Self> {
        if let Some(json) = system::read_if_present(PATH)? {
            return serde_json::from_str(&json).context(PATH);
        }
        let mut record = Self::default();
        let own = image.system_images();
        // skiff 0.1.0 kept no record. Its node counts as having a new image, unless that is a published one, which
        // is costly to adopt, and kubeadm's config shows that the node was made from it.
        let is_unchanged = system::read_if_present(layout::KUBEADM_CONFIG)?.is_none_or(|config| {
            let has_version = config.contains(&format!("kubernetesVersion: {}\n", image.kubernetes_version));
            own.is_none() && has_version && !config.contains("imageRepository: localhost/skiff")
        });
        record.image_id = is_unchanged.then(|| image.id.clone());
        if let Some(images) = own {
            record.set_system_images(images);
        }
        Ok(record)
    }

    pub fn set_system_images(&mut self, images: SystemImages) {
        self.pause_images.insert(images.pause.clone());
        self.system_images = Some(images);
    }

    pub fn write(&self) -> Result<()> {
        let json = serde_json::to_string(self)?;
        if system::read_if_present(PATH)?.as_ref() == Some(&json) {
            return Ok(());
        }
        system::replace_durably(PATH, json.as_bytes(), 0o644)
    }
}
