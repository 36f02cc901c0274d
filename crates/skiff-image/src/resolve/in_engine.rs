//! Getting a node image into the engine that will run it.

use anyhow::{Context, Result, bail};
use skiff_process::{Reporter, step};

use super::{Wanted, despite_foreign};
use crate::build::node_image_name;
use crate::failure::{explained, wrong_architecture};
use crate::store::{Work, key};
use crate::{Engine, EngineImage, Image, Reference, Store};

/// How engines say that a registry has the image, but not for the platform that was asked for.
const NO_SUCH_PLATFORM: [&str; 4] = [
    "no matching manifest",
    "no match for platform",
    "does not match the specified platform",
    "no image found in",
];

impl Store {
    /// The node image in `engine`: there already, loaded from the cache, built, or pulled by the engine.
    pub fn resolve_in(
        &self,
        engine: &Engine,
        wanted: &Wanted<'_>,
        reporter: &dyn Reporter,
    ) -> Result<EngineImage> {
        let architecture = wanted.architecture;
        self.remember(engine)?;
        self.find(wanted, reporter, &|image| self.send_to(engine, &image, reporter), &|name, reference| {
            self.with_tools_in(
                engine,
                self.obtain_in(engine, name, reference, architecture, reporter)?,
                reporter,
            )
        })
    }

    /// Makes sure that `engine` has `image`, under its name.
    pub fn send_to(&self, engine: &Engine, image: &Image, reporter: &dyn Reporter) -> Result<EngineImage> {
        let (unique, architecture) = (image.unique_name(), image.architecture.as_str());
        let is_it =
            |found: &EngineImage| found.platform.is_linux_on(architecture) && found.tags.contains(&unique);
        let named = engine.inspect(&image.name, reporter)?;
        if let Some(found) = named.clone().filter(is_it) {
            return Ok(found);
        }
        self.remember(engine)?;
        let _turn = Work::begin(self, &key(&unique, &engine.to_string()), &unique, reporter)?;
        let loaded = || anyhow::Ok(engine.inspect(&unique, reporter)?.filter(is_it));
        let found = match loaded()? {
            Some(found) => found,
            None => step(reporter, &format!("Loading {} into {engine}", image.name), || {
                let doing = format!("cannot load {} into {engine}", image.name);
                engine.load(image, reporter).map_err(|error| explained(&doing, error))?;
                loaded()?.with_context(|| format!("{doing}: it lacks {unique} afterwards"))
            })?,
        };
        // No engine lets an image be tagged with a digest.
        let name = if image.name.contains('@') { &unique } else { &image.name };
        engine.tag(&found.id, name, reporter)?;
        let foreign =
            named.map(|named| named.platform).filter(|platform| !platform.is_linux_on(architecture));
        despite_foreign(
            Ok(EngineImage { name: name.clone(), ..found }),
            name,
            foreign.as_ref(),
            architecture,
            reporter,
        )
    }

    /// A named image: the engine's own copy, else the cache's, else one that the engine pulls.
    fn obtain_in(
        &self,
        engine: &Engine,
        name: &str,
        reference: &Reference,
        architecture: &str,
        reporter: &dyn Reporter,
    ) -> Result<EngineImage> {
        let found = engine.inspect(name, reporter)?;
        let foreign =
            found.as_ref().map(|found| found.platform.clone()).filter(|it| !it.is_linux_on(architecture));
        match (found.filter(|_| foreign.is_none()), self.by_name(&reference.to_string(), architecture)?) {
            (Some(found), cached) if cached.is_none() || !is_from_the_cache(&found) => Ok(found),
            (_, Some(cached)) => self.send_to(engine, &self.with_tools(cached, reporter)?, reporter),
            (_, None) => {
                let pulled = step(reporter, &format!("Pulling {name}"), || {
                    pull(engine, reference, architecture, reporter)
                });
                despite_foreign(pulled, name, foreign.as_ref(), architecture, reporter)
            }
        }
    }
}

/// Engines differ in whether a pull for a missing platform fails, so the image is looked at afterwards.
fn pull(
    engine: &Engine,
    reference: &Reference,
    architecture: &str,
    reporter: &dyn Reporter,
) -> Result<EngineImage> {
    let name = reference.to_string();
    let pulled = engine.pull(&name, architecture, reporter);
    let said = pulled.as_ref().err().map(ToString::to_string).unwrap_or_default();
    match engine.inspect(&name, reporter)? {
        Some(found) if found.platform.is_linux_on(architecture) => Ok(found),
        Some(found) if pulled.is_ok() => {
            bail!(wrong_architecture(&name, &found.platform.to_string(), architecture))
        }
        _ if NO_SUCH_PLATFORM.iter().any(|sign| said.contains(sign)) => {
            bail!(wrong_architecture(&name, "another platform", architecture).evidence(said))
        }
        _ => {
            let error = pulled.err().unwrap_or_else(|| anyhow::anyhow!("{engine} lacks it afterwards"));
            Err(explained(&format!("cannot pull {name}"), error))
        }
    }
}

/// Whether skiff put the image into the engine. Then the cache knows better what its name stands for now.
pub fn is_from_the_cache(image: &EngineImage) -> bool {
    image.tags.iter().any(|tag| tag.starts_with(&node_image_name("")))
}
