//! The images that came with the node.

use std::path::Path;

use anyhow::Result;

use super::request::{Kind, Request};
use super::response::{self, Response};
use crate::{Archive, ArchivedImage, Descriptor, UNPACKED_LAYERS, tree};

pub struct Preloaded(Vec<Archive>);

impl Preloaded {
    /// Opens `<folder>/<group>/*.tar`. A node image need not have the folders.
    pub fn open(folders: &[&Path]) -> Result<Self> {
        let mut archives = Vec::new();
        for folder in folders.iter().filter(|folder| folder.is_dir()) {
            for group in
                tree::children(folder)?.iter().filter(|it| it.is_dir() && !it.ends_with(UNPACKED_LAYERS))
            {
                for file in
                    tree::children(group)?.iter().filter(|it| it.extension().is_some_and(|it| it == "tar"))
                {
                    archives.push(Archive::open_preloaded(file)?);
                }
            }
        }
        Ok(Self(archives))
    }

    /// The answer to `request`, if it is for one of these images.
    pub fn answer(&'static self, request: &Request) -> Result<Option<Response>> {
        for archive in &self.0 {
            if let Some(blob) = archive.images.iter().find_map(|image| requested(image, request)) {
                return response::from_reader(request, blob, archive.blob(&blob.digest)?).map(Some);
            }
        }
        Ok(None)
    }
}

fn requested<'a>(image: &'a ArchivedImage, request: &Request) -> Option<&'a Descriptor> {
    let reference = &request.reference;
    let repository = format!("{}/{}:", reference.registry, reference.repository);
    let mut tags = image.names.iter().filter_map(|name| name.strip_prefix(&repository)).peekable();
    tags.peek()?;
    match (request.kind, &reference.digest) {
        (Kind::Manifest, None) => tags.any(|tag| tag == reference.selector()).then_some(image.target()),
        (_, digest) => image.blobs().find(|blob| Some(&blob.digest) == digest.as_ref()),
    }
}
