//! The images that a cluster needs before it can pull any.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skiff_oci::{Layer, UNPACKED_LAYERS, tree};
use skiff_process::parallel::map_in_parallel;
use skiff_spec::layout;
use walkdir::WalkDir;

use super::base::IMAGE_PROGRAMS;
use super::debian::Installed;
use super::pack::{Packer, skeleton};
use super::{pins, userland};

pub const SERVERS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

const ALL: &str = "all";
const CONTROL_PLANE: &str = "control-plane";

/// What kube-proxy runs and reads, besides iptables' extensions.
const PROXY_FILES: &str = "usr/sbin/xtables-nft-multi usr/sbin/xtables-legacy-multi usr/sbin/nft \
    usr/sbin/conntrack usr/sbin/ipset usr/bin/sh etc/protocols etc/services";

pub struct SystemImages<'a> {
    packer: Packer<'a>,
    /// The node's tree, which provides Debian's programs and receives the archives.
    root: &'a Path,
}

fn archives_in(root: &Path) -> PathBuf {
    root.join(layout::IMAGE_ARCHIVES.trim_start_matches('/'))
}

impl<'a> SystemImages<'a> {
    pub fn new(root: &'a Path, architecture: &'a str) -> Result<Self> {
        Ok(Self { packer: Packer::new(root, architecture)?, root })
    }

    pub fn folder(&self) -> PathBuf {
        archives_in(self.root)
    }

    /// Writes `<group>/<image>.tar`, and returns its path.
    fn write(
        &self,
        group: &Path,
        image: &str,
        tag: &str,
        runtime: Value,
        layers: &[&Layer],
    ) -> Result<PathBuf> {
        let archive = group.join(format!("{image}.tar"));
        self.packer
            .draft(runtime, layers)?
            .write_preloaded(&format!("localhost/skiff/{image}:{tag}"), &archive)?;
        Ok(archive)
    }

    fn write_on_base(
        &self,
        group: &str,
        image: &str,
        tag: &str,
        runtime: Value,
        layer: Layer,
    ) -> Result<PathBuf> {
        let base = &self.packer.base;
        self.write(&self.folder().join(group), image, tag, runtime, &[base, &layer.above(base)])
    }

    /// The images of the servers and of kube-proxy, whose programs are in the folder `programs`.
    pub fn kubernetes(&self, programs: &Path, tag: &str) -> Result<Vec<PathBuf>> {
        let servers = SERVERS.map(|server| (CONTROL_PLANE, server, Layer::default()));
        map_in_parallel(
            servers.into_iter().chain([(ALL, "kube-proxy", self.proxy_tools()?)]),
            |(group, program, mut layer)| {
                self.packer.place(&mut layer, format!("usr/local/bin/{program}"), &programs.join(program))?;
                self.write_on_base(group, program, tag, json!({ "Cmd": [program] }), layer)
            },
        )
    }

    fn proxy_tools(&self) -> Result<Layer> {
        let mut layer = Layer::default();
        PROXY_FILES.split_whitespace().try_for_each(|path| self.packer.take(&mut layer, path))?;
        let extensions = self.packer.libraries.join("xtables");
        for extension in fs_err::read_dir(self.root.join(&extensions))? {
            self.packer.take(&mut layer, extensions.join(extension?.file_name()))?;
        }
        layer.script("usr/sbin/iptables-wrapper", include_str!("iptables-wrapper.sh"));
        for command in userland::iptables_commands() {
            layer.link(format!("usr/sbin/{command}"), "iptables-wrapper");
            for back_end in ["nft", "legacy"] {
                let name = command.replace("tables", &format!("tables-{back_end}"));
                layer.link(format!("usr/sbin/{name}"), format!("xtables-{back_end}-multi"));
            }
        }
        Ok(layer)
    }

    pub fn etcd(&self, installed: &Installed) -> Result<PathBuf> {
        let package = installed.packages.iter().find(|package| package.name() == "etcd-server");
        let version = package.context("Debian's etcd-server was not unpacked")?.upstream_version();
        let mut layer = Layer::default();
        for (folder, program) in [(IMAGE_PROGRAMS, "etcd"), ("usr/bin", "etcdctl"), ("usr/bin", "etcdutl")] {
            self.packer.place(
                &mut layer,
                format!("usr/local/bin/{program}"),
                &self.root.join(folder).join(program),
            )?;
        }
        self.packer.take(&mut layer, "usr/bin/sh")?;
        self.write_on_base(CONTROL_PLANE, "etcd", version, json!({ "Cmd": ["etcd"] }), layer)
    }

    /// It runs as root, because only root keeps `NET_BIND_SERVICE` without a file capability.
    pub fn coredns(&self, program: &Path) -> Result<PathBuf> {
        let mut layer = Layer::default();
        self.packer.place(&mut layer, "coredns", program)?;
        let tag = format!("v{}", pins::COREDNS.version());
        self.write_on_base(ALL, "coredns", &tag, json!({ "Entrypoint": ["/coredns"] }), layer)
    }

    pub fn pause(&self, tag: &str) -> Result<PathBuf> {
        let (mut layer, programs) = (Layer::default(), self.root.join(IMAGE_PROGRAMS));
        self.packer.place(&mut layer, "lib/pause", &programs.join("catatonit"))?;
        self.packer.place(&mut layer, "lib/busybox", &programs.join("busybox"))?;
        layer.script("pause", include_str!("pause.sh"));
        let runtime = json!({ "Entrypoint": ["/pause"], "User": "65535:65535" });
        self.write(&self.folder().join(ALL), "pause", tag, runtime, &[&layer])
    }

    /// Its archive goes under `folder`.
    pub fn busybox(&self, program: &Path, folder: &Path) -> Result<PathBuf> {
        let mut layer = skeleton();
        for applet in
            applets(&fs_err::read(program)?).context("cannot find the list of applets in busybox")?
        {
            layer.link(format!("bin/{applet}"), "busybox");
        }
        self.packer.place(&mut layer, "bin/busybox", program)?;
        layer.link("usr/bin/env", "../../bin/busybox");
        layer.directory("home", 0o755);
        layer.directory("var/www", 0o755);
        self.write(&folder.join(ALL), "busybox", "latest", json!({ "Cmd": ["sh"] }), &[&layer])
    }
}

/// Replaces the files that containerd has unpacked into its overlay `snapshots` with hard links to the same files in
/// the node image `rootfs`. containerd must not be running.
pub fn link_programs(rootfs: &Path, snapshots: &Path) -> Result<()> {
    let layers = archives_in(rootfs).join(UNPACKED_LAYERS);
    if !layers.is_dir() {
        return Ok(());
    }
    let snapshots = tree::children(snapshots)?;
    for layer in tree::children(&layers)? {
        for original in WalkDir::new(&layer) {
            let original = original?.into_path();
            for snapshot in &snapshots {
                let copy = snapshot.join("fs").join(original.strip_prefix(&layer)?);
                if can_stand_for(&original, &copy)? {
                    let link = snapshot.join("link");
                    match fs_err::hard_link(&original, &link) {
                        // The cache is on another mount than the cluster.
                        Err(error) if error.kind() == std::io::ErrorKind::CrossesDevices => return Ok(()),
                        linked => linked?,
                    }
                    fs_err::rename(link, copy)?;
                }
            }
        }
    }
    Ok(())
}

/// Whether they are two files with the same owner, mode and contents.
fn can_stand_for(original: &Path, copy: &Path) -> Result<bool> {
    let (ours, Ok(theirs)) = (fs_err::symlink_metadata(original)?, std::fs::symlink_metadata(copy)) else {
        return Ok(false);
    };
    let facts = |it: &std::fs::Metadata| (it.len(), it.mode(), it.uid(), it.gid());
    if !ours.is_file() || facts(&ours) != facts(&theirs) || ours.ino() == theirs.ino() {
        return Ok(false);
    }
    let open = |path| fs_err::File::open(path).map(|file| BufReader::with_capacity(1 << 17, file));
    let (mut original, mut copy) = (open(original)?, open(copy)?);
    loop {
        let (left, right) = (original.fill_buf()?, copy.fill_buf()?);
        let count = left.len().min(right.len());
        if count == 0 || left[..count] != right[..count] {
            return Ok(left.is_empty() && right.is_empty());
        }
        original.consume(count);
        copy.consume(count);
    }
}

/// Reads busybox's sorted table of applet names, since the program may be for another architecture.
fn applets(busybox: &[u8]) -> Option<Vec<&str>> {
    let table = &busybox[memchr::memmem::find(busybox, b"[\0[[\0")?..];
    let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_graphic() && c != '/');
    let mut previous = "";
    let names = table.split(|byte| *byte == 0).map_while(|name| str::from_utf8(name).ok().filter(is_name));
    let names: Vec<_> = names.take_while(|name| std::mem::replace(&mut previous, name) < *name).collect();
    names.contains(&"sh").then_some(names)
}
