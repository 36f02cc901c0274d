//! The images of a Docker or Podman engine, by way of its client.

mod usage;

use anyhow::{Context, Result};
use serde::Deserialize;
use skiff_engine::{Call, Client, Refusal};
use skiff_process::{LONG, Reporter};

pub use self::usage::IMAGE_CACHE_VOLUME;
pub(crate) use self::usage::Stored;
use crate::oci::{Archive, Platform};
use crate::{Image, Reference, Store};

/// The image store of an engine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Engine(pub Client);

/// An image that an engine has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EngineImage {
    /// The name that it was asked for by.
    pub name: String,
    pub id: String,
    pub platform: Platform,
    pub tags: Vec<String>,
}

impl EngineImage {
    /// The complete names under which a pod would ask for it.
    pub fn names(&self) -> Vec<String> {
        let complete = |name: &str| Some(name.parse::<Reference>().ok()?.to_string());
        let tags = self.tags.iter().filter_map(|tag| complete(tag));
        let is_tagged_so = complete(&self.name).is_some_and(|name| tags.clone().any(|tag| tag == name));
        let hex = |id: &str| id.trim_start_matches("sha256:").to_owned();
        if !is_tagged_so && hex(&self.id).starts_with(&hex(&self.name)) {
            return tags.collect();
        }
        // Podman files `app` under `localhost/app`, and its users write either.
        let podman_name = complete(&format!("localhost/{}", self.name));
        complete(&self.name).into_iter().chain(tags.filter(|tag| Some(tag) == podman_name.as_ref())).collect()
    }
}

impl std::fmt::Display for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.name())
    }
}

impl Engine {
    /// `program` is `docker` or `podman`.
    pub fn new(program: &str) -> Self {
        Self(if program == Client::Podman.name() { Client::Podman } else { Client::Docker })
    }

    /// The engines whose command is on `PATH`, Docker first. They need not be running.
    pub fn installed() -> Vec<Self> {
        Client::ALL.into_iter().filter(|client| client.is_installed()).map(Self).collect()
    }

    pub(crate) fn call<'a>(&self, arguments: &[&str], reporter: &'a dyn Reporter) -> Call<'a> {
        self.0.call(arguments).interruptible(reporter)
    }

    /// The architecture of the machine that runs the containers, which need not be this one.
    pub fn architecture(&self, reporter: &dyn Reporter) -> Result<String> {
        reporter.check_interrupt()?;
        self.0.architecture()
    }

    /// The image called `name`, if the engine has it. Never pulls.
    pub fn inspect(&self, name: &str, reporter: &dyn Reporter) -> Result<Option<EngineImage>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Inspected {
            id: String,
            architecture: Option<String>,
            os: Option<String>,
            repo_tags: Option<Vec<String>>,
        }
        let found: Vec<Inspected> = match self.call(&["image", "inspect", "--", name], reporter).json() {
            Err(error) if Refusal::Missing.is_in(&error) => return Ok(None),
            found => found?,
        };
        Ok(found.into_iter().next().map(|found| EngineImage {
            name: name.to_owned(),
            id: found.id,
            platform: Platform {
                architecture: found.architecture.unwrap_or_default(),
                os: found.os.unwrap_or_default(),
                variant: None,
            },
            tags: found.repo_tags.unwrap_or_default(),
        }))
    }

    /// Saves `image` into a nameless file in the cache, choosing `architecture` where it has several.
    pub fn save(
        &self,
        image: &EngineImage,
        architecture: &str,
        store: &Store,
        reporter: &dyn Reporter,
    ) -> Result<Archive> {
        let spool = store.spool()?;
        let file = tempfile::tempfile_in(&spool)?;
        reporter.detail(&format!("reading {} from {self}", image.name));
        self.call(&["save", "--", &image.name], reporter).deadline(LONG).fill(&file)?;
        Archive::open(file, architecture, &spool)
            .with_context(|| format!("cannot read what `{self} save` wrote"))
    }

    pub(crate) fn pull(&self, name: &str, architecture: &str, reporter: &dyn Reporter) -> Result<()> {
        let platform = format!("linux/{architecture}");
        self.call(&["pull", "--quiet", "--platform", &platform, "--", name], reporter).deadline(LONG).run()
    }

    pub(crate) fn load(&self, image: &Image, reporter: &dyn Reporter) -> Result<()> {
        self.call(&["load"], reporter).deadline(LONG).feed(&|to| image.write_archive(to))
    }

    pub(crate) fn tag(&self, id: &str, name: &str, reporter: &dyn Reporter) -> Result<()> {
        self.call(&["tag", "--", id, name], reporter).run()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(asked: &str, tags: &[&str]) -> Vec<String> {
        let tags = tags.iter().map(ToString::to_string).collect();
        EngineImage {
            name: asked.to_owned(),
            id: "sha256:cafe01".to_owned(),
            platform: Platform::default(),
            tags,
        }
        .names()
    }

    #[test]
    fn an_image_is_loaded_under_the_name_that_was_asked_for() {
        assert_eq!(names("app", &["app:latest", "app:old"]), ["docker.io/library/app:latest"]);
        assert_eq!(names("app:1", &["localhost/app:1"]), ["docker.io/library/app:1", "localhost/app:1"]);
        assert_eq!(names("cafe", &["cafe:latest", "app:1"]), ["docker.io/library/cafe:latest"]);
    }

    #[test]
    fn an_id_brings_all_its_tags() {
        assert_eq!(names("cafe01", &["team/a:1", "b:2"]), ["docker.io/team/a:1", "docker.io/library/b:2"]);
    }
}
