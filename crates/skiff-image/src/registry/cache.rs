//! The pull-through cache.
//!
//! It never has credentials, so it only ever holds what a registry shows to everybody. Whatever it cannot
//! answer, containerd fetches from the registry itself, with the pod's credentials.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::shelf::{Claim, Shelf};
use super::wire::{Found, Kind, Request};
use crate::download::{Mismatch, copy_checked};
use crate::http::is_on_loopback;
use crate::remote::{Endpoint, Refused, Repository};
use crate::{Digest, Reference, oci};

/// How long to wait for another node's download. containerd waits 30 s for an answer to begin.
const PATIENCE: Duration = Duration::from_secs(25);
const POLL: Duration = Duration::from_millis(50);
const OPEN_REPOSITORIES: usize = 16;
const BLOB: &str = "application/octet-stream";

pub struct Cache {
    shelf: Shelf,
    /// Connections and tokens, kept from a pull's first request for its later ones.
    repositories: Mutex<HashMap<String, Arc<Repository>>>,
}

impl Cache {
    pub fn new(folder: &Path) -> Self {
        Self { shelf: Shelf::new(folder), repositories: Mutex::default() }
    }

    /// Brings the cache within its size limit.
    pub fn trim(&self) -> Result<()> {
        self.shelf.make_room(0).map(drop).context("cannot trim the cache")
    }

    /// Answers `request`, which containerd would have sent to `endpoints`, if it can, and says whether it did.
    pub fn answer(&self, request: &Request, endpoints: &[Endpoint], to: &mut dyn Write) -> Result<bool> {
        let reference = &request.reference;
        // Loopback is a different registry in each cluster.
        let Some((endpoint, fallbacks)) = endpoints.split_first().filter(|(it, _)| !is_on_loopback(&it.api))
        else {
            return Ok(false);
        };
        let pull = Pull { cache: self, shelf: &self.shelf, request, reference, endpoint, fallbacks };
        match (request.kind, &reference.digest) {
            (Kind::Manifest, _) => pull.answer_manifest(to),
            (Kind::Blob, Some(digest)) if request.wants_body => pull.answer_blob(digest, to),
            (Kind::Blob, _) => Ok(false),
        }
    }
}

/// One request, and where containerd would have sent it.
struct Pull<'a> {
    cache: &'a Cache,
    shelf: &'a Shelf,
    request: &'a Request,
    reference: &'a Reference,
    endpoint: &'a Endpoint,
    fallbacks: &'a [Endpoint],
}

impl Pull<'_> {
    /// A pull begins with HEAD, so that is when the registry is asked; GET follows, by digest.
    fn answer_manifest(&self, to: &mut dyn Write) -> Result<bool> {
        let settled = self.reference.digest.as_ref().filter(|_| self.request.wants_body);
        let manifest = settled.and_then(|digest| self.shelf.read(digest)).or_else(|| self.manifest());
        let Some(manifest) = manifest else { return Ok(false) };
        let Some(media_type) = oci::media_type_of(&manifest) else { return Ok(false) };
        let found = Found { media_type, digest: &Digest::of(&manifest), size: manifest.len() as u64 };
        found.send(self.request, manifest.as_slice(), to).map(|()| true)
    }

    /// What the registry has under the name now; while it is down, what it had last.
    fn manifest(&self) -> Option<Vec<u8>> {
        let name = format!("{} {}", self.endpoint.api, self.reference);
        let remember =
            |digest: Option<&Digest>| log(self.reference, self.shelf.set_last_digest(&name, digest));
        match self.current_manifest() {
            Ok(manifest) => {
                remember(Some(&Digest::of(&manifest)));
                Some(manifest)
            }
            Err(error) if error.is::<Refused>() => {
                remember(None);
                None
            }
            Err(error) => {
                eprintln!("{}: {error:#}", self.reference);
                let digest = self.reference.digest.clone().or_else(|| self.shelf.last_digest(&name))?;
                // A later host that is up has a fresher answer, which containerd then fetches itself.
                let is_last_resort = || !self.fallbacks.iter().any(|other| self.connect(other).is_up());
                self.shelf.read(&digest).filter(|_| is_last_resort())
            }
        }
    }

    fn current_manifest(&self) -> Result<Vec<u8>> {
        let (repository, selector) = (self.repository(), self.reference.selector());
        let digest = repository.digest_of(selector)?;
        let digest = self.reference.digest.as_ref().or(digest.as_ref());
        if let Some(kept) = digest.and_then(|digest| self.shelf.read(digest)) {
            return Ok(kept);
        }
        let manifest = repository.manifest(digest.map_or(selector, Digest::as_str))?;
        log(self.reference, self.shelf.keep(&manifest));
        Ok(manifest)
    }

    /// From the shelf, else from the registry. While another node downloads the blob, this waits for it.
    fn answer_blob(&self, digest: &Digest, to: &mut dyn Write) -> Result<bool> {
        let started = Instant::now();
        let mut claim = None;
        loop {
            // Also after claiming: the other node may have finished just before.
            if let Some(file) = self.shelf.open(digest) {
                drop(claim);
                return self.send_kept(digest, file, to).map(|()| true);
            }
            if let Some(claim) = claim {
                return self.relay(digest, claim, to);
            }
            if self.request.offset > 0 || started.elapsed() > PATIENCE {
                return Ok(false);
            }
            let Some(claimed) = log(self.reference, self.shelf.claim(digest)) else { return Ok(false) };
            claim = claimed;
            if claim.is_none() {
                std::thread::sleep(POLL);
            }
        }
    }

    /// Sends a blob from the shelf. One that has rotted is removed, so that containerd's next try succeeds.
    fn send_kept(&self, digest: &Digest, file: File, to: &mut dyn Write) -> Result<()> {
        let found = Found { media_type: BLOB, digest, size: file.metadata()?.len() };
        if self.request.offset > 0 {
            return found.send(self.request, file, to);
        }
        found.write_head(0, to)?;
        let sent = copy_checked(file, to, digest, |_| Ok(()));
        if sent.as_ref().is_err_and(anyhow::Error::is::<Mismatch>) {
            self.shelf.discard(digest)?;
        }
        sent
    }

    /// Passes a blob on as it arrives, and keeps it if it is intact.
    fn relay(&self, digest: &Digest, mut claim: Claim, to: &mut dyn Write) -> Result<bool> {
        let Some(response) = log(self.reference, self.repository().blob(digest)) else { return Ok(false) };
        let Some(size) = response.body().content_length() else { return Ok(false) };
        if log(self.reference, self.shelf.make_room(size)) != Some(true) {
            claim.give_up();
        }
        Found { media_type: BLOB, digest, size }.write_head(0, to)?;
        copy_checked(response.into_body().into_reader(), Tee { claim: &mut claim, to }, digest, |_| Ok(()))?;
        claim.complete().context("cannot keep the blob")?;
        // Other downloads may have taken the same room.
        self.cache.trim().map(|()| true)
    }

    /// Each pull gets a new client, which reads the node's authorities again.
    fn repository(&self) -> Arc<Repository> {
        let mut open = self.cache.repositories.lock().unwrap_or_else(PoisonError::into_inner);
        let key = format!("{} {}/{}", self.endpoint.api, self.reference.registry, self.reference.repository);
        if open.len() > OPEN_REPOSITORIES {
            open.clear();
        }
        if !self.request.wants_body {
            open.remove(&key);
        }
        Arc::clone(open.entry(key).or_insert_with(|| Arc::new(self.connect(self.endpoint))))
    }

    fn connect(&self, endpoint: &Endpoint) -> Repository {
        Repository::anonymous(endpoint, &self.reference.repository)
    }
}

/// The value of `outcome`. A failure only costs the use of the cache, so it is logged.
fn log<T>(reference: &Reference, outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| eprintln!("{reference}: {error:#}")).ok()
}

/// Writes to the shelf and to containerd at once.
struct Tee<'a> {
    claim: &'a mut Claim,
    to: &'a mut dyn Write,
}

impl Write for Tee<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.claim.append(bytes);
        self.to.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}
