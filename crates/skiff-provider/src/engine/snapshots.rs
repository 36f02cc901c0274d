//! Saving and restoring nodes. A saved node is a directory of three files: its container's spec, a tar of its /var
//! volume, and a tar of the files that differ from its image.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fs_err::File;
use skiff_engine::Call;
use skiff_image::IMAGE_CACHE_VOLUME;
use skiff_process::LONG;
use skiff_process::parallel::in_parallel;
use skiff_spec::{export, layout};

use super::container::Container;
use super::spec::{ContainerSpec, PRIVILEGES, bind_option, engine_options};
use super::state::State;
use super::swap::{REPLACED, STAGED, UNDO, Undo};
use super::{Engine, changes};
use crate::provider::request_file;
use crate::stored::{Stored, subdirectories};
use crate::{Drain, Files, NodeBinary, NodeFile, Snapshots};

const STATE: &str = "engine.json";
const SPEC: &str = "container.json";
const VOLUME: &str = "var.tar";
const MOUNTED_TAR: &str = "/snapshot.tar";
const CHANGES: &str = "changes.tar";
/// 64 MB of zeros each, which etcd keeps ready for its log and makes again when it starts.
const ETCD_RESERVES: [&str; 2] = ["/var/lib/etcd/member/wal/0.tmp", "/var/lib/etcd/member/wal/1.tmp"];

impl Snapshots for Engine {
    fn save(&self, to: &Path) -> Result<()> {
        fs_err::create_dir_all(to)?;
        self.state()?.store(&to.join(STATE))?;
        in_parallel(&self.settled_nodes()?, |node| {
            self.save_node(node, &to.join(node.name()))
                .with_context(|| format!("cannot save {}", node.name()))
        })
    }

    fn save_for_undo(&self, to: &Path) -> Result<()> {
        self.keep_nodes(to)
    }

    fn make_independent(&self, saved: &Path) -> Result<()> {
        Undo::of(saved)?.map_or(Ok(()), |undo| self.save_kept_nodes(undo, saved))
    }

    fn stage(&self, from: &Path) -> Result<()> {
        if Undo::of(from)?.is_some() {
            return Ok(());
        }
        let saved = saved_nodes(from)?;
        ensure!(!saved.is_empty(), "{} holds no nodes of a {} cluster", from.display(), self.client.name());
        in_parallel(&saved, |(spec, dir)| {
            let container = format!("{}{STAGED}", spec.name);
            self.create_container(&container, spec, None)
                .and_then(|()| self.fill(&container, spec, dir))
                .with_context(|| format!("cannot restore {}", spec.name))
        })
    }

    fn unstage(&self) -> Result<()> {
        self.settle()
    }

    fn swap_in(&self, from: &Path) -> Result<()> {
        if let Some(undo) = Undo::of(from)? {
            return self.go_back(undo);
        }
        let ports = State::require(&from.join(STATE))?.ports;
        let names = saved_nodes(from)?.into_iter().map(|(spec, _)| spec.name).collect();
        self.update_state(|state| (state.restored, state.ports) = (Some(names), ports))?;
        self.settle()
    }

    fn export(&self, saved: &Path, node: &str, request: &export::Request, read: Drain<'_>) -> Result<()> {
        let (dir, container) = (saved.join(node), format!("{}-exported", self.prefix()));
        let spec = ContainerSpec::require(&dir.join(SPEC))?;
        self.client.remove(&[&container])?;
        let mut export = || {
            self.create_exporter(&container, &spec)?;
            self.fill(&container, &spec, &dir)?;
            let contents = changes::list(File::open(dir.join(CHANGES))?)?;
            let changed = NodeFile { path: export::CHANGED_FILES.into(), mode: 0o600, contents };
            self.write_files(&container, &[request_file(request)?, changed])?;
            self.client.call(["start", "--attach", &container]).deadline(LONG).read_with(&mut *read)
        };
        let exported = export();
        exported.and(self.client.remove(&[&container]))
    }

    fn discard(&self, saved: &Path) -> Result<()> {
        if Undo::of(saved)?.is_some() {
            self.remove_replaced()?;
        }
        Ok(fs_err::remove_dir_all(saved)?)
    }
}

impl Engine {
    /// Saves the containers that a restore set aside, and then removes them.
    fn save_kept_nodes(&self, undo: Undo, to: &Path) -> Result<()> {
        self.settle()?;
        let mut kept = self.containers()?;
        kept.retain(|container| undo.containers.contains(&container.id));
        ensure!(kept.len() == undo.containers.len(), crate::NodesGone);
        State { ports: undo.ports, ..self.state()? }.store(&to.join(STATE))?;
        in_parallel(&kept, |node| self.save_node(node, &to.join(node.name().trim_end_matches(REPLACED))))?;
        fs_err::remove_file(to.join(UNDO))?;
        self.remove_replaced()
    }

    fn save_node(&self, node: &Container, dir: &Path) -> Result<()> {
        let spec = ContainerSpec::of(node)?.context("skiff did not make this node")?;
        fs_err::create_dir_all(dir)?;
        spec.store(&dir.join(SPEC))?;
        write_durably(&dir.join(CHANGES), |file| {
            changes::save(self.client, node.name(), &spec, &BTreeSet::new(), file)
        })?;
        let unneeded = ETCD_RESERVES.into_iter().chain([layout::IMAGE_CACHE]).map(Path::new);
        let left_out = spec.mount_points().chain(unneeded).filter_map(|path| path.strip_prefix("/var").ok());
        let excluded = left_out.map(|path| format!("--exclude=./{}", path.display()));
        let tar = self
            .tar_in_volume(node.name(), &node.image, None)?
            .args(["--anchored", "--no-wildcards"])
            .args(excluded);
        write_durably(&dir.join(VOLUME), |file| tar.args(["--create", "--sparse", "."]).write_to(file))
    }

    /// Runs the image's tar in the /var of the stopped `container`. `cp` would lose the extended attributes and
    /// holes that containerd's layers and disk images need.
    fn tar_in_volume(&self, container: &str, image: &str, mount: Option<String>) -> Result<Call<'static>> {
        let mounts: Vec<_> = [format!("--volumes-from={container}")].into_iter().chain(mount).collect();
        let options = ["--directory=/var", "--numeric-owner", "--xattrs", "--xattrs-include=*"];
        Ok(self.run_tool("tar", image, &mounts)?.args(options))
    }

    /// It has a skiff of its own, since the cluster's volume may hold the one that its running nodes were started with.
    fn create_exporter(&self, container: &str, spec: &ContainerSpec) -> Result<()> {
        let create = ["create", "--network=none", "--log-driver=none", "--pull=never", "--name", container];
        let call = self.client.call(create).args(PRIVILEGES).args(engine_options(self.client, None)?);
        let call = call.args([
            self.platform_option()?,
            format!("--label={}", self.helper_label()),
            format!("--volume={IMAGE_CACHE_VOLUME}:{}", layout::IMAGE_CACHE),
            format!("--entrypoint={}", layout::BINARY),
            self.image_reference(&spec.image)?,
        ]);
        call.args(export::ARGUMENTS).run()?;
        let binary = NodeBinary::for_architecture(self.architecture()?, &self.cluster.cache)?;
        self.copy_in(container, "/", &|to| {
            let mut archive = tar::Builder::new(to);
            binary.append_to(&mut archive)?;
            Ok(archive.finish()?)
        })
    }

    /// Gives a new container the files of the node that is saved in `dir`.
    fn fill(&self, container: &str, spec: &ContainerSpec, dir: &Path) -> Result<()> {
        let send = |name, to: &mut dyn Write| {
            io::copy(&mut File::open(dir.join(name))?, to)?;
            Ok(())
        };
        self.copy_in(container, "/", &|to| send(CHANGES, to))?;
        // tar writes as much at once as it reads, which is 10 kB unless it is told more.
        let options = ["--extract", "--record-size=256K"];
        let extract = |mount| anyhow::Ok(self.tar_in_volume(container, &spec.image, mount)?.args(options));
        // Reading the file in place is quicker than the engine's pipes, but needs a shared file system.
        let in_place = || {
            // Under a random name, since another machine may have a snapshot of its own at this path.
            let link =
                tempfile::Builder::new().make_in(dir, |link| std::fs::hard_link(dir.join(VOLUME), link))?;
            let mount =
                bind_option(link.path().to_str().context("its path is not UTF-8")?, MOUNTED_TAR, "readonly");
            extract(Some(mount))?.args(["--file", MOUNTED_TAR]).run()
        };
        in_place().or_else(|_| extract(None)?.feed(&|to| send(VOLUME, to)))
    }
}

/// The nodes in a snapshot, each with its directory.
pub fn saved_nodes(snapshot: &Path) -> Result<Vec<(ContainerSpec, PathBuf)>> {
    subdirectories(snapshot)?
        .into_iter()
        .map(|dir| Ok((ContainerSpec::require(&dir.join(SPEC))?, dir)))
        .collect()
}

fn write_durably(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    write(&mut file)?;
    file.flush()?;
    Ok(file.get_ref().sync_all()?)
}
