//! What a node's containerd holds.

use std::collections::{BTreeMap, BTreeSet};

use skiff_image::oci::ArchivedImage;
use skiff_image::{Digest, Reference};
use skiff_spec::protocol::ImageList;

/// Images that came with the node, and that only a control plane has a use for.
const CONTROL_PLANE_IMAGES: [&str; 2] = ["localhost/skiff/kube-", "localhost/skiff/etcd:"];

#[derive(Debug)]
pub struct Inventory {
    pub architecture: String,
    /// For each name, the digest of its manifest or index.
    names: BTreeMap<String, Digest>,
    pub blobs: BTreeSet<Digest>,
}

/// Leaves out what has a digest other than SHA-256, which no archive that skiff reads can name.
impl From<ImageList> for Inventory {
    fn from(ImageList { architecture, names, blobs }: ImageList) -> Self {
        Self {
            architecture,
            names: names
                .into_iter()
                .filter_map(|(name, digest)| Some((name, digest.parse().ok()?)))
                .collect(),
            blobs: blobs.iter().filter_map(|digest| digest.parse().ok()).collect(),
        }
    }
}

impl Inventory {
    /// Whether every one of `names` stands for `manifest` here.
    pub fn knows(&self, names: &[String], manifest: &Digest) -> bool {
        names.iter().all(|name| self.names.get(name) == Some(manifest))
    }

    /// A name under which the node has `manifest`.
    pub fn name_of(&self, manifest: &Digest) -> Option<&str> {
        self.names.iter().find(|(_, digest)| *digest == manifest).map(|(name, _)| name.as_str())
    }

    pub fn has_blobs_of(&self, image: &ArchivedImage) -> bool {
        image.blobs().all(|blob| self.blobs.contains(&blob.digest))
    }

    pub fn digest_of(&self, name: &str) -> Option<&Digest> {
        self.names.get(name)
    }

    /// Whether `other` needs the image `name` to be as this node is.
    pub fn is_lacking_in(&self, other: &Self, name: &str) -> bool {
        other.digest_of(name) != self.digest_of(name)
            && !CONTROL_PLANE_IMAGES.iter().any(|it| name.starts_with(it))
    }

    /// Every tag, and the digest of each image that has no tag in its repository.
    pub fn exportable(&self) -> Vec<String> {
        let named = self.names.iter().filter(|(name, _)| !name.starts_with("sha256:"));
        let all: Vec<_> = named
            .filter_map(|(name, digest)| Some((name, name.parse::<Reference>().ok()?, digest)))
            .collect();
        let has_tag = |image: &Reference, digest: &Digest| {
            let mut tagged =
                all.iter().filter(|(_, other, its_digest)| other.tag.is_some() && *its_digest == digest);
            tagged.any(|(_, other, _)| {
                (&other.registry, &other.repository) == (&image.registry, &image.repository)
            })
        };
        let wanted = all.iter().filter(|(_, image, digest)| image.tag.is_some() || !has_tag(image, digest));
        wanted.map(|(name, _, _)| (*name).clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_image_is_exported_under_its_tags_or_else_its_digest() {
        let (a, b) = (Digest::of(b"a"), Digest::of(b"b"));
        let rows = [
            ("example.com:5000/app:1".to_owned(), &a),
            (format!("example.com:5000/app@{a}"), &a),
            (format!("example.com:5000/app@{b}"), &b),
            (a.to_string(), &b),
        ];
        let names = rows.map(|(name, digest)| (name, digest.to_string())).into();
        let inventory = Inventory::from(ImageList { names, ..ImageList::default() });
        assert_eq!(inventory.exportable(), ["example.com:5000/app:1", &format!("example.com:5000/app@{b}")]);
    }
}
