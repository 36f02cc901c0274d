//! Making node images, add-on images and the host's tools out of packages.

mod apt;
mod channel;
mod conda;
mod debian;
mod extras;
mod job;
mod pack;
mod pins;
mod source;
mod system;
mod userland;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use skiff_process::{Reporter, step};
use skiff_spec::layout;

pub use self::extras::{ADDON_IMAGES, addon_image_name};
use self::job::Job;
use self::pack::Packer;
pub use self::pins::{DEFAULT_KUBERNETES_VERSION, Release};
pub use self::source::Source;
use self::system::{SERVERS, SystemImages};
use crate::Reference;
use crate::failure::explained;
use crate::oci::Layer;
use crate::oci::measure;
use crate::store::{self, Image, Record, Store, Work};

/// Raised whenever the same packages would give a different image, so that cached ones are built again.
const RECIPE: u32 = 3;

pub const SEARCH_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const NODE_PROGRAMS: [&str; 3] = ["kubeadm", "kubectl", "kubelet"];

/// The image tag of a Kubernetes version, whose build metadata starts with a `+` that no tag may hold.
fn tag(kubernetes_version: &str) -> String {
    kubernetes_version.replace('+', "_")
}

pub fn node_image_name(kubernetes_version: &str) -> String {
    format!("localhost/skiff/node:{}", tag(kubernetes_version))
}

fn kubernetes_programs() -> impl Iterator<Item = &'static str> {
    NODE_PROGRAMS.into_iter().chain(SERVERS).chain(["kube-proxy"])
}

/// Fails, with the reason, where this host cannot build images for `architecture`.
pub fn ensure_buildable(architecture: &str) -> Result<()> {
    ensure!(architecture == pins::ARCHITECTURE, "skiff has no packages for {architecture}");
    ensure!(apt::is_present(), "building an image takes apt and dpkg, which this host lacks");
    Ok(())
}

impl Store {
    /// skiff's node image for this machine: cached, or else built.
    pub fn node_image(&self, kubernetes_version: Option<&str>, reporter: &dyn Reporter) -> Result<Image> {
        self.node_image_for(kubernetes_version, crate::host_architecture(), reporter)
    }

    /// skiff's node image for `architecture`: cached, or else built.
    pub fn node_image_for(
        &self,
        kubernetes_version: Option<&str>,
        architecture: &str,
        reporter: &dyn Reporter,
    ) -> Result<Image> {
        let release = Release::named(kubernetes_version)?;
        let name = node_image_name(release.version);
        if let Some(image) = self.built(release, architecture)? {
            return Ok(image);
        }
        let work = self.begin_build(&name, architecture, reporter)?;
        if let Some(image) = self.built(release, architecture)? {
            return Ok(image);
        }
        let job = Job::new(self, &work, reporter);
        let packages = [&release.client, &release.node, &release.server];
        let image = build_as_step(&job, &name, architecture, |programs| {
            let wanted = |name: &str| kubernetes_programs().any(|program| program == name);
            packages.iter().try_for_each(|package| conda::unpack(&job, package, &wanted, programs))?;
            Ok(release.version.to_owned())
        })?;
        conda::forget(&job, &packages)?;
        Ok(image)
    }

    /// Builds a node image called `name` around the Kubernetes programs in `source`.
    pub fn node_image_from(
        &self,
        source: &Source,
        name: &Reference,
        architecture: &str,
        reporter: &dyn Reporter,
    ) -> Result<Image> {
        let name = name.to_string();
        let work = self.begin_build(&name, architecture, reporter)?;
        let job = Job::new(self, &work, reporter);
        build_as_step(&job, &name, architecture, |programs| source.provide(&job, architecture, programs))
    }

    /// The cached image of `release`, unless an older recipe made it.
    pub(crate) fn built(&self, release: Release, architecture: &str) -> Result<Option<Image>> {
        let cached = self.by_name(&node_image_name(release.version), architecture)?;
        Ok(cached.filter(|image| image.recipe >= Some(RECIPE)))
    }

    fn begin_build(&self, name: &str, architecture: &str, reporter: &dyn Reporter) -> Result<Work> {
        ensure_buildable(architecture).with_context(|| {
            format!("cannot build {name}; name a published node image with `create cluster --image`")
        })?;
        Work::begin(self, &store::key(name, architecture), name, reporter)
    }
}

fn build_as_step(
    job: &Job<'_>,
    name: &str,
    architecture: &str,
    kubernetes: impl FnOnce(&Path) -> Result<String>,
) -> Result<Image> {
    step(job, &format!("Building the node image {name}"), || build(job, name, architecture, kubernetes))
        .map_err(|error| explained(&format!("cannot build {name}"), error))
}

/// Builds and caches a node image. `kubernetes` puts Kubernetes' programs into a folder and tells their version.
fn build(
    job: &Job<'_>,
    name: &str,
    architecture: &str,
    kubernetes: impl FnOnce(&Path) -> Result<String>,
) -> Result<Image> {
    let root = job.work.rootfs()?;
    let programs = job.scratch("programs")?;
    let packages: Vec<_> =
        userland::NODE_PACKAGES.split_whitespace().chain(userland::IMAGE_PACKAGES).collect();
    let from_conda = || {
        let version = kubernetes(&programs)?;
        conda::unpack(job, &pins::COREDNS, &|name| name == "coredns", &programs)?;
        job.detail("fetching and unpacking Debian's packages");
        Ok(version)
    };
    let (version, extracted) =
        job.both(from_conda, || debian::extract(job, architecture, &packages, &root))?;

    userland::trust_roots(&root)?;
    userland::normalize(&root)?;
    skiff_spec::stack::note_if_unknown(&version).iter().for_each(|note| job.note(note));
    let pause_tag = system::pause_tag(job, &programs, &version, architecture)?;
    let packer = Packer::new(&root, architecture)?;
    SystemImages { job, packer, root: &root, programs: &programs, kubernetes_tag: tag(&version), pause_tag }
        .write(&extracted)?;

    userland::configure(&root, &extracted, &version)?;
    for program in NODE_PROGRAMS {
        fs_err::rename(programs.join(program), root.join("usr/bin").join(program))?;
    }
    fs_err::rename(root.join("usr/lib/cni"), userland::make_directory(&root, layout::CNI_BIN_DIR)?)?;
    userland::normalize(&root)?;
    crate::tree::remove(&programs)?;

    job.detail("saving the image");
    let (digest, _) = measure(Layer::of_tree(&root)?.into_tar())?;
    job.proceed()?;
    let record = Record {
        name: name.to_owned(),
        id: digest.hex().to_owned(),
        kubernetes_version: version,
        architecture: architecture.to_owned(),
        recipe: Some(RECIPE),
    };
    let image = job.store.commit(job.work, &record)?;
    conda::forget(job, &[&pins::COREDNS])?;
    Ok(image)
}
