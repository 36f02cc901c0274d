//! Which image a version of Kubernetes comes from.

use serde::Serialize;
use skiff_spec::stack::{self, Stack};

use super::PUBLISHED;
use crate::build::{Release, node_image_name};

/// A row of `skiff get versions`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub version: &'static str,
    /// Those of `1.34`, `default` and `latest` that stand for it.
    pub aliases: Vec<String>,
    /// `packages` or `published`.
    pub source: &'static str,
    pub image: String,
    pub kubeadm_api_version: &'static str,
    pub containerd_config_version: i64,
}

/// Every version that a stack names, newest first.
pub fn offers(architecture: &str) -> Vec<Offer> {
    let mut offers = Vec::new();
    for stack in Stack::all() {
        for version in stack.published.iter().map(|image| image.version.as_str()) {
            let aliases = [
                (version == stack.version).then(|| format!("1.{}", stack.minor())),
                (version == stack::DEFAULT_VERSION).then(|| "default".to_owned()),
                (version == Stack::newest().version).then(|| stack::LATEST.to_owned()),
            ];
            let (source, image) = match Release::named(Some(version), architecture) {
                Ok(_) => ("packages", node_image_name(version)),
                Err(_) => ("published", published_image(version)),
            };
            offers.push(Offer {
                version,
                aliases: aliases.into_iter().flatten().collect(),
                source,
                image,
                kubeadm_api_version: &stack.kubeadm_api,
                containerd_config_version: stack.containerd_config,
            });
        }
    }
    offers
}

/// kind's image of `version`, by digest if a stack has one: kind may push a tag again with other contents.
pub(super) fn published_image(version: &str) -> String {
    match stack::minor_of(version).and_then(Stack::of).and_then(|stack| stack.digest_of(version)) {
        Some(digest) => format!("{PUBLISHED}:{version}@{digest}"),
        None => format!("{PUBLISHED}:{version}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_architecture_without_packages_gets_every_version_by_digest() {
        for offer in offers("arm64") {
            let reference: crate::Reference = offer.image.parse().unwrap();
            assert!(reference.repository == PUBLISHED && reference.digest.is_some(), "{offer:?}");
        }
        assert_eq!(published_image("v1.33.1"), "kindest/node:v1.33.1");
    }
}
