//! Kubernetes programs that the user brings: a release tarball or a folder.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use skiff_process::Reporter;

use super::{Job, conda, kubernetes_programs};
use crate::{oci, tree};
use skiff_oci::http;

/// Where a folder may keep the programs: as they are, in an unpacked release, or in a built checkout.
const PLACES: [&str; 6] =
    ["", "bin", "server/bin", "kubernetes/server/bin", "_output/bin", "_output/dockerized/bin/linux/amd64"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Folder(PathBuf),
    /// `kubernetes-server-linux-*.tar.gz`.
    Tarball(PathBuf),
    /// The address of such a tarball.
    Url(String),
}

impl Source {
    /// The source that `text` names, if it is an address or something on the disk.
    pub fn detect(text: &str) -> Option<Self> {
        let path = PathBuf::from(text);
        if text.starts_with("https://") || text.starts_with("http://") {
            Some(Self::Url(text.to_owned()))
        } else if path.is_dir() {
            Some(Self::Folder(path))
        } else {
            path.exists().then_some(Self::Tarball(path))
        }
    }

    /// Puts the programs into the folder `to`, and tells their version.
    pub(super) fn provide(&self, job: &Job<'_>, architecture: &str, to: &Path) -> Result<String> {
        job.detail(&format!("reading {self}"));
        self.copy(job, to).with_context(|| format!("cannot read {self}"))?;
        let missing: Vec<_> = kubernetes_programs().filter(|program| !to.join(program).is_file()).collect();
        ensure!(
            missing.is_empty(),
            "{self} lacks {}; use a kubernetes-server tarball, or run `make` in a checkout first",
            missing.join(", ")
        );
        for program in kubernetes_programs() {
            match oci::architecture_of(&to.join(program)) {
                Some(found) if found == architecture => {}
                Some(found) => bail!("{program} in {self} is for {found}; use programs for {architecture}"),
                None => {
                    bail!("{program} in {self} is not a Linux program; use those for linux/{architecture}")
                }
            }
        }
        let version = match std::fs::read_to_string(to.join("version")) {
            Ok(version) => version,
            Err(_) => job.output(Command::new(to.join("kubeadm")).args(["version", "-o", "short"]))?,
        };
        let version = version.trim();
        let is_a_tag = super::node_image_name(version).parse::<crate::Reference>().is_ok();
        ensure!(version.starts_with('v') && is_a_tag, "{self} gives {version:?} as its version");
        Ok(version.to_owned())
    }

    fn copy(&self, job: &Job<'_>, to: &Path) -> Result<()> {
        match self {
            Self::Folder(folder) => copy_programs(folder, to),
            Self::Tarball(file) => extract(job, fs_err::File::open(file)?, to),
            Self::Url(url) => {
                let file = job.work.path().join("release");
                crate::download_file(url, None, &file, job)?;
                extract(job, fs_err::File::open(file)?, to)
            }
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(path) | Self::Tarball(path) => path.display().fmt(f),
            Self::Url(url) => match http::parse_url(url) {
                Ok(url) => http::redacted(&url).fmt(f),
                Err(_) => f.write_str("the address"),
            },
        }
    }
}

fn copy_programs(folder: &Path, to: &Path) -> Result<()> {
    for program in kubernetes_programs() {
        if let Some(found) =
            PLACES.iter().map(|place| folder.join(place).join(program)).find(|it| it.is_file())
        {
            fs_err::copy(found, to.join(program))?;
            tree::set_mode(&to.join(program), 0o755)?;
        }
    }
    Ok(())
}

fn extract(job: &Job<'_>, tarball: impl Read, to: &Path) -> Result<()> {
    let wanted = |path: &Path| {
        path.ends_with("kubernetes/version") || kubernetes_programs().any(|program| path.ends_with(program))
    };
    conda::extract(job, tarball, &wanted, to)
}
