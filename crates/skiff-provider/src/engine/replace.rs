//! Moving a node to another image.
//!
//! A container cannot change its image, so a second one is made with the same `/var` volume and is given the first
//! one's changed files. Removing the first container is the step that decides: until then, the next command discards
//! the second one, and afterwards it gives the second one the node's name.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use skiff_process::Reporter;

use super::container::Container;
use super::spec::ContainerSpec;
use super::{Engine, changes};
use crate::provider::is_program;
use crate::{NodeImage, NodeState};

/// Ends the name of the container that will take a node's place.
pub const NEXT: &str = "_next";

/// Gives the node's volume, at /node, the image's dpkg database and whatever else of the image's /var it lacks.
const UPDATE_VAR: &str = "rm -rf /node/lib/dpkg
    tar -C /var -c --exclude=./lib/containerd . | tar -C /node -x --numeric-owner --skip-old-files";

impl Engine {
    pub(super) fn replace_container(
        &self,
        name: &str,
        image: &NodeImage,
        reporter: &dyn Reporter,
    ) -> Result<()> {
        self.settle()?;
        let old = self.node(name)?;
        ensure!(old.state() == NodeState::Stopped, "the node {name} must be stopped to get another image");
        let mut spec = ContainerSpec::of(&old)?.context("skiff did not make this node")?;
        if spec.image == image.id {
            return Ok(());
        }
        // Snapshots need the old image after its last container has gone.
        self.tag_image(&old.image)?;
        self.keep_image(image, reporter)?;
        spec.image.clone_from(&image.id);

        self.update_state(|state| state.replacing = Some(name.to_owned()))?;
        let replaced = self.fill_next(&old, &spec).and_then(|()| self.remove_without_volumes(name));
        let settled = self.settle_replacement();
        replaced.and(settled).with_context(|| format!("cannot move {name} to {}", image.name))
    }

    fn fill_next(&self, old: &Container, spec: &ContainerSpec) -> Result<()> {
        let next = format!("{}{NEXT}", spec.name);
        self.create_container(&next, spec, Some(old))?;
        let find = ["/", "-xdev", "-path", "/var", "-prune", "-o", "-print"];
        let files = self.run_tool("find", &spec.image, &[])?.args(find).output()?;
        let programs = files.lines().map(PathBuf::from).filter(|path| is_program(path)).collect();
        self.copy_in(&next, "/", &|to| changes::save(self.client, old.name(), spec, &programs, to))
    }

    /// Finishes or undoes a replacement, also an interrupted one.
    pub(super) fn settle_replacement(&self) -> Result<()> {
        let Some(name) = self.state()?.replacing else { return Ok(()) };
        let next = format!("{name}{NEXT}");
        match (self.find_node(&name)?, self.find_node(&next)?) {
            (Some(_), Some(_)) => self.remove_without_volumes(&next)?,
            (None, Some(_)) => self.client.call(["rename", &next, &name]).run()?,
            (_, None) => {}
        }
        if let Some(node) = self.find_node(&name)? {
            let volume = format!("--volume={}:/node", node.var_volume()?);
            let script = self.run_tool("bash", &node.image, &[volume])?;
            script.args(["-eo", "pipefail", "-c", UPDATE_VAR]).run()?;
        }
        self.update_state(|state| state.replacing = None)
    }

    fn remove_without_volumes(&self, container: &str) -> Result<()> {
        self.client.call(["rm", container]).run()
    }
}
