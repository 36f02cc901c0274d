//! What a node's containerd holds.

use std::collections::{BTreeMap, BTreeSet};

use skiff_image::oci::{self, ArchivedImage};
use skiff_image::{Digest, Reference};

/// Prints what [`Inventory::parse`] reads, in one visit to the node.
pub const SCRIPT: &str = r#"set -e
echo "machine $(uname -m)"
sed -n 's/^ *snapshotter *= *.\([a-z-]\+\).*/snapshotter \1/p' /etc/containerd/config.toml
ctr -n k8s.io images list
ctr -n k8s.io content list --quiet"#;

/// Images that came with the node, and that only a control plane has a use for.
const CONTROL_PLANE_IMAGES: [&str; 2] = ["localhost/skiff/kube-", "localhost/skiff/etcd:"];

#[derive(Debug, Default)]
pub struct Inventory {
    pub architecture: String,
    pub snapshotter: Option<String>,
    /// For each name, the digest of its manifest or index.
    names: BTreeMap<String, Digest>,
    pub blobs: BTreeSet<Digest>,
}

impl Inventory {
    pub fn parse(text: &str) -> Self {
        let mut inventory = Self::default();
        for line in text.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["machine", machine] => inventory.architecture = oci::architecture(machine).to_owned(),
                ["snapshotter", name] => inventory.snapshotter = Some(name.to_owned()),
                [digest] => inventory.blobs.extend(digest.parse()),
                [name, _, digest, ..] => {
                    inventory.names.extend(digest.parse().map(|it| (name.to_owned(), it)))
                }
                _ => {}
            }
        }
        inventory
    }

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
        let rows =
            rows.map(|(name, digest)| format!("{name} type {digest} 1.0 MiB linux/amd64 -\n")).concat();
        let inventory = Inventory::parse(&format!("machine x86_64\nREF TYPE DIGEST SIZE\n{rows}{b}\n"));
        assert_eq!(inventory.architecture, "amd64");
        assert_eq!(inventory.exportable(), ["example.com:5000/app:1", &format!("example.com:5000/app@{b}")]);
        assert_eq!(inventory.blobs, BTreeSet::from([b]));
    }
}
