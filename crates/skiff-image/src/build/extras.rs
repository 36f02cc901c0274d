//! What is made on first use: programs for the host, and the images of add-ons.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use skiff_process::{Reporter, step};

use super::pack::Packer;
use super::pins::{self, Package, Release};
use super::{Job, RECIPE, conda, debian, ensure_buildable, userland};
use crate::failure::explained;
use crate::oci::Layer;
use crate::store::{Store, Work};

const PASTA: &str = "pasta";

const TRAEFIK: Package = Package {
    file: "traefik-3.7.1-h1266ff2_0.conda",
    sha256: "3b807f754028a8c3df7e3f3abc88c441b33dc6d85601ec14faaca91b106a448a",
};
/// The architecture of that package, and so of the add-ons' images that skiff builds.
const ADDON_ARCHITECTURE: &str = "amd64";

/// The major version of Debian's docker-registry, which fixes the format of its configuration.
const REGISTRY_TAG: &str = "2";

const REGISTRY_CONFIG: &str = "version: 0.1
storage:
  filesystem: {rootdirectory: /var/lib/registry}
  delete: {enabled: true}
http:
  addr: ':5000'
";

/// The add-ons whose images skiff builds.
pub const ADDON_IMAGES: [&str; 2] = ["traefik", "registry"];

/// The name of the image in the archive from [`Store::addon_image`].
pub fn addon_image_name(addon: &str) -> Result<String> {
    match addon {
        "traefik" => Ok(format!("localhost/skiff/traefik:v{}", TRAEFIK.version())),
        "registry" => Ok(format!("localhost/skiff/registry:{REGISTRY_TAG}")),
        _ => bail!("skiff builds no image called {addon:?}; it builds {}", ADDON_IMAGES.join(" and ")),
    }
}

fn archive_name(addon: &str) -> Result<String> {
    let name = addon_image_name(addon)?;
    Ok(format!("{}-r{RECIPE}.tar", name.trim_start_matches("localhost/skiff/").replace(':', "-")))
}

impl Store {
    /// `kubectl` or `helm` for this machine. kubectl is the nearest to `kubernetes_version` that can be had.
    pub fn tool(
        &self,
        name: &str,
        kubernetes_version: Option<&str>,
        reporter: &dyn Reporter,
    ) -> Result<PathBuf> {
        let version = kubernetes_version.unwrap_or(pins::DEFAULT_KUBERNETES_VERSION);
        let package = match name {
            "helm" => &pins::HELM,
            "kubectl" => match self.kubectl_of_an_image(version)? {
                Some(kubectl) => return Ok(kubectl),
                None => &Release::nearest(version)?.client,
            },
            _ => bail!("skiff provides kubectl and helm, not {name:?}"),
        };
        if !cfg!(target_os = "linux") || crate::host_architecture() != pins::ARCHITECTURE {
            let installed = skiff_process::find(name);
            return installed
                .with_context(|| format!("skiff has no {name} for this system; install it on PATH"));
        }
        let file = format!("{name}-{}", package.version());
        self.make_once("tools", &file, &format!("Fetching {name} {}", package.version()), reporter, |job| {
            take_program(job, package, name)
        })
    }

    fn kubectl_of_an_image(&self, version: &str) -> Result<Option<PathBuf>> {
        let images = self.images()?.into_iter().filter(|image| {
            cfg!(target_os = "linux")
                && image.architecture == crate::host_architecture()
                && image.kubernetes_version.trim_start_matches('v') == version.trim_start_matches('v')
        });
        Ok(images.map(|image| image.rootfs.join("usr/bin/kubectl")).find(|kubectl| kubectl.is_file()))
    }

    /// Upstream's image for nodes of `architecture` to pull, unless [`Store::addon_image`] can give one that runs there.
    pub fn published_addon_image(&self, addon: &str, architecture: &str) -> Result<Option<String>> {
        let is_cached = self.folder("addons")?.join(archive_name(addon)?).exists();
        if architecture == ADDON_ARCHITECTURE && (is_cached || ensure_buildable(architecture).is_ok()) {
            return Ok(None);
        }
        let tag =
            if addon == "traefik" { format!("v{}", TRAEFIK.version()) } else { REGISTRY_TAG.to_owned() };
        Ok(Some(format!("docker.io/library/{addon}:{tag}")))
    }

    /// An OCI archive of the amd64 image for `traefik` or `registry`, named by [`addon_image_name`].
    pub fn addon_image(&self, addon: &str, reporter: &dyn Reporter) -> Result<PathBuf> {
        let (name, file) = (addon_image_name(addon)?, archive_name(addon)?);
        self.make_once("addons", &file, &format!("Building {name} (first use only)"), reporter, |job| {
            ensure_buildable(ADDON_ARCHITECTURE)?;
            let archive = job.work.path().join("image.tar");
            let write = if addon == "traefik" { write_traefik } else { write_registry };
            write(job, &name, &archive)?;
            Ok(archive)
        })
    }

    /// The cached Debian trees that hold pasta, for a cluster whose own image lacks it.
    pub fn pasta_roots(&self) -> Result<Vec<PathBuf>> {
        let images =
            self.images()?.into_iter().filter(|image| image.architecture == crate::host_architecture());
        let roots = [self.folder("tools")?.join(PASTA)].into_iter().chain(images.map(|image| image.rootfs));
        Ok(roots.filter(|root| root.join("usr/bin").join(PASTA).exists()).collect())
    }

    /// Fetches pasta, unless the host or the cache has it.
    pub fn ensure_pasta(&self, reporter: &dyn Reporter) -> Result<()> {
        if skiff_process::find(PASTA).is_none() && self.pasta_roots()?.is_empty() {
            ensure_buildable(crate::host_architecture())?;
            self.make_once("tools", PASTA, "Fetching pasta", reporter, |job| debian_tree(job, "passt"))?;
        }
        Ok(())
    }

    /// The cached `folder/file`; if there is none, `make` produces it in its job's scratch folder.
    fn make_once(
        &self,
        folder: &str,
        file: &str,
        doing: &str,
        reporter: &dyn Reporter,
        make: impl FnOnce(&Job<'_>) -> Result<PathBuf>,
    ) -> Result<PathBuf> {
        let path = self.folder(folder)?.join(file);
        if path.exists() {
            return Ok(path);
        }
        let work = Work::begin(self, file, file, reporter)?;
        if !path.exists() {
            let made = step(reporter, doing, || make(&Job::new(self, &work, reporter)));
            let made = made.map_err(|error| explained(&format!("cannot make {file}"), error))?;
            work.flush()?;
            fs_err::rename(made, &path)?;
        }
        Ok(path)
    }
}

fn take_program(job: &Job<'_>, package: &Package, name: &str) -> Result<PathBuf> {
    let folder = job.scratch("programs")?;
    conda::unpack(job, package, &|program| program == name, &folder)?;
    conda::forget(job, &[package])?;
    ensure!(folder.join(name).is_file(), "{} holds no {name}", package.file);
    Ok(folder.join(name))
}

/// A Debian tree with `package` and what [`Packer`] needs.
fn debian_tree(job: &Job<'_>, package: &str) -> Result<PathBuf> {
    let root = job.work.path().join("debian");
    debian::extract(job, pins::ARCHITECTURE, &["base-files", "ca-certificates", package], &root)?;
    userland::trust_roots(&root)?;
    userland::normalize(&root)?;
    // apt's downloads, and its options, which can hold a proxy's password.
    ["var", "etc/apt"].iter().try_for_each(|path| crate::tree::remove(&root.join(path)))?;
    Ok(root)
}

fn write_traefik(job: &Job<'_>, name: &str, to: &Path) -> Result<()> {
    let (program, root) =
        job.both(|| take_program(job, &TRAEFIK, "traefik"), || debian_tree(job, "libc6"))?;
    let packer = Packer::new(&root, ADDON_ARCHITECTURE)?;
    let mut layer = Layer::default();
    packer.place(&mut layer, "usr/local/bin/traefik", &program)?;
    packer.write(name, json!({ "Entrypoint": ["traefik"] }), layer, to)
}

fn write_registry(job: &Job<'_>, name: &str, to: &Path) -> Result<()> {
    let root = debian_tree(job, "docker-registry")?;
    let packer = Packer::new(&root, ADDON_ARCHITECTURE)?;
    let mut layer = Layer::default();
    packer.place(&mut layer, "usr/local/bin/registry", &root.join("usr/bin/docker-registry"))?;
    layer.text("etc/docker/registry/config.yml", REGISTRY_CONFIG);
    layer.directory("var/lib/registry", 0o755);
    let runtime = json!({ "Entrypoint": ["registry"], "Cmd": ["serve", "/etc/docker/registry/config.yml"] });
    packer.write(name, runtime, layer, to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_built_image_is_offered_only_to_nodes_that_can_run_it() {
        let cache = tempfile::tempdir().unwrap();
        let store = Store::new(cache.path());
        for (addon, published) in
            [("traefik", "docker.io/library/traefik:v3.7.1"), ("registry", "docker.io/library/registry:2")]
        {
            fs_err::write(store.folder("addons").unwrap().join(archive_name(addon).unwrap()), "").unwrap();
            assert_eq!(store.published_addon_image(addon, "amd64").unwrap(), None);
            assert_eq!(store.published_addon_image(addon, "arm64").unwrap().unwrap(), published);
        }
    }
}
