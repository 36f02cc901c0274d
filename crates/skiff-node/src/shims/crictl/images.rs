//! `crictl images`, `inspecti`, `pull` and `rmi`.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use skiff_containerd::cri::{Auth, Image, Labels, Runtime};

use super::print::{self, Detail, Listing};

const NONE: &str = "<none>";

#[derive(clap::Args)]
pub struct List {
    /// Only this repository, or repository:tag
    image: Option<String>,
    /// Add a column of digests
    #[arg(long)]
    digests: bool,
    #[command(flatten)]
    listing: Listing,
}

impl List {
    pub fn run(&self, runtime: &Runtime, out: &mut dyn Write) -> Result<()> {
        let mut images = runtime.images()?;
        if let Some(wanted) = &self.image {
            images.retain(|image| image.repo_tags.iter().any(|tag| is_named(tag, wanted)));
        }
        images.sort_by(|a, b| (&a.repo_tags, &a.id).cmp(&(&b.repo_tags, &b.id)));
        let mut table = vec![print::header(&["IMAGE", "TAG", "DIGEST", "IMAGE ID", "SIZE"])];
        table.extend(images.iter().flat_map(|image| self.rows(image)));
        if !self.digests {
            table.iter_mut().for_each(|row| drop(row.remove(2)));
        }
        self.listing.print("images", &images, &table, out)
    }

    fn rows(&self, image: &Image) -> Vec<Vec<String>> {
        let (repository, digest) =
            image.repo_digests.first().and_then(|name| name.split_once('@')).unwrap_or((NONE, NONE));
        let mut names: Vec<_> = image.repo_tags.iter().filter_map(|tag| tag.rsplit_once(':')).collect();
        if names.is_empty() {
            names.push((repository, NONE));
        }
        let rest = [self.listing.id(digest), self.listing.id(&image.id), print::size(image.size)];
        names
            .into_iter()
            .map(|(name, tag)| [&[name.to_owned(), tag.to_owned()], &rest[..]].concat())
            .collect()
    }
}

/// Whether `wanted` is `full` or its repository, perhaps without Docker Hub's prefix.
fn is_named(full: &str, wanted: &str) -> bool {
    let mut forms =
        ["", "docker.io/", "docker.io/library/"].into_iter().filter_map(|hub| full.strip_prefix(hub));
    forms.any(|name| name == wanted || name.rsplit_once(':').is_some_and(|(name, _)| name == wanted))
}

#[derive(clap::Args)]
pub struct Inspect {
    #[arg(required = true)]
    images: Vec<String>,
    #[command(flatten)]
    detail: Detail,
}

impl Inspect {
    pub fn run(&self, runtime: &Runtime, out: &mut dyn Write) -> Result<()> {
        self.detail.print(self.images.iter().map(|name| find(runtime, name)).collect::<Result<_>>()?, out)
    }
}

fn find(runtime: &Runtime, name: &str) -> Result<(Image, Labels)> {
    let answer = runtime.image(name)?;
    Ok((answer.status.with_context(|| format!("no such image {name:?} present"))?, answer.info))
}

#[derive(clap::Args)]
pub struct Pull {
    image: String,
    /// USERNAME[:PASSWORD] for the registry
    #[arg(long)]
    creds: Option<String>,
    /// The same, in base64
    #[arg(long, conflicts_with = "creds")]
    auth: Option<String>,
}

impl Pull {
    pub fn run(self, runtime: &Runtime, out: &mut dyn Write) -> Result<()> {
        let plain = self.creds.map(|creds| {
            let (username, password) = creds.split_once(':').unwrap_or((&creds, ""));
            Auth { username: username.to_owned(), password: password.to_owned(), ..Auth::default() }
        });
        let auth = plain.or(self.auth.map(|encoded| Auth { encoded, ..Auth::default() }));
        let id = runtime.pull(&self.image, auth).context("pulling image")?;
        Ok(writeln!(out, "Image is up to date for {id}")?)
    }
}

#[derive(clap::Args)]
pub struct Remove {
    images: Vec<String>,
    /// Every image
    #[arg(short, long)]
    all: bool,
    /// Every image that no container uses and that is not pinned
    #[arg(short = 'q', long)]
    prune: bool,
}

impl Remove {
    pub fn run(&self, runtime: &Runtime, out: &mut dyn Write) -> Result<()> {
        for image in self.chosen(runtime)? {
            runtime.remove_image(&image.id)?;
            let names = if image.repo_tags.is_empty() { &image.repo_digests } else { &image.repo_tags };
            names.iter().try_for_each(|name| writeln!(out, "Deleted: {name}"))?;
        }
        Ok(())
    }

    fn chosen(&self, runtime: &Runtime) -> Result<Vec<Image>> {
        if !self.all && !self.prune {
            ensure!(!self.images.is_empty(), "name an image, or pass --all or --prune");
            return self.images.iter().map(|name| Ok(find(runtime, name)?.0)).collect();
        }
        let mut images = runtime.images()?;
        if self.prune {
            let containers = runtime.containers()?;
            let used = |image: &Image| {
                let mut references = containers.iter().map(|container| &container.image_ref);
                references.any(|reference| *reference == image.id || image.repo_digests.contains(reference))
            };
            images.retain(|image| !image.pinned && !used(image));
        }
        Ok(images)
    }
}
