//! Laying skiff's tools over a node image that lacks them. No file of the image is replaced.
//!
//! A cluster starts without the tools too, so a layer that cannot be had is a warning.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skiff_oci::{Digest, Layer, apply_part, tree};
use skiff_process::{LONG, Reporter, deadline, step};
use skiff_spec::layout;

use crate::build::{MARKS_OF_TOOLS, RECIPE, node_image_name};
use crate::failure::explained;
use crate::store::{Record, Work, key};
use crate::{Engine, EngineImage, Image, Store};

/// What the layer may have in common with an image. The rest of it is under `/opt/skiff`.
const SHARED_PATHS: [&str; 2] = [layout::CNI_BIN_DIR, "/usr/local/bin/pasta"];

impl Store {
    /// `image` with the tools. Its name passes to the new image, which links to its files.
    pub(super) fn with_tools(&self, image: Image, reporter: &dyn Reporter) -> Result<Image> {
        if MARKS_OF_TOOLS.iter().any(|mark| has(&image.rootfs, Path::new(mark))) {
            return Ok(image);
        }
        let Some(tools) = self.tools_for(&image.name, &image.architecture, reporter)? else {
            return Ok(image);
        };
        let Image { name, architecture, kubernetes_version, .. } = image.clone();
        let id = id_with_tools(&image.id, &tools)?.hex().to_owned();
        let work = Work::begin(self, &key(&name, &architecture), &name, reporter)?;
        if self.by_id(&id)?.is_some() {
            return self.add_name(&work, &name, &architecture, &id);
        }
        let added = step(reporter, &format!("Adding skiff's tools to {name}"), || {
            let root = work.rootfs()?;
            Layer::of_tree(&image.rootfs)?.link_into(&root)?;
            apply_part(Layer::of_tree(&tools)?.into_tar(), &root, &|path| !has(&root, path), reporter)?;
            self.commit(
                &work,
                &Record { name: name.clone(), id, kubernetes_version, architecture, recipe: None },
            )
        });
        added.map_err(|error| explained(&format!("cannot add skiff's tools to {name}"), error))
    }

    /// `image` with the tools, under the same name but another id. The engine's tag stays with the user's image.
    pub(super) fn with_tools_in(
        &self,
        engine: &Engine,
        image: EngineImage,
        reporter: &dyn Reporter,
    ) -> Result<EngineImage> {
        if super::in_engine::is_from_the_cache(&image) {
            return Ok(image);
        }
        let tag = format!("tools-{:.12}", Digest::of(format!("{} {RECIPE}", image.id).as_bytes()).hex());
        let (name, container) = (node_image_name(&tag), format!("skiff-{tag}"));
        let _turn = Work::begin(self, &key(&name, &engine.to_string()), &image.name, reporter)?;
        if engine.inspect(&name, reporter)?.is_none() {
            // A skiff that was killed may have left it.
            engine.0.remove(&[&container])?;
            let added = self.commit_with_tools(engine, &image, &container, &name, reporter);
            engine.0.remove(&[&container])?;
            if !added
                .map_err(|error| explained(&format!("cannot add skiff's tools to {}", image.name), error))?
            {
                return Ok(image);
            }
        }
        let found = engine.inspect(&name, reporter)?.with_context(|| format!("{name} has left {engine}"))?;
        Ok(EngineImage { name: image.name, ..found })
    }

    /// Makes the image `name` by way of a `container` that is never started. False if there is nothing to add.
    fn commit_with_tools(
        &self,
        engine: &Engine,
        image: &EngineImage,
        container: &str,
        name: &str,
        reporter: &dyn Reporter,
    ) -> Result<bool> {
        let platform = format!("--platform={}", image.platform);
        let create = ["create", "--network=none", &platform, "--name", container, &image.id, "true"];
        engine.0.call(create).deadline(LONG).run()?;
        let list = |path: &str| list_files(engine, container, path, reporter);
        if MARKS_OF_TOOLS.iter().any(|mark| !list(&format!("/{mark}")).is_empty()) {
            return Ok(false);
        }
        let Some(tools) = self.tools_for(&image.name, &image.platform.architecture, reporter)? else {
            return Ok(false);
        };
        step(reporter, &format!("Adding skiff's tools to {}", image.name), || {
            let present: HashSet<_> = SHARED_PATHS.into_iter().flat_map(list).collect();
            let layer = Layer::of_tree(&tools)?.without(&present);
            engine.call(&["cp", "-", &format!("{container}:/")], reporter).feed(&|to| {
                io::copy(&mut layer.clone().into_tar(), to)?;
                Ok(())
            })?;
            engine.call(&["commit", container, name], reporter).deadline(LONG).run()?;
            Ok(true)
        })
    }

    fn tools_for(&self, image: &str, architecture: &str, reporter: &dyn Reporter) -> Result<Option<PathBuf>> {
        match self.tools_layer(architecture, reporter) {
            Ok(tools) => Ok(Some(tools)),
            Err(error) if reporter.interrupted() || deadline::check().is_err() => Err(error),
            Err(error) => {
                reporter.warn(&format!(
                    "{image} gets no localhost/skiff/busybox and no further CNI plugins: {error:#}"
                ));
                Ok(None)
            }
        }
    }
}

fn has(root: &Path, path: &Path) -> bool {
    tree::resolve(root, path).is_ok_and(|found| root.join(found.path).exists())
}

/// The layer's list of packages stands for its contents.
fn id_with_tools(image_id: &str, tools: &Path) -> Result<Digest> {
    let packages = fs_err::read_to_string(tools.join(crate::build::INVENTORY))?;
    Ok(Digest::of(format!("{image_id} {RECIPE} {packages}").as_bytes()))
}

/// The paths of `path` and of all below it in `container`, relative to its root. Engines fail if it is not there.
fn list_files(engine: &Engine, container: &str, path: &str, reporter: &dyn Reporter) -> Vec<PathBuf> {
    let (parent, mut found) = (Path::new(path.trim_start_matches('/')).with_file_name(""), Vec::new());
    let listed = engine.call(&["cp", &format!("{container}:{path}"), "-"], reporter).read_with(|tar| {
        for entry in tar::Archive::new(&mut *tar).entries()? {
            found.push(parent.join(entry?.path()?));
        }
        io::copy(tar, &mut io::sink())?;
        Ok(())
    });
    if let Err(error) = listed {
        reporter.debug(2, &format!("{path}: {error:#}"));
    }
    found
}
