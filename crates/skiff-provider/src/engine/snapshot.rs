//! Saving and restoring nodes. A saved node is a directory of three files: its blueprint, a tar of its /var
//! volume, and a tar of the files that differ from its image.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fs_err::File;
use skiff_process::LONG;
use skiff_process::parallel::in_parallel;
use skiff_spec::layout;

use super::blueprint::{Blueprint, bind_option};
use super::client::Call;
use super::container::Container;
use super::state::State;
use super::swap::{REPLACED, STAGED, UNDO, Undo};
use super::{Engine, changes};
use crate::stored::Stored;

const STATE: &str = "engine.json";
const BLUEPRINT: &str = "container.json";
const VOLUME: &str = "var.tar";
const MOUNTED_TAR: &str = "/snapshot.tar";
const CHANGES: &str = "changes.tar";

impl Engine {
    pub(super) fn save_nodes(&self, to: &Path) -> Result<()> {
        fs_err::create_dir_all(to)?;
        self.state()?.store(&to.join(STATE))?;
        in_parallel(&self.settle_restore()?, |node| {
            self.save_node(node, &to.join(node.name()))
                .with_context(|| format!("cannot save {}", node.name()))
        })
    }

    /// Saves the containers that a restore set aside, and then removes them.
    pub(super) fn save_kept_nodes(&self, undo: Undo, to: &Path) -> Result<()> {
        self.settle_restore()?;
        let mut kept = self.containers()?;
        kept.retain(|container| undo.containers.contains(&container.id));
        ensure!(kept.len() == undo.containers.len(), crate::NodesGone);
        State { ports: undo.ports, ..self.state()? }.store(&to.join(STATE))?;
        in_parallel(&kept, |node| self.save_node(node, &to.join(node.name().trim_end_matches(REPLACED))))?;
        fs_err::remove_file(to.join(UNDO))?;
        self.remove_replaced()
    }

    fn save_node(&self, node: &Container, dir: &Path) -> Result<()> {
        let blueprint = Blueprint::of(node)?.context("skiff did not make this node")?;
        fs_err::create_dir_all(dir)?;
        blueprint.store(&dir.join(BLUEPRINT))?;
        write_durably(&dir.join(CHANGES), |file| {
            changes::save(self.client, node.name(), blueprint.mount_points(), file)
        })?;
        let cache = Path::new(layout::IMAGE_CACHE);
        let mounts =
            blueprint.mount_points().chain([cache]).filter_map(|path| path.strip_prefix("/var").ok());
        let excluded = mounts.map(|path| format!("--exclude=./{}", path.display()));
        let tar = self
            .tar_in_volume(node.name(), &node.image, None)?
            .args(["--anchored", "--no-wildcards"])
            .args(excluded);
        write_durably(&dir.join(VOLUME), |file| tar.args(["--create", "--sparse", "."]).write_to(file))
    }

    /// Runs the image's tar in the /var of the stopped `container`. `cp` would lose the extended attributes and
    /// holes that containerd's layers and disk images need.
    fn tar_in_volume(&self, container: &str, image: &str, mount: Option<String>) -> Result<Call> {
        let run = [
            "run",
            "--rm",
            "--interactive",
            "--privileged",
            "--network=none",
            "--log-driver=none",
            "--pull=never",
        ];
        let own = [
            self.platform_option()?,
            format!("--label={}", self.helper_label()),
            format!("--volumes-from={container}"),
        ];
        let host_users = (!self.client.is_podman()).then_some("--userns=host");
        let tar = [
            "--entrypoint=tar",
            &self.image_reference(image)?,
            "--directory=/var",
            "--numeric-owner",
            "--xattrs",
            "--xattrs-include=*",
        ];
        Ok(self.client.call(run).args(own).args(host_users).args(mount).args(tar).deadline(LONG))
    }

    /// Builds the saved nodes beside the present ones, and only then swaps them in.
    pub(super) fn restore_nodes(&self, from: &Path) -> Result<()> {
        self.settle_restore()?;
        let ports = State::require(&from.join(STATE))?.ports;
        let mut saved = Vec::new();
        for entry in fs_err::read_dir(from)? {
            let dir = entry?.path();
            if dir.is_dir() {
                saved.push((Blueprint::require(&dir.join(BLUEPRINT))?, dir));
            }
        }
        ensure!(!saved.is_empty(), "{} holds no nodes of a {} cluster", from.display(), self.client.name());
        let staged = in_parallel(&saved, |(blueprint, dir)| {
            self.stage(blueprint, dir).with_context(|| format!("cannot restore {}", blueprint.name))
        });
        let names = saved.into_iter().map(|(blueprint, _)| blueprint.name).collect();
        let committed = staged
            .and_then(|()| self.update_state(|state| (state.restored, state.ports) = (Some(names), ports)));
        let settled = self.settle_restore();
        committed.and(settled.map(drop))
    }

    fn stage(&self, blueprint: &Blueprint, dir: &Path) -> Result<()> {
        let container = format!("{}{STAGED}", blueprint.name);
        let send = |name, to: &mut dyn Write| Ok(io::copy(&mut File::open(dir.join(name))?, to).map(drop)?);
        self.create_container(&container, blueprint)?;
        self.copy_in(&container, "/", &|to| send(CHANGES, to))?;
        let extract =
            |mount| anyhow::Ok(self.tar_in_volume(&container, &blueprint.image, mount)?.args(["--extract"]));
        // Reading the file in place is quicker than the engine's pipes, but needs a shared file system.
        let in_place = || {
            // Under a random name, since another machine may have a snapshot of its own at this path.
            let link =
                tempfile::Builder::new().make_in(dir, |link| std::fs::hard_link(dir.join(VOLUME), link))?;
            let mount =
                bind_option(link.path().to_str().context("its path is not UTF-8")?, MOUNTED_TAR, "readonly");
            extract(Some(mount))?.args(["--file", MOUNTED_TAR]).run().map(drop)
        };
        in_place().or_else(|_| extract(None)?.feed(&|to| send(VOLUME, to)))
    }
}

fn write_durably(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    write(&mut file)?;
    file.flush()?;
    Ok(file.get_ref().sync_all()?)
}
