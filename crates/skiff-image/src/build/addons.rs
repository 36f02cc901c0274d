//! The images of add-ons, which are made on first use.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde_json::json;
use skiff_oci::Layer;
use skiff_process::Reporter;

use super::job::Job;
use super::pack::Packer;
use super::pins::{self, TRAEFIK};
use super::{RECIPE, conda, debian_tree, ensure_buildable, inventory};
use crate::store::Store;

/// The add-ons whose images skiff builds.
pub const ADDON_IMAGES: [&str; 2] = ["traefik", "registry"];

/// Upstream's images of the same versions. Each digest is that of an index of several architectures.
const PUBLISHED_TRAEFIK: &str = "docker.io/library/traefik:v3.7.1@sha256:6b9cbca6fac42ab0075f5437d8dc1685cfd188626d8d515839ea94f8b6271c42";
const PUBLISHED_REGISTRY: &str = "docker.io/library/registry:2.8.3@sha256:a3d8aaa63ed8681a604f1dea0aa03f100d5895b6a58ace528858a7b332415373";

/// The major version of Debian's docker-registry, which fixes the format of its configuration.
const REGISTRY_TAG: &str = "2";

const REGISTRY_CONFIG: &str = "version: 0.1
storage:
  filesystem: {rootdirectory: /var/lib/registry}
  delete: {enabled: true}
http:
  addr: ':5000'
";

/// The name of the image in the archive from [`Store::addon_image`].
pub fn addon_image_name(addon: &str) -> Result<String> {
    match addon {
        "traefik" => Ok(format!("localhost/skiff/traefik:v{}", TRAEFIK.version())),
        "registry" => Ok(format!("localhost/skiff/registry:{REGISTRY_TAG}")),
        _ => bail!("skiff builds no image called {addon:?}; it builds {}", ADDON_IMAGES.join(" and ")),
    }
}

/// Upstream's image for nodes of `architecture` to pull, where [`Store::addon_image`] cannot make one for them.
pub fn published_addon_image(addon: &str, architecture: &str) -> Option<&'static str> {
    match addon {
        "traefik" if architecture != pins::ARCHITECTURE => Some(PUBLISHED_TRAEFIK),
        "registry" if ensure_buildable(architecture).is_err() => Some(PUBLISHED_REGISTRY),
        _ => None,
    }
}

impl Store {
    /// An OCI archive of the image for `traefik` or `registry`, named by [`addon_image_name`].
    pub fn addon_image(&self, addon: &str, architecture: &str, reporter: &dyn Reporter) -> Result<PathBuf> {
        let name = addon_image_name(addon)?;
        ensure!(
            published_addon_image(addon, architecture).is_none(),
            "skiff has no {addon} for {architecture}"
        );
        let short = name.trim_start_matches("localhost/skiff/").replace(':', "-");
        let (file, doing) =
            (format!("{short}-{architecture}-r{RECIPE}.tar"), format!("Building {name} (first use only)"));
        self.make_once("addons", &file, &doing, reporter, async |job, scratch| match addon {
            "traefik" => write_traefik(job, &name, scratch).await,
            _ => write_registry(job, &name, architecture, scratch).await,
        })
    }
}

async fn write_traefik(job: &Job<'_>, name: &str, scratch: &Path) -> Result<PathBuf> {
    let (root, archive) = (scratch.join("root"), scratch.join("image.tar"));
    let (traefik, debian) = futures::try_join!(
        conda::install(job, TRAEFIK, &["traefik"], scratch),
        debian_tree(job, pins::ARCHITECTURE, &[], &root)
    )?;
    let packer = Packer::new(&root, pins::ARCHITECTURE)?;
    let mut layer = Layer::default();
    packer.place(&mut layer, "usr/local/bin/traefik", &scratch.join("traefik"))?;
    layer.text(inventory::PATH, &inventory::encode(debian.into_iter().chain([traefik]))?);
    packer.write_whole(name, json!({ "Entrypoint": ["traefik"] }), layer, &archive)?;
    Ok(archive)
}

async fn write_registry(job: &Job<'_>, name: &str, architecture: &str, scratch: &Path) -> Result<PathBuf> {
    let (root, archive) = (scratch.join("root"), scratch.join("image.tar"));
    let packages = debian_tree(job, architecture, &["docker-registry"], &root).await?;
    let packer = Packer::new(&root, architecture)?;
    let mut layer = Layer::default();
    packer.place(&mut layer, "usr/local/bin/registry", &root.join("usr/bin/docker-registry"))?;
    layer.text("etc/docker/registry/config.yml", REGISTRY_CONFIG);
    layer.directory("var/lib/registry", 0o755);
    layer.text(inventory::PATH, &inventory::encode(packages)?);
    let runtime = json!({ "Entrypoint": ["registry"], "Cmd": ["serve", "/etc/docker/registry/config.yml"] });
    packer.write_whole(name, runtime, layer, &archive)?;
    Ok(archive)
}

#[cfg(test)]
mod tests {
    use skiff_oci::Reference;

    use super::*;

    #[test]
    fn nodes_that_no_image_can_be_built_for_get_upstreams_by_digest() {
        let published = |architecture| ADDON_IMAGES.map(|addon| published_addon_image(addon, architecture));
        assert_eq!(published("amd64"), [None, None]);
        assert_eq!(published("arm64"), [Some(PUBLISHED_TRAEFIK), None]);
        let [traefik, registry] = published("s390x").map(|name| name.unwrap().parse::<Reference>().unwrap());
        assert!(traefik.digest.is_some() && registry.digest.is_some());
        assert_eq!(traefik.tag.unwrap(), format!("v{}", TRAEFIK.version()));
    }
}
