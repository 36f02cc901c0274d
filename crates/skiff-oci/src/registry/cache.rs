//! The pull-through cache.
//!
//! It never has credentials, so it only ever holds what a registry shows to everybody. Whatever it cannot
//! answer, containerd fetches from the registry itself, with the pod's credentials.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::TryStreamExt;
use tokio::time::Instant;
use tracing::warn;

use super::cache_dir::{CacheDir, PartialBlob};
use super::request::{Kind, Request};
use super::response::{self, Response};
use crate::digest::{Hasher, Mismatch};
use crate::http::is_on_loopback;
use crate::remote::{Endpoint, Refused, Repository};
use crate::{Descriptor, Digest, Reference};

/// How long to wait for another node's download. containerd waits 30 s for an answer to begin.
const PATIENCE: Duration = Duration::from_secs(25);
const POLL: Duration = Duration::from_millis(50);
const OPEN_REPOSITORIES: usize = 16;
const BLOB: &str = "application/octet-stream";

pub struct Cache {
    dir: CacheDir,
    /// Connections and tokens, kept from a pull's first request for its later ones.
    repositories: RefCell<HashMap<String, Rc<Repository>>>,
}

impl Cache {
    pub fn new(folder: &Path) -> Self {
        Self { dir: CacheDir::new(folder), repositories: RefCell::default() }
    }

    /// Brings the cache within its size limit.
    pub fn trim(&self) {
        if let Err(error) = self.dir.make_room(0) {
            warn!("cannot trim the cache: {error:#}");
        }
    }

    /// The answer to `request`, which containerd would have sent to `endpoints`, if the cache can give one.
    pub async fn answer(
        &'static self,
        request: &Request,
        endpoints: &[Endpoint],
    ) -> Result<Option<Response>> {
        let reference = &request.reference;
        // Loopback is a different registry in each cluster.
        let Some((endpoint, fallbacks)) = endpoints.split_first().filter(|(it, _)| !is_on_loopback(&it.api))
        else {
            return Ok(None);
        };
        let pull = Pull { cache: self, dir: &self.dir, request, reference, endpoint, fallbacks };
        match (request.kind, &reference.digest) {
            (Kind::Manifest, _) => match pull.manifest().await {
                Some(manifest) => response::manifest(request, manifest),
                None => Ok(None),
            },
            (Kind::Blob, Some(digest)) if request.wants_body => pull.blob(digest).await,
            (Kind::Blob, _) => Ok(None),
        }
    }
}

/// One request, and where containerd would have sent it.
struct Pull<'a> {
    cache: &'static Cache,
    dir: &'static CacheDir,
    request: &'a Request,
    reference: &'a Reference,
    endpoint: &'a Endpoint,
    fallbacks: &'a [Endpoint],
}

impl Pull<'_> {
    /// What the registry has under the name now; while it is down, what it had last.
    async fn manifest(&self) -> Option<Vec<u8>> {
        // A pull begins with HEAD, so that is when the registry is asked. GET follows, by digest.
        let resolved = self.reference.digest.as_ref().filter(|_| self.request.wants_body);
        if let Some(cached) = resolved.and_then(|digest| self.dir.read(digest)) {
            return Some(cached);
        }
        let name = format!("{} {}", self.endpoint.api, self.reference);
        let remember = |digest: Option<&Digest>| log(self.reference, self.dir.set_last_digest(&name, digest));
        match self.current_manifest().await {
            Ok(manifest) => {
                remember(Some(&Digest::of(&manifest)));
                Some(manifest)
            }
            Err(error) if error.is::<Refused>() => {
                remember(None);
                None
            }
            Err(error) => {
                warn!("{}: {error:#}", self.reference);
                let digest = self.reference.digest.clone().or_else(|| self.dir.last_digest(&name))?;
                let cached = self.dir.read(&digest)?;
                // A later host that is up has a fresher answer, which containerd then fetches itself.
                for other in self.fallbacks {
                    if log(self.reference, self.connect(other))?.is_up().await {
                        return None;
                    }
                }
                Some(cached)
            }
        }
    }

    async fn current_manifest(&self) -> Result<Vec<u8>> {
        let (repository, selector) = (self.repository()?, self.reference.selector());
        let digest = repository.digest_of(selector).await?;
        let digest = self.reference.digest.as_ref().or(digest.as_ref());
        if let Some(cached) = digest.and_then(|digest| self.dir.read(digest)) {
            return Ok(cached);
        }
        let manifest = repository.manifest(digest.map_or(selector, Digest::as_str)).await?;
        log(self.reference, self.dir.insert(&manifest));
        Ok(manifest)
    }

    /// From the cache, else from the registry. While another node downloads the blob, this waits for it.
    async fn blob(&self, digest: &Digest) -> Result<Option<Response>> {
        let deadline = Instant::now() + PATIENCE;
        let mut partial = None;
        loop {
            // Also after taking the lock: the other node may have finished just before.
            if let Some(file) = self.dir.open(digest) {
                return self.send_cached(digest, file).map(Some);
            }
            if let Some(partial) = partial {
                return Ok(log(self.reference, self.relay(digest, partial).await));
            }
            if self.request.offset > 0 || Instant::now() > deadline {
                return Ok(None);
            }
            let Some(locked) = log(self.reference, self.dir.begin_download(digest)) else { return Ok(None) };
            partial = locked;
            if partial.is_none() {
                tokio::time::sleep(POLL).await;
            }
        }
    }

    /// A damaged blob is removed as it is sent, so that containerd's next try succeeds.
    fn send_cached(&self, digest: &Digest, file: File) -> Result<Response> {
        let blob = Descriptor::new(BLOB, (digest.clone(), file.metadata()?.len()));
        if self.request.offset > 0 {
            return response::from_reader(self.request, &blob, file);
        }
        let (dir, reference, digest) = (self.dir, self.reference.clone(), digest.clone());
        let mut verify = verifier(&blob);
        let chunks = response::chunks_of(file).inspect_ok(move |chunk| {
            if let Some(Err(mismatch)) = verify(chunk) {
                warn!("{reference}: {mismatch}");
                log(&reference, dir.remove(&digest));
            }
        });
        response::from_stream(&blob, 0, chunks)
    }

    /// Passes a blob on as it arrives, and keeps it if it is intact.
    async fn relay(&self, digest: &Digest, mut partial: PartialBlob) -> Result<Response> {
        let upstream = self.repository()?.blob(digest, 0).await?;
        let size = upstream.content_length().context("the registry does not tell the blob's size")?;
        if log(self.reference, self.dir.make_room(size)) != Some(true) {
            partial.abort();
        }
        let blob = Descriptor::new(BLOB, (digest.clone(), size));
        let (cache, reference) = (self.cache, self.reference.clone());
        let mut verify = verifier(&blob);
        let chunks = upstream.bytes_stream().map_err(io::Error::other).inspect_ok(move |chunk| {
            partial.append(chunk);
            match verify(chunk) {
                None => {}
                Some(Err(mismatch)) => warn!("{reference}: {mismatch}"),
                Some(Ok(())) => {
                    log(&reference, partial.commit().context("cannot keep the blob"));
                    // Other downloads may have taken the same room.
                    cache.trim();
                }
            }
        });
        response::from_stream(&blob, 0, chunks)
    }

    /// Each pull gets a new client, which reads the node's authorities again.
    fn repository(&self) -> Result<Rc<Repository>> {
        let mut open = self.cache.repositories.borrow_mut();
        let key = format!("{} {}/{}", self.endpoint.api, self.reference.registry, self.reference.repository);
        if let Some(repository) = open.get(&key).filter(|_| self.request.wants_body) {
            return Ok(Rc::clone(repository));
        }
        if open.len() > OPEN_REPOSITORIES {
            open.clear();
        }
        let repository = Rc::new(self.connect(self.endpoint)?);
        open.insert(key, Rc::clone(&repository));
        Ok(repository)
    }

    fn connect(&self, endpoint: &Endpoint) -> Result<Repository> {
        Repository::anonymous(endpoint, &self.reference.repository)
    }
}

/// Takes the pieces of `blob` in order, and gives its verdict with the last. hyper does not read a body on to its
/// end once it has sent the stated length.
fn verifier(blob: &Descriptor) -> impl FnMut(&Bytes) -> Option<Result<(), Mismatch>> + use<> {
    let (blob, mut hasher) = (blob.clone(), Hasher::new());
    move |chunk| {
        hasher.update(chunk);
        (hasher.size >= blob.size).then(|| hasher.verify(&blob.digest))
    }
}

/// The value of `outcome`. A failure only costs the use of the cache, so it is logged.
fn log<T>(reference: &Reference, outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| warn!("{reference}: {error:#}")).ok()
}
