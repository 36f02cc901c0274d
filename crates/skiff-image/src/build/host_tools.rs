//! Programs for the host, fetched on first use: kubectl, helm and pasta.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use skiff_oci::host_architecture;
use skiff_process::Reporter;

use super::pins::{self, Release};
use super::{TOOLS_DIR, conda, debian, ensure_buildable, userland};
use crate::store::Store;

const PASTA: &str = "pasta";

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
            "helm" => pins::HELM,
            "kubectl" => match self.kubectl_of_an_image(version)? {
                Some(kubectl) => return Ok(kubectl),
                None => Release::nearest(version)?.client,
            },
            _ => bail!("skiff provides kubectl and helm, not {name:?}"),
        };
        if !cfg!(target_os = "linux") || host_architecture() != pins::ARCHITECTURE {
            return skiff_process::find(name)
                .with_context(|| format!("skiff has no {name} for this system; install it on PATH"));
        }
        let (file, doing) =
            (format!("{name}-{}", package.version()), format!("Fetching {name} {}", package.version()));
        self.make_once("tools", &file, &doing, reporter, async |job, scratch| {
            conda::install(job, package, &[name], scratch).await?;
            ensure!(scratch.join(name).is_file(), "{} holds no {name}", package.file);
            Ok(scratch.join(name))
        })
    }

    fn kubectl_of_an_image(&self, version: &str) -> Result<Option<PathBuf>> {
        let images = self.images()?.into_iter().filter(|image| {
            cfg!(target_os = "linux")
                && image.architecture == host_architecture()
                && image.kubernetes_version.trim_start_matches('v') == version.trim_start_matches('v')
        });
        Ok(images.map(|image| image.rootfs.join("usr/bin/kubectl")).find(|kubectl| kubectl.is_file()))
    }

    /// The cached trees that hold `usr/bin/pasta` and its libraries, for this machine.
    pub fn pasta_roots(&self) -> Result<Vec<PathBuf>> {
        let mut roots = vec![self.folder("tools")?.join(PASTA)];
        roots.extend(self.cached_base(host_architecture())?.map(|base| base.rootfs));
        for image in self.images()?.into_iter().filter(|image| image.architecture == host_architecture()) {
            roots.extend([image.rootfs.join(TOOLS_DIR), image.rootfs]);
        }
        roots.retain(|root| root.join("usr/bin").join(PASTA).exists());
        Ok(roots)
    }

    /// Fetches pasta, unless the host or the cache has it.
    pub fn ensure_pasta(&self, reporter: &dyn Reporter) -> Result<()> {
        if skiff_process::find(PASTA).is_some() || !self.pasta_roots()?.is_empty() {
            return Ok(());
        }
        ensure_buildable(host_architecture())?;
        self.make_once("tools", PASTA, "Fetching pasta", reporter, async |job, scratch| {
            let (root, packages) = (scratch.join("root"), ["base-files", "mawk", "passt"]);
            debian::install(job, host_architecture(), &packages, &root, userland::is_wanted).await?;
            userland::normalize(&root)?;
            Ok(root)
        })?;
        Ok(())
    }
}
