//! The images that a cluster needs before it can pull any.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;
use skiff_process::Reporter;
use skiff_spec::layout;

use super::debian::{Control, upstream_version};
use super::pack::{Packer, skeleton};
use super::{Job, pins, userland};
use crate::oci::Layer;

pub const SERVERS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

const ALL: &str = "all";
const CONTROL_PLANE: &str = "control-plane";
/// For a build whose kubeadm this machine cannot run.
const PAUSE_TAG: &str = "3.10.1";

/// What kube-proxy runs and reads, besides iptables' extensions.
const PROXY_FILES: &str = "usr/sbin/xtables-nft-multi usr/sbin/xtables-legacy-multi usr/sbin/nft \
    usr/sbin/conntrack usr/sbin/ipset usr/bin/sh etc/protocols etc/services";

pub struct SystemImages<'a> {
    pub job: &'a Job<'a>,
    pub packer: Packer<'a>,
    /// The node's tree, which provides Debian's programs and receives the archives.
    pub root: &'a Path,
    /// Holds Kubernetes' programs and CoreDNS.
    pub programs: &'a Path,
    pub kubernetes_tag: String,
    pub pause_tag: String,
}

/// The tag of the pause image that the kubeadm in `programs` asks for.
pub fn pause_tag(job: &Job<'_>, programs: &Path, version: &str, architecture: &str) -> Result<String> {
    if architecture != crate::host_architecture() {
        return Ok(PAUSE_TAG.to_owned());
    }
    let mut kubeadm = Command::new(programs.join("kubeadm"));
    let images = job.output(kubeadm.args(["config", "images", "list", "--kubernetes-version", version]))?;
    let tag = images.lines().find_map(|image| Some(image.split_once("/pause:")?.1.to_owned()));
    tag.with_context(|| format!("kubeadm lists no pause image, only {images:?}"))
}

impl SystemImages<'_> {
    pub fn write(&self, extracted: &[Control]) -> Result<()> {
        for server in SERVERS {
            self.kubernetes(CONTROL_PLANE, server, Layer::default())?;
        }
        self.kubernetes(ALL, "kube-proxy", self.proxy_tools()?)?;
        self.etcd(upstream_version(extracted, "etcd-server")?)?;
        self.coredns()?;
        self.pause()?;
        self.busybox()
    }

    /// The name of an image, and the path of its archive.
    fn begin(&self, group: &str, image: &str, tag: &str) -> Result<(String, PathBuf)> {
        self.job.proceed()?;
        self.job.detail(&format!("packing {image}"));
        let folder = userland::make_directory(self.root, &format!("{}/{group}", layout::IMAGE_ARCHIVES))?;
        Ok((format!("localhost/skiff/{image}:{tag}"), folder.join(format!("{image}.tar"))))
    }

    fn kubernetes(&self, group: &str, program: &str, mut layer: Layer) -> Result<()> {
        let (name, archive) = self.begin(group, program, &self.kubernetes_tag)?;
        self.packer.place(&mut layer, format!("usr/local/bin/{program}"), &self.programs.join(program))?;
        self.packer.write(&name, json!({ "Cmd": [program] }), layer, &archive)
    }

    fn proxy_tools(&self) -> Result<Layer> {
        let mut layer = Layer::default();
        PROXY_FILES.split_whitespace().try_for_each(|path| self.packer.take(&mut layer, path))?;
        let extensions = self.packer.libraries.join("xtables");
        for extension in fs_err::read_dir(self.root.join(&extensions))? {
            self.packer.take(&mut layer, extensions.join(extension?.file_name()))?;
        }
        self.script(&mut layer, "usr/sbin/iptables-wrapper", include_str!("iptables-wrapper.sh"))?;
        for command in userland::iptables_commands() {
            layer.link(format!("usr/sbin/{command}"), "iptables-wrapper");
            for back_end in ["nft", "legacy"] {
                let name = command.replace("tables", &format!("tables-{back_end}"));
                layer.link(format!("usr/sbin/{name}"), format!("xtables-{back_end}-multi"));
            }
        }
        Ok(layer)
    }

    fn script(&self, layer: &mut Layer, path: &str, text: &str) -> Result<()> {
        let source = self.programs.join(path.replace('/', "-"));
        fs_err::write(&source, text)?;
        crate::tree::set_mode(&source, 0o755)?;
        layer.mirror(path, &source)
    }

    fn etcd(&self, version: &str) -> Result<()> {
        let (name, archive) = self.begin(CONTROL_PLANE, "etcd", version)?;
        let mut layer = Layer::default();
        for program in ["etcd", "etcdctl", "etcdutl"] {
            let source = self.root.join("usr/bin").join(program);
            self.packer.place(&mut layer, format!("usr/local/bin/{program}"), &source)?;
        }
        self.packer.take(&mut layer, "usr/bin/sh")?;
        self.packer.write(&name, json!({ "Cmd": ["etcd"] }), layer, &archive)
    }

    /// It runs as root, because only root keeps `NET_BIND_SERVICE` without a file capability.
    fn coredns(&self) -> Result<()> {
        let (name, archive) = self.begin(ALL, "coredns", &format!("v{}", pins::COREDNS.version()))?;
        let mut layer = Layer::default();
        self.packer.place(&mut layer, "coredns", &self.programs.join("coredns"))?;
        self.packer.write(&name, json!({ "Entrypoint": ["/coredns"] }), layer, &archive)
    }

    fn pause(&self) -> Result<()> {
        let (name, archive) = self.begin(ALL, "pause", &self.pause_tag)?;
        let mut layer = Layer::default();
        self.packer.place(&mut layer, "lib/pause", &self.root.join("usr/bin/catatonit"))?;
        self.packer.place(&mut layer, "lib/busybox", &self.root.join("usr/bin/busybox"))?;
        self.script(&mut layer, "pause", include_str!("pause.sh"))?;
        let runtime = json!({ "Entrypoint": ["/pause"], "User": "65535:65535" });
        self.packer.write_layers(&name, runtime, &[&layer], &archive)
    }

    fn busybox(&self) -> Result<()> {
        let (name, archive) = self.begin(ALL, "busybox", "latest")?;
        let program = self.root.join("usr/bin/busybox");
        let mut layer = skeleton();
        for applet in
            applets(&fs_err::read(&program)?).context("cannot find the list of applets in busybox")?
        {
            layer.link(format!("bin/{applet}"), "busybox");
        }
        self.packer.place(&mut layer, "bin/busybox", &program)?;
        layer.link("usr/bin/env", "../../bin/busybox");
        layer.directory("home", 0o755);
        layer.directory("var/www", 0o755);
        self.packer.write_layers(&name, json!({ "Cmd": ["sh"] }), &[&layer], &archive)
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
