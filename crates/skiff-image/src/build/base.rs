//! The base of a node image: all of it that does not depend on the version of Kubernetes. Node images share its files
//! through hard links.

use std::path::{Path, PathBuf};

use anyhow::Result;
use skiff_oci::{Layer, measure, tree};
use skiff_process::{Reporter, step};
use skiff_spec::layout;

use super::debian::{self, Installed};
use super::job::Job;
use super::system::SystemImages;
use super::{RECIPE, conda, ensure_buildable, inventory, pins, userland};
use crate::failure::explained;
use crate::store::{Store, Work};

/// Where the base keeps the programs that only its images run.
pub const IMAGE_PROGRAMS: &str = "opt/skiff/bin";

pub struct Base {
    /// The digest of its contents.
    pub id: String,
    pub rootfs: PathBuf,
}

/// The base of one architecture: in the cache, or this process's to assemble.
pub(super) enum BaseState<'a> {
    Cached(Base),
    Missing(Assembly<'a>),
}

pub(super) struct Assembly<'a> {
    store: &'a Store,
    work: Work,
    architecture: &'a str,
}

/// The packages that [`Assembly::fetch`] has unpacked.
pub(super) struct Unpacked {
    debian: Installed,
    coredns: Option<inventory::Entry>,
}

fn folder_name(architecture: &str) -> String {
    format!("{architecture}-r{RECIPE}")
}

impl Store {
    /// The base for `architecture`: cached, or else assembled.
    pub fn base(&self, architecture: &str, reporter: &dyn Reporter) -> Result<Base> {
        let assembly = match self.begin_base(architecture, reporter)? {
            BaseState::Cached(base) => return Ok(base),
            BaseState::Missing(assembly) => assembly,
        };
        let assembled = step(reporter, &format!("Building the base image for linux/{architecture}"), || {
            assembly.finish(Job::run(reporter, async |job| assembly.fetch(job).await)?, reporter)
        });
        assembled.map_err(|error| explained("cannot build the base image", error))
    }

    pub(super) fn cached_base(&self, architecture: &str) -> Result<Option<Base>> {
        let folder = self.folder("bases")?.join(folder_name(architecture));
        // Pruning removes the record first.
        if !folder.join(crate::store::RECORD).try_exists()? {
            return Ok(None);
        }
        let id = serde_json::from_slice(&fs_err::read(folder.join(crate::store::RECORD))?).ok();
        Ok(id.map(|id| Base { id, rootfs: folder.join("rootfs") }))
    }

    /// Waits for any other skiff that is assembling this base.
    pub(super) fn begin_base<'a>(
        &'a self,
        architecture: &'a str,
        reporter: &dyn Reporter,
    ) -> Result<BaseState<'a>> {
        ensure_buildable(architecture)?;
        let work = Work::begin(self, &format!("base-{architecture}"), "the base image", reporter)?;
        Ok(match self.cached_base(architecture)? {
            Some(base) => BaseState::Cached(base),
            None => BaseState::Missing(Assembly { store: self, work, architecture }),
        })
    }
}

impl Assembly<'_> {
    pub async fn fetch(&self, job: &Job<'_>) -> Result<Unpacked> {
        let (root, names) = (self.work.rootfs()?, userland::packages());
        let coredns = async {
            if self.architecture != pins::ARCHITECTURE {
                return Ok(None);
            }
            conda::install(job, pins::COREDNS, &["coredns"], self.work.path()).await.map(Some)
        };
        let debian = debian::install(job, self.architecture, &names, &root, userland::is_wanted);
        let (coredns, debian) = futures::try_join!(coredns, debian)?;
        Ok(Unpacked { debian, coredns })
    }

    pub fn finish(&self, Unpacked { debian, coredns }: Unpacked, reporter: &dyn Reporter) -> Result<Base> {
        reporter.detail("setting up the base");
        let root = self.work.rootfs()?;
        userland::trust_roots(&root)?;
        userland::configure(&root, &debian)?;
        let entries = debian.packages.iter().map(debian::Package::entry).chain(coredns.clone());
        userland::write(&root, inventory::PATH, &inventory::encode(entries)?)?;
        move_programs(&root)?;
        userland::normalize(&root)?;

        let images = SystemImages::new(&root, self.architecture)?;
        images.etcd(&debian)?;
        images.busybox(&root.join(IMAGE_PROGRAMS).join("busybox"), &images.folder())?;
        if coredns.is_some() {
            images.coredns(&self.work.path().join("coredns"))?;
        }

        let (id, _) = self.work.flush_during(|| Ok(measure(Layer::of_tree(&root)?.into_tar())?))?;
        reporter.check_interrupt()?;
        let staged = self.work.path().join("image");
        fs_err::write(staged.join(crate::store::RECORD), serde_json::to_vec(id.hex())?)?;
        let home = self.store.folder("bases")?.join(folder_name(self.architecture));
        tree::remove(&home)?;
        fs_err::rename(staged, &home)?;
        Ok(Base { id: id.hex().to_owned(), rootfs: home.join("rootfs") })
    }
}

fn move_programs(root: &Path) -> Result<()> {
    let folder = userland::make_directory(root, IMAGE_PROGRAMS)?;
    for program in ["busybox", "catatonit", "etcd"] {
        fs_err::rename(root.join("usr/bin").join(program), folder.join(program))?;
    }
    Ok(fs_err::rename(root.join("usr/lib/cni"), userland::make_directory(root, layout::CNI_BIN_DIR)?)?)
}
