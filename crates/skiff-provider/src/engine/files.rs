//! Moving files into and out of nodes as tar streams, since the engine may share no file system with the caller.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use skiff_process::Feed;
use skiff_spec::layout;
use tar::{Builder, Header, HeaderMode};

use super::Engine;
use crate::NodeFile;
use crate::kit::Kit;

/// Mounts that `cp` cannot see. They exist only while the node runs.
const IN_MEMORY: [&str; 2] = ["/run", "/tmp"];

impl Engine {
    /// Holds the kit for all of the cluster's containers, so that it is copied once.
    pub(super) fn kit_volume(&self) -> String {
        format!("{}-kit", self.prefix())
    }

    /// Fills the kit volume through `container`, unless it already holds this build of skiff.
    pub(super) fn refresh_kit(&self, container: &str) -> Result<()> {
        let kit = Kit::for_architecture(self.architecture()?, &self.site.cache)?;
        let id = Some(kit.id);
        if self.state()?.kit == id {
            return Ok(());
        }
        self.update_state(|state| state.kit = None)?;
        let copied = self.copy_in(container, layout::KIT_DIR, &|to| {
            let mut archive = Builder::new(to);
            archive.mode(HeaderMode::Deterministic);
            archive.append_dir_all(".", &kit.dir)?;
            Ok(archive.finish()?)
        });
        copied.context("cannot copy skiff into the nodes")?;
        self.update_state(|state| state.kit = id)
    }

    /// Unpacks the tar that `write` produces under `dir`.
    pub(super) fn copy_in(&self, container: &str, dir: &str, write: Feed<'_>) -> Result<()> {
        let call = if IN_MEMORY.contains(&dir) {
            self.client.call(["exec", "--interactive", container, "tar", "--extract", "--directory", dir])
        } else {
            // Podman would otherwise give every file to the container's user.
            let keep_owners = self.client.is_podman().then_some("--archive=false");
            self.client.call(["cp"]).args(keep_owners).args(["-", &format!("{container}:{dir}")])
        };
        call.feed(write)
    }

    pub(super) fn put_files(&self, node: &str, files: &[NodeFile]) -> Result<()> {
        // Podman unpacks into the one mount that holds the destination, so each mount gets its own archive.
        let mut by_mount: BTreeMap<&str, Vec<&NodeFile>> = BTreeMap::new();
        for file in files {
            let mut mounts = IN_MEMORY.into_iter().chain(["/var"]);
            let mount = mounts.find(|mount| Path::new(&file.path).starts_with(mount)).unwrap_or("/");
            by_mount.entry(mount).or_default().push(file);
        }
        by_mount.into_iter().try_for_each(|(mount, files)| {
            self.copy_in(node, mount, &|to| pack(&files, mount, to))
                .with_context(|| format!("cannot write files into {node}"))
        })
    }

    pub(super) fn get_files(&self, node: &str, path: &Path, to: &mut dyn Write) -> Result<()> {
        let call = match path.parent().zip(path.file_name()) {
            Some((dir, name)) if IN_MEMORY.iter().any(|mount| path.starts_with(mount)) => self
                .client
                .call(["exec", node, "tar", "--create", "--directory"])
                .args([dir.as_os_str(), "--".as_ref(), name]),
            _ => self.client.call(["cp", &format!("{node}:{}", path.display()), "-"]),
        };
        call.write_to(to).with_context(|| format!("cannot copy {} out of {node}", path.display()))
    }
}

fn pack(files: &[&NodeFile], under: &str, to: &mut dyn Write) -> Result<()> {
    let mut archive = Builder::new(to);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    for file in files {
        let mut header = Header::new_gnu();
        header.set_size(file.contents.len() as u64);
        header.set_mode(file.mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(now);
        let path = Path::new(&file.path)
            .strip_prefix(under)
            .with_context(|| format!("{} is not absolute", file.path))?;
        archive.append_data(&mut header, path, file.contents.as_slice())?;
    }
    Ok(archive.finish()?)
}
