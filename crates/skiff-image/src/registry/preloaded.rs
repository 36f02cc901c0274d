//! The images that came with the node.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::wire::{Found, Kind, Request};
use crate::oci::{Archive, ArchivedImage, Descriptor};

pub struct Preloaded(Vec<Archive>);

impl Preloaded {
    /// Opens the archives anywhere under `folder`, which a node image from elsewhere does not have.
    pub fn open(folder: &Path) -> Result<Self> {
        let files = WalkDir::new(folder).into_iter().flatten().map(walkdir::DirEntry::into_path);
        let open = |path: std::path::PathBuf| {
            Archive::open(fs_err::File::open(&path)?.into(), crate::host_architecture(), folder)
                .with_context(|| format!("cannot read {}", path.display()))
        };
        let archives = files.filter(|path| path.extension().is_some_and(|it| it == "tar")).map(open);
        Ok(Self(archives.collect::<Result<_>>()?))
    }

    /// Answers `request` if it is for one of these images, and says whether it was.
    pub fn answer(&self, request: &Request, to: &mut dyn Write) -> Result<bool> {
        for archive in &self.0 {
            for image in &archive.images {
                if let Some(blob) = requested(image, request) {
                    let found = Found { media_type: &blob.media_type, digest: &blob.digest, size: blob.size };
                    found.send(request, archive.blob(&blob.digest)?, to)?;
                    return Ok(true);
                }
            }
        }
        Ok(false)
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
