//! The containerd of one running node.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;

use anyhow::{Context, Result};
use skiff_image::oci::{Archive, ArchivedImage, Descriptor};
use skiff_image::registry::{CACHED_HOSTS, OWN_HOSTS};
use skiff_image::{Digest, Reference};
use skiff_process::Reporter;
use skiff_process::{LONG, Runner, SHORT};
use skiff_provider::{Exec, Provider, Terminal};
use skiff_spec::layout;

use super::inventory::{self, Inventory};

/// containerd unpacks an image when a pod first needs it, so only the nodes that run it pay. The kubelet allows
/// two minutes for that, which an image above this size could exceed.
const UNPACK_ABOVE: u64 = 1 << 30;

/// A smaller layer is sent as quickly as it is linked.
const LINK_ABOVE: u64 = 1 << 20;
const BLOBS: &str = "/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256";
/// containerd reads none of its input when it finds the blob's file in place.
const RECORD_BLOB: &str =
    r#"exec ctr -n k8s.io content ingest --expected-digest "$1" --expected-size "$2" "$1" <"$3""#;
/// ctr has no command for the garbage collector, but waits for a run of it after it deletes a lease.
const COLLECT_GARBAGE: &str =
    "ctr -n k8s.io leases create --id skiff-$$ && ctr -n k8s.io leases delete --sync skiff-$$";
/// A node that kind itself made has no skiff.
const IF_INSTALLED: &str = r#"[ ! -x "$0" ] || exec "$0" "$@""#;
/// Fetches the image `$1` by way of each folder of hosts that follows. ctr 2 would also fetch other platforms.
const FETCH: &str = r#"image=$1; shift
own_platform=$(ctr content fetch --help | grep -om1 -- --skip-metadata)
for hosts; do ctr -n k8s.io content fetch $own_platform --hosts-dir "$hosts" "$image" >/dev/null && exit; done"#;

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
        self.import_without(&self.inventory.blobs, archive, images)
    }

    /// As [`Node::import`], with links to the layers of `source`, which has `images`, in place of copies.
    pub fn import_beside(&self, source: &Self, archive: &Archive, images: &[ArchivedImage]) -> Result<()> {
        let mut present = self.inventory.blobs.clone();
        for layer in images.iter().flat_map(|image| &image.layers).filter(|layer| layer.size > LINK_ABOVE) {
            if !present.contains(&layer.digest) {
                match self.link(source, layer) {
                    Ok(()) => drop(present.insert(layer.digest.clone())),
                    Err(error) => self.reporter.debug(1, &format!("{} gets a copy: {error:#}", self.name)),
                }
            }
        }
        if present == self.inventory.blobs {
            return self.import(archive, images);
        }
        // Until an image names a layer, containerd's garbage collector may take it.
        let linked = self.import_without(&present, archive, images);
        let now = Self::open(self.provider, self.name, self.reporter)?;
        if linked.is_ok() && images.iter().all(|image| now.inventory.has_blobs_of(image)) {
            return Ok(());
        }
        now.import(archive, images)
    }

    fn link(&self, source: &Self, layer: &Descriptor) -> Result<()> {
        let file = format!("{BLOBS}/{}", layer.digest.hex());
        self.provider.link(source.name, self.name, &file)?;
        let argv = ["sh", "-c", RECORD_BLOB, "sh", layer.digest.as_str(), &layer.size.to_string(), &file];
        Runner::new(self.reporter, LONG).run(&mut self.command(&argv)?)
    }

    fn import_without(
        &self,
        blobs: &BTreeSet<Digest>,
        archive: &Archive,
        images: &[ArchivedImage],
    ) -> Result<()> {
        let Inventory { architecture, snapshotter, .. } = &self.inventory;
        let is_large =
            |image: &ArchivedImage| image.layers.iter().map(|layer| layer.size).sum::<u64>() > UNPACK_ABOVE;
        let can_unpack = images.iter().all(|image| image.platform.is_linux_on(architecture));
        let unpacking = match snapshotter {
            Some(snapshotter) if can_unpack && images.iter().any(is_large) => {
                [self.local("import")?, &["--snapshotter", snapshotter]].concat()
            }
            _ => vec!["--no-unpack"],
        };
        // This picks among the entries of an index. An image without one is imported whatever its platform.
        let platform = format!("linux/{architecture}");
        let mut command = self.images(&[&["import", "--platform", &platform], &unpacking, &["-"]])?;
        Runner::new(self.reporter, LONG)
            .feed(&mut command, &|to| archive.write(images, blobs, to))
            .inspect_err(|_| self.collect_garbage())
    }

    /// Frees what a failed import wrote. containerd would do so later, and until then the disk may be too full
    /// for etcd.
    fn collect_garbage(&self) {
        let collected = self
            .command(&["sh", "-c", COLLECT_GARBAGE])
            .and_then(|mut command| Runner::new(self.reporter, SHORT).run(&mut command));
        if let Err(error) = collected {
            self.reporter.debug(1, &format!("{} keeps the partial import for now: {error:#}", self.name));
        }
    }

    pub fn tag(&self, existing: &str, names: &[String]) -> Result<()> {
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        Runner::new(self.reporter, SHORT).run(&mut self.images(&[&["tag", "--force", existing], &names])?)
    }

    /// Makes pulls of `names`, which the node has, get the images that they stand for now.
    pub fn mark_loaded(&self, names: &[&str]) -> Result<()> {
        let argv = [&["sh", "-c", IF_INSTALLED, layout::BINARY, "node", "loaded", "mark"], names].concat();
        Runner::new(self.reporter, SHORT).run(&mut self.command(&argv)?)
    }

    pub fn loaded_names(&self) -> Result<Vec<String>> {
        let mut command = self.command(&[layout::BINARY, "node", "loaded", "list"])?;
        Ok(Runner::new(self.reporter, SHORT).output(&mut command)?.lines().map(str::to_owned).collect())
    }

    /// The images whose layers containerd has dropped after unpacking them.
    pub fn incomplete_images(&self) -> Result<Vec<String>> {
        // It also fails for an image that has no part for this platform, and still prints the whole table.
        let mut command = self.command(&["sh", "-c", "ctr -n k8s.io images check || true"])?;
        let table = Runner::new(self.reporter, SHORT).output(&mut command)?;
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let incomplete =
            rows.filter(|row| row.get(3).is_some_and(|it| ["incomplete", "unavailable"].contains(it)));
        Ok(incomplete.map(|row| row[0].to_owned()).collect())
    }

    /// Gets the layers of the image `name` back, from the node image, the shared cache or its registry.
    pub fn fetch_layers(&self, name: &str) -> Result<()> {
        let exact = Reference { tag: None, digest: self.inventory.digest_of(name).cloned(), ..name.parse()? };
        let argv = ["sh", "-c", FETCH, "sh", &exact.to_string(), OWN_HOSTS, CACHED_HOSTS];
        Runner::new(self.reporter, LONG).run(&mut self.command(&argv)?)
    }

    /// The flag, which 1.6 lacks, that keeps ctr 2 from using the transfer service. That prints its progress into
    /// an exported archive, and unpacks only for the default snapshotter.
    fn local(&self, verb: &str) -> Result<&'static [&'static str]> {
        let help = Runner::new(self.reporter, SHORT).output(&mut self.images(&[&[verb, "--help"]])?)?;
        Ok(if help.contains("--local") { &["--local"] } else { &[] })
    }

    /// Of an index, only the entry for the node's platform is exported.
    pub fn export(&self, names: &[&str], to: &File) -> Result<()> {
        let local = self.local("export")?;
        Runner::new(self.reporter, LONG).fill(&mut self.images(&[&["export"], local, &["-"], names])?, to)
    }
}
