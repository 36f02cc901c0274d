//! Kubernetes programs that the user brings: a release tarball or a folder.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use skiff_oci::download::{Downloader, Expected};
use skiff_oci::http::{self, Route, Status};
use skiff_oci::{Digest, architecture_of, tree};
use skiff_process::{Runner, SHORT};

use super::job::Job;
use super::{conda, kubernetes_programs};
use crate::download::FILE_LIMIT;

/// Where a folder may keep the programs: as they are, in an unpacked release, or in a built checkout.
const PLACES: [&str; 5] = ["", "bin", "server/bin", "kubernetes/server/bin", "_output/bin"];
/// Where a checkout has the programs that were built in a container, in a folder for each architecture.
const CROSS_BUILT: &str = "_output/dockerized/bin/linux";
const VERSION: &str = "version";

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
    pub(super) async fn provide(&self, job: &Job<'_>, architecture: &str, to: &Path) -> Result<String> {
        self.copy(job, architecture, to).await.with_context(|| format!("cannot read {self}"))?;
        let missing: Vec<_> =
            kubernetes_programs().into_iter().filter(|program| !to.join(program).is_file()).collect();
        ensure!(
            missing.is_empty(),
            "{self} lacks {}; use a kubernetes-server tarball, or run `make` in a checkout first",
            missing.join(", ")
        );
        for program in kubernetes_programs() {
            match architecture_of(&to.join(program)) {
                Some(found) if found == architecture => {}
                Some(found) => bail!("{program} in {self} is for {found}; use programs for {architecture}"),
                None => {
                    bail!("{program} in {self} is not a Linux program; use those for linux/{architecture}")
                }
            }
        }
        let version = if to.join(VERSION).exists() {
            fs_err::read_to_string(to.join(VERSION))?
        } else {
            let mut kubeadm = Command::new(to.join("kubeadm"));
            let said = Runner::new(job.reporter, SHORT).output(kubeadm.args(["version", "-o", "short"]));
            said.with_context(|| format!("{self} has no file `{VERSION}`, such as one that says v1.34.3"))?
        };
        let version = version.trim();
        let is_a_tag = super::node_image_name(version).parse::<crate::Reference>().is_ok();
        ensure!(version.starts_with('v') && is_a_tag, "{self} gives {version:?} as its version");
        Ok(version.to_owned())
    }

    async fn copy(&self, job: &Job<'_>, architecture: &str, to: &Path) -> Result<()> {
        let (architecture, to) = (architecture.to_owned(), to.to_owned());
        let tarball = match self.clone() {
            Self::Folder(folder) => {
                return job.compute(move || copy_programs(&folder, &architecture, &to)).await;
            }
            Self::Tarball(file) => file,
            Self::Url(url) => download(job, &url, &to).await?,
        };
        let programs = kubernetes_programs();
        let wanted = move |path: &Path| {
            path.ends_with(Path::new("kubernetes").join(VERSION))
                || programs.iter().any(|it| path.ends_with(it))
        };
        job.compute(move || conda::extract(fs_err::File::open(tarball)?, &wanted, &to)).await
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

fn copy_programs(folder: &Path, architecture: &str, to: &Path) -> Result<()> {
    let mut places = PLACES.map(|place| folder.join(place)).to_vec();
    places.extend([folder.join(CROSS_BUILT).join(architecture), folder.join("kubernetes")]);
    for name in kubernetes_programs().into_iter().chain([VERSION]) {
        if let Some(found) = places.iter().map(|place| place.join(name)).find(|it| it.is_file()) {
            fs_err::copy(found, to.join(name))?;
            tree::set_mode(&to.join(name), 0o755)?;
        }
    }
    Ok(())
}

/// Saves a tarball in `folder`. Upstream publishes a checksum beside each, which is checked if it is there.
async fn download(job: &Job<'_>, url: &str, folder: &Path) -> Result<PathBuf> {
    let (url, downloader) = (http::parse_url(url)?, Downloader::new(&Route::Environment)?);
    let mut beside = url.clone();
    beside.set_path(&format!("{}.sha256", url.path()));
    let digest = match job.download(&downloader, &beside, Expected { digest: None, limit: 1 << 20 }).await {
        Ok(text) => {
            Some(Digest::from_hex(str::from_utf8(&text)?.split_whitespace().next().unwrap_or_default())?)
        }
        Err(error) if error.is::<Status>() => None,
        Err(error) => return Err(error),
    };
    let (tarball, expected) =
        (folder.join("release"), Expected { digest: digest.as_ref(), limit: FILE_LIMIT });
    downloader.fetch(&url, expected, fs_err::File::create(&tarball)?, &job.progress).await?;
    Ok(tarball)
}
