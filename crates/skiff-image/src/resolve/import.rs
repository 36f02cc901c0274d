//! Unpacking a node image from a registry or an engine into the cache.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use skiff_oci::download::{Expected, download};
use skiff_oci::http::block_on;
use skiff_oci::remote::Repository;
use skiff_process::{Reporter, step};

use crate::download::progress;
use crate::failure::{explained, wrong_architecture};
use crate::oci::{self, Config, Index, Manifest, apply_layer};
use crate::store::{Record, Work, key};
use crate::{Digest, Engine, EngineImage, Image, Reference, Store, login, tree};

/// As in Docker.
const LAYERS_AT_ONCE: usize = 3;

/// One image on its way into the cache.
struct Import<'a> {
    store: &'a Store,
    work: Work,
    name: String,
    architecture: &'a str,
}

impl<'a> Import<'a> {
    fn begin(
        store: &'a Store,
        reference: &Reference,
        architecture: &'a str,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let name = reference.to_string();
        let work = Work::begin(store, &key(&name, architecture), &name, reporter)?;
        Ok(Self { store, work, name, architecture })
    }

    /// Names the image `id`, after `unpack` has filled its tree if the cache lacks it.
    fn finish(&self, id: &Digest, unpack: impl FnOnce(&Path) -> Result<()>) -> Result<Image> {
        let Self { store, work, name, architecture } = self;
        if store.by_id(id.hex())?.is_some() {
            return store.add_name(work, name, architecture, id.hex());
        }
        let root = work.rootfs()?;
        unpack(&root)?;
        let inside = |path: &str| anyhow::Ok(root.join(tree::resolve(&root, Path::new(path))?.path));
        let version = std::fs::read_to_string(inside("kind/version")?).ok();
        let version = version.context("it is not a node image: it has no /kind/version")?;
        if let Some(found) =
            oci::architecture_of(&inside("usr/bin/kubelet")?).filter(|found| found != architecture)
        {
            bail!(wrong_architecture(
                &format!("the kubelet in {name}"),
                &format!("linux/{found}"),
                architecture
            ));
        }
        let record = Record {
            name: name.clone(),
            id: id.hex().to_owned(),
            kubernetes_version: version.trim().to_owned(),
            architecture: (*architecture).to_owned(),
            recipe: None,
        };
        store.commit(work, &record)
    }
}

impl Store {
    /// Fetches `reference` from its registry, unless another skiff has done so meanwhile.
    pub(super) fn pull(
        &self,
        reference: &Reference,
        architecture: &str,
        reporter: &dyn Reporter,
    ) -> Result<Image> {
        let import = Import::begin(self, reference, architecture, reporter)?;
        if let Some(image) = self.by_name(&import.name, architecture)? {
            return Ok(image);
        }
        let pulled = step(reporter, &format!("Pulling {reference}"), || {
            let folder = import.work.path();
            let manifest = block_on(reporter, async {
                let repository = login::repository(reference, reporter).await?;
                let manifest = manifest_for(&repository, reference, architecture).await?;
                if self.by_id(manifest.config.digest.hex())?.is_none() {
                    download_layers(&repository, &manifest, folder, reporter).await?;
                }
                Ok(manifest)
            })?;
            import.finish(&manifest.config.digest, |root| {
                for number in 0..manifest.layers.len() {
                    reporter.detail(&format!("unpacking layer {} of {}", number + 1, manifest.layers.len()));
                    let file = folder.join(number.to_string());
                    apply_layer(fs_err::File::open(&file)?, root, reporter)?;
                    fs_err::remove_file(file)?;
                }
                Ok(())
            })
        });
        pulled.map_err(|error| explained(&format!("cannot pull {reference}"), error))
    }

    /// Copies `image` out of `engine`, and names it `reference`.
    pub(super) fn import_from(
        &self,
        engine: &Engine,
        image: &EngineImage,
        reference: &Reference,
        reporter: &dyn Reporter,
    ) -> Result<Image> {
        let architecture = &image.platform.architecture;
        let id = Digest::of(format!("{} {architecture}", image.id).as_bytes());
        let copied = Import::begin(self, reference, architecture, reporter)?.finish(&id, |root| {
            step(reporter, &format!("Copying {} from {engine}", image.name), || {
                let archive = engine.save(image, architecture, self, reporter)?;
                for layer in archive.images.iter().take(1).flat_map(|image| &image.layers) {
                    apply_layer(archive.blob(&layer.digest)?, root, reporter)?;
                }
                Ok(())
            })
        });
        copied.map_err(|error| explained(&format!("cannot copy {} from {engine}", image.name), error))
    }
}

/// Saves the layers in `folder`, under their numbers.
async fn download_layers(
    repository: &Repository,
    manifest: &Manifest,
    folder: &Path,
    reporter: &dyn Reporter,
) -> Result<()> {
    let progress = &progress("its layers", reporter);
    let downloads = manifest.layers.iter().enumerate().map(async |(number, layer)| {
        let expected = Expected { digest: Some(&layer.digest), limit: layer.size };
        let file = fs_err::File::create(folder.join(number.to_string()))?;
        download(async |offset| repository.blob(&layer.digest, offset).await, expected, file, progress).await
    });
    futures::stream::iter(downloads).buffer_unordered(LAYERS_AT_ONCE).try_collect().await
}

/// The manifest of `reference` for `architecture`, found before any layer is downloaded.
pub async fn manifest_for(
    repository: &Repository,
    reference: &Reference,
    architecture: &str,
) -> Result<Manifest> {
    let mut document = repository.manifest(reference.selector()).await?;
    let wrong = |found: &str| wrong_architecture(&reference.to_string(), found, architecture);
    if let Ok(index) = serde_json::from_slice::<Index>(&document) {
        let chosen = index.entry_for(architecture).ok_or_else(|| wrong(&index.platforms()))?;
        document = repository.manifest(chosen.digest.as_str()).await?;
    }
    let manifest: Manifest = serde_json::from_slice(&document).context("cannot understand its manifest")?;
    let config = repository.config(&manifest.config.digest).await?;
    let Config { platform, .. } =
        serde_json::from_slice(&config).context("cannot understand its configuration")?;
    ensure!(platform.is_linux_on(architecture), wrong(&platform.to_string()));
    Ok(manifest)
}
