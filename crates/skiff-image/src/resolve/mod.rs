//! Finding the node image that a cluster asks for, wherever it is.

mod import;
mod in_engine;
mod tools;
mod versions;

use anyhow::Result;
use skiff_process::{Reporter, deadline};
use skiff_spec::{Cause, Fault, stack};

pub(crate) use self::import::manifest_for;
use self::versions::published_image;
pub use self::versions::{Offer, offers};
use crate::build::{Release, node_image_name};
use crate::failure::wrong_architecture;
use crate::{Engine, Image, Reference, Store};
use skiff_oci::DOCKER_HUB;

/// The repository of the node images that the kind project publishes.
pub const PUBLISHED: &str = "kindest/node";

/// A node image, for nodes that run on `architecture`.
#[derive(Debug, Clone, Copy)]
pub struct Wanted<'a> {
    /// An image that the user named.
    pub reference: Option<&'a str>,
    /// Else one for this version or the default one: skiff's own if it has packages, else kind's.
    pub kubernetes_version: Option<&'a str>,
    pub architecture: &'a str,
}

impl Wanted<'_> {
    /// Refuses a malformed name or version, without fetching anything.
    pub fn check(&self) -> Result<()> {
        match self.reference {
            Some(name) => name.parse::<Reference>().map(drop),
            None => stack::exact_version(self.kubernetes_version).map(drop),
        }
    }
}

/// What a request comes down to.
enum Choice {
    Own(Release),
    /// With the name as the user wrote it, which is how an engine may know it.
    Named(String, Reference),
}

impl Store {
    /// The node image, unpacked: built, or taken from a local engine, the cache or a registry.
    pub fn resolve(&self, wanted: &Wanted<'_>, reporter: &dyn Reporter) -> Result<Image> {
        self.find(wanted, reporter, &Ok, &|name, reference| {
            self.obtain(name, reference, wanted.architecture, reporter)
        })
    }

    /// As [`Store::resolve`], but a build that fails is an error, and no other image takes its place.
    pub fn prepare(&self, wanted: &Wanted<'_>, reporter: &dyn Reporter) -> Result<Image> {
        match choose(wanted, reporter)? {
            Choice::Own(release) => self.node_image_of(release, reporter),
            Choice::Named(name, reference) => self.obtain(&name, &reference, wanted.architecture, reporter),
        }
    }

    /// Gives `deliver` an image that skiff has built, or else leaves it to `obtain` to get one by its name.
    fn find<T>(
        &self,
        wanted: &Wanted<'_>,
        reporter: &dyn Reporter,
        deliver: &dyn Fn(Image) -> Result<T>,
        obtain: &dyn Fn(&str, &Reference) -> Result<T>,
    ) -> Result<T> {
        let release = match choose(wanted, reporter)? {
            Choice::Own(release) => release,
            Choice::Named(name, reference) => {
                return obtain(&name, &reference).or_else(|error| {
                    deliver(self.node_image_of(substitute(wanted, &reference, error, reporter)?, reporter)?)
                });
            }
        };
        let error = match self.node_image_of(release, reporter) {
            Ok(image) => return deliver(image),
            Err(error) => error,
        };
        let is_disk_full = Fault::find(&error).is_some_and(|fault| fault.cause == Cause::DiskFull);
        if reporter.interrupted() || deadline::check().is_err() || is_disk_full {
            return Err(error);
        }
        if let Some(older) = self.by_name(&node_image_name(release.version), wanted.architecture)? {
            reporter.warn(&format!("using the {} that an older skiff built: {error:#}", older.name));
            return deliver(older);
        }
        if wanted.reference.is_some() {
            return Err(error);
        }
        let name = published_image(release.version);
        reporter
            .warn(&format!("using {PUBLISHED}:{} instead of skiff's own image: {error:#}", release.version));
        obtain(&name, &name.parse()?).or_else(|also| {
            reporter.check_interrupt()?;
            reporter.warn(&format!("{also:#}"));
            Err(error)
        })
    }

    /// A named image with the tools: from a local engine, else the cache, else its registry.
    fn obtain(
        &self,
        name: &str,
        reference: &Reference,
        architecture: &str,
        reporter: &dyn Reporter,
    ) -> Result<Image> {
        let cached = self.by_name(&reference.to_string(), architecture)?;
        let mut foreign = None;
        // An engine comes before the cache, so that an image which was built again is noticed.
        for engine in Engine::installed() {
            let Ok(Some(found)) = engine.inspect(name, reporter) else { continue };
            if !found.platform.is_linux_on(architecture) {
                foreign = Some(found.platform);
            } else if cached.is_none() || !in_engine::is_from_the_cache(&found) {
                return self.with_tools(self.import_from(&engine, &found, reference, reporter)?, reporter);
            }
        }
        let outcome = cached.map_or_else(|| self.pull(reference, architecture, reporter), Ok);
        self.with_tools(despite_foreign(outcome, name, foreign.as_ref(), architecture, reporter)?, reporter)
    }
}

/// skiff's own image wherever Kubernetes has packages, else the published one of that version.
fn choose(wanted: &Wanted<'_>, reporter: &dyn Reporter) -> Result<Choice> {
    let note_if_unknown = |version: &str| stack::note_if_unknown(version).inspect(|note| reporter.note(note));
    if let Some(name) = wanted.reference {
        let reference: Reference = name.parse()?;
        let tag = reference.tag.as_deref().unwrap_or_default();
        note_if_unknown(tag);
        // `build node-image` calls the user's own programs `latest`.
        let is_own = name == node_image_name(tag) && tag != stack::LATEST;
        let own = Release::named(Some(tag), wanted.architecture).ok().filter(|_| is_own);
        return Ok(own.map_or(Choice::Named(name.to_owned(), reference), Choice::Own));
    }
    let (version, architecture) = (stack::exact_version(wanted.kubernetes_version)?, wanted.architecture);
    note_if_unknown(&version);
    if let Ok(release) = Release::named(Some(&version), architecture) {
        return Ok(Choice::Own(release));
    }
    reporter.note(&format!(
        "Using {PUBLISHED}:{version}, because skiff has no packages of that version for {architecture}"
    ));
    let name = published_image(&version);
    Ok(Choice::Named(name.clone(), name.parse()?))
}

/// Tells the user about a local image for the platform `foreign`: as the cause if no other was found.
fn despite_foreign<T>(
    outcome: Result<T>,
    name: &str,
    foreign: Option<&crate::oci::Platform>,
    architecture: &str,
    reporter: &dyn Reporter,
) -> Result<T> {
    let Some(foreign) = foreign.filter(|_| !reporter.interrupted()) else { return outcome };
    let outcome = outcome.map_err(|error| {
        wrong_architecture(name, &foreign.to_string(), architecture).evidence(format!("{error:#}"))
    })?;
    reporter
        .note(&format!("Adapted to wrong-architecture: the local {name} is for {foreign}; using the one for linux/{architecture}"));
    Ok(outcome)
}

/// The release to build in place of a published node image that could not be had; else `error`. A version
/// that was asked for by number is never replaced.
fn substitute(
    wanted: &Wanted<'_>,
    reference: &Reference,
    error: anyhow::Error,
    reporter: &dyn Reporter,
) -> Result<Release> {
    reporter.check_interrupt()?;
    if wanted.reference.is_none() {
        let version = reference.tag.as_deref().unwrap_or_default();
        return Err(error.context(format!(
            "cannot get Kubernetes {version}; `skiff get versions` lists the known versions"
        )));
    }
    let architecture = wanted.architecture;
    let is_published = reference.registry == DOCKER_HUB && reference.repository == PUBLISHED;
    let tag = reference.tag.as_deref().filter(|_| is_published);
    let Some((tag, release)) = tag.and_then(|tag| Some((tag, Release::of_same_minor(tag, architecture)?)))
    else {
        return Err(error);
    };
    reporter.debug(1, &format!("{error:#}"));
    reporter.note(&format!(
        "{PUBLISHED}:{tag} cannot be pulled for linux/{architecture}; using {}, built from packages, instead",
        node_image_name(release.version)
    ));
    Ok(release)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_matters_only_where_no_image_is_named() {
        let passes = |reference, version| {
            Wanted { reference, kubernetes_version: Some(version), architecture: "amd64" }.check().is_ok()
        };
        assert!(passes(None, "1.33") && passes(None, "1.99") && passes(Some("kindest/node:v1.99.0"), "new"));
        assert!(!passes(None, "new") && !passes(Some("Node:1"), "1.33"));
    }
}
