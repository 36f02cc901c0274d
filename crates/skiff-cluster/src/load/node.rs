//! The containerd of one running node.

use std::collections::BTreeSet;
use std::fs::File;

use anyhow::{Context, Result, ensure};
use skiff_image::oci::{Archive, ArchivedImage, Descriptor};
use skiff_image::{Digest, Reference};
use skiff_process::{LONG, Reporter};
use skiff_provider::Files;
use skiff_spec::layout;
use skiff_spec::protocol::{
    AdoptLayers, DiscardLayers, ExportImages, FetchLayers, ImportImages, ListImages, ListLayers, ReceiveBlob,
    RegisterBlob,
};

use super::inventory::Inventory;
use crate::NodeClient;

/// A smaller layer is sent as quickly as it is linked.
const LINK_ABOVE: u64 = 1 << 20;

pub struct Node<'a> {
    pub name: &'a str,
    /// As it was when the node was opened.
    pub inventory: Inventory,
    pub client: NodeClient<'a>,
    provider: &'a dyn Files,
    reporter: &'a dyn Reporter,
}

impl<'a> Node<'a> {
    pub fn open(provider: &'a dyn Files, name: &'a str, reporter: &'a dyn Reporter) -> Result<Self> {
        let client = NodeClient::new(provider, name).reporting_to(reporter);
        let images = client.call(ListImages).with_context(|| {
            format!("cannot list the images of {name} (is the cluster running? see `skiff status`)")
        })?;
        Ok(Self { name, inventory: images.into(), client, provider, reporter })
    }

    /// Sends `images` without the layers that the node has. Nobody checks those that are large against their digests.
    pub fn import(&self, archive: &Archive, images: &[ArchivedImage]) -> Result<()> {
        self.import_placing(archive, images, |layer| {
            let request = ReceiveBlob { digest: layer.digest.to_string(), size: layer.size };
            self.client.within(LONG).upload(request, &|to| {
                // Larger writes take fewer turns with the reader.
                std::io::copy(
                    &mut std::io::BufReader::with_capacity(1 << 20, archive.blob(&layer.digest)?),
                    to,
                )?;
                Ok(())
            })
        })
    }

    /// As [`Node::import`], with links to the layers of `source`, which has `images`, in place of copies.
    pub fn import_beside(&self, source: &Self, archive: &Archive, images: &[ArchivedImage]) -> Result<()> {
        self.import_placing(archive, images, |layer| self.link(source, layer))
    }

    /// `place` puts a large layer among containerd's blobs.
    fn import_placing(
        &self,
        archive: &Archive,
        images: &[ArchivedImage],
        place: impl Fn(&Descriptor) -> Result<()>,
    ) -> Result<()> {
        let mut present = self.inventory.blobs.clone();
        for layer in images.iter().flat_map(|image| &image.layers).filter(|layer| layer.size > LINK_ABOVE) {
            if !present.contains(&layer.digest) {
                match place(layer) {
                    Ok(()) => drop(present.insert(layer.digest.clone())),
                    Err(error) => self.reporter.debug(1, &format!("{} gets a copy: {error:#}", self.name)),
                }
            }
        }
        if present == self.inventory.blobs {
            return self.import_without(&present, archive, images);
        }
        // Until an image names a layer, containerd's garbage collector may take it.
        let linked = self.import_without(&present, archive, images);
        let now = Self::open(self.provider, self.name, self.reporter)?;
        if linked.is_ok() && images.iter().all(|image| now.inventory.has_blobs_of(image)) {
            return Ok(());
        }
        now.import_without(&now.inventory.blobs, archive, images)
    }

    fn link(&self, source: &Self, layer: &Descriptor) -> Result<()> {
        let file = format!("{}/sha256/{}", layout::CONTAINERD_BLOBS, layer.digest.hex());
        self.provider.link(source.name, self.name, &file)?;
        self.client.within(LONG).call(RegisterBlob { digest: layer.digest.to_string(), size: layer.size })
    }

    fn import_without(
        &self,
        blobs: &BTreeSet<Digest>,
        archive: &Archive,
        images: &[ArchivedImage],
    ) -> Result<()> {
        self.client
            .within(LONG)
            .upload(ImportImages { unpack: false }, &|to| archive.write(images, blobs, to))
    }

    /// Has containerd unpack `images`, which the node has. Otherwise it does so when a pod first needs one.
    pub fn unpack(&self, archive: &Archive, images: &[ArchivedImage]) -> Result<()> {
        let layers =
            images.iter().flat_map(|image| &image.layers).map(|layer| layer.digest.clone()).collect();
        self.client
            .within(LONG)
            .upload(ImportImages { unpack: true }, &|to| archive.write(images, &layers, to))
    }

    /// Gives `image` copies of the layers that `source` has unpacked, which is quicker than unpacking them.
    pub fn copy_layers(&self, source: &Self, image: &ArchivedImage) -> Result<()> {
        let id = image.config.digest.to_string();
        let list = |node: &Self| node.client.call(ListLayers { id: id.clone() });
        let (layers, own) = (list(source)?, list(self)?.len());
        ensure!(layers.len() == image.layers.len(), "{} has not unpacked it", source.name);
        let dir = format!("{}/{:x}", layout::ARRIVING_LAYERS, fastrand::u64(..));
        let lacking = layers.iter().enumerate().skip(own);
        let lacking: Vec<_> = lacking.map(|(place, tree)| (tree.clone(), format!("{dir}/{place}"))).collect();
        let copy = || {
            self.provider.copy_trees(source.name, self.name, &lacking)?;
            ensure!(list(source)? == layers, "it was removed from {} meanwhile", source.name);
            Ok(())
        };
        let client = self.client.within(LONG);
        match copy() {
            Ok(()) => client.call(AdoptLayers { id, dir }),
            failed => failed.and(client.call(DiscardLayers { dir })),
        }
    }

    /// Gets the layers of the image `name` back, which containerd has dropped after unpacking them.
    pub fn fetch_layers(&self, name: &str) -> Result<()> {
        let exact = Reference { tag: None, digest: self.inventory.digest_of(name).cloned(), ..name.parse()? };
        let fetched = self.client.within(LONG).call(FetchLayers { reference: exact.to_string() });
        fetched.with_context(|| format!("{} kept {name} only unpacked, and cannot pull it again", self.name))
    }

    /// Replaces the contents of `to` with an OCI archive of the images `names`.
    pub fn export(&self, names: Vec<String>, to: &File) -> Result<()> {
        self.client.within(LONG).download(ExportImages { names }, to)
    }
}
