//! The containerd of one running node.

use std::fs::File;
use std::process::Command;

use anyhow::{Context, Result};
use skiff_image::oci::{Archive, ArchivedImage};
use skiff_image::process::{LONG, Runner, SHORT};
use skiff_provider::{Exec, Provider, Terminal};
use skiff_spec::Reporter;

use super::inventory::{self, Inventory};

/// containerd unpacks an image when a pod first needs it, so only the nodes that run it pay. The kubelet allows
/// two minutes for that, which an image above this size could exceed.
const UNPACK_ABOVE: u64 = 1 << 30;

pub struct Node<'a> {
    pub name: &'a str,
    /// As it was when the node was opened.
    pub inventory: Inventory,
    provider: &'a dyn Provider,
    reporter: &'a dyn Reporter,
}

impl<'a> Node<'a> {
    pub fn open(provider: &'a dyn Provider, name: &'a str, reporter: &'a dyn Reporter) -> Result<Self> {
        let mut node = Self { name, inventory: Inventory::default(), provider, reporter };
        let listing = node
            .command(&["sh", "-c", inventory::SCRIPT])
            .and_then(|mut command| Runner::new(reporter, SHORT).output(&mut command))
            .with_context(|| {
                format!("cannot list the images of {name} (is the cluster running? see `skiff status`)")
            })?;
        node.inventory = Inventory::parse(&listing);
        Ok(node)
    }

    fn command(&self, argv: &[&str]) -> Result<Command> {
        self.provider.command(self.name, &Exec { argv, terminal: Terminal::None })
    }

    fn images(&self, arguments: &[&[&str]]) -> Result<Command> {
        self.command(&[&["ctr", "-n", "k8s.io", "images"], &arguments.concat()[..]].concat())
    }

    /// Sends `images` without the layers that the node has.
    pub fn import(&self, archive: &Archive, images: &[ArchivedImage]) -> Result<()> {
        let Inventory { architecture, snapshotter, blobs, .. } = &self.inventory;
        let is_large =
            |image: &ArchivedImage| image.layers.iter().map(|layer| layer.size).sum::<u64>() > UNPACK_ABOVE;
        let can_unpack = images.iter().all(|image| image.platform.is_linux_on(architecture));
        let unpacking: &[&str] = match snapshotter {
            Some(snapshotter) if can_unpack && images.iter().any(is_large) => &["--snapshotter", snapshotter],
            _ => &["--no-unpack"],
        };
        let mut command = self.images(&[&["import", "--all-platforms"], unpacking, &["-"]])?;
        Runner::new(self.reporter, LONG).feed(&mut command, &|to| archive.write(images, blobs, to))
    }

    pub fn tag(&self, existing: &str, names: &[String]) -> Result<()> {
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        Runner::new(self.reporter, SHORT).run(&mut self.images(&[&["tag", "--force", existing], &names])?)
    }

    pub fn export(&self, name: &str, to: &File) -> Result<()> {
        // Without this flag, which 1.6 lacks, containerd 2 prints its progress into the archive.
        let help = Runner::new(self.reporter, SHORT).output(&mut self.images(&[&["export", "--help"]])?)?;
        let local: &[&str] = if help.contains("--local") { &["--local"] } else { &[] };
        Runner::new(self.reporter, LONG)
            .fill(&mut self.images(&[&["export", "--all-platforms"], local, &["-", name]])?, to)
    }
}
