//! Repositories of add-ons: a folder that is read in place, or a clone of a git repository.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use include_dir::Dir;
use serde::{Deserialize, Serialize};

use super::{BY_PATH, Catalog, folder_name, git};
use crate::addon::{Addon, Folder, definition, microk8s};
use crate::arguments::is_name;

const ORIGIN_FILE: &str = "origin.json";
const CLONE: &str = "clone";
const FORMAT: u32 = 1;

#[derive(Debug, Clone)]
pub struct Repository {
    pub name: String,
    /// Where it comes from, for people.
    pub source: String,
    pub addons: Vec<Addon>,
    /// Why it cannot be read.
    pub problem: Option<String>,
}

/// What is stored about a repository.
#[derive(Serialize, Deserialize)]
struct Origin {
    format: u32,
    location: String,
    reference: Option<String>,
    /// The commit that was cloned; absent for a folder.
    commit: Option<String>,
}

impl Repository {
    pub(super) fn built_in(dir: &'static Dir<'static>) -> Self {
        let name_of =
            |dir: &Dir<'_>| dir.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let name = name_of(dir);
        let addons =
            dir.dirs().map(|addon| Addon::read(&name, &name_of(addon), Folder::BuiltIn(addon))).collect();
        Self { name, source: "(built-in)".to_owned(), addons, problem: None }
    }

    /// Reads the repository that is stored in `dir`.
    fn read(name: &str, dir: &Path) -> Result<Self> {
        let origin = Origin::read(dir)?;
        let (root, source) = match &origin.commit {
            Some(commit) => (dir.join(CLONE), format!("{}@{commit}", origin.location)),
            None => (PathBuf::from(&origin.location), origin.location),
        };
        Ok(Self { name: name.to_owned(), source, addons: find_addons(name, &root)?, problem: None })
    }

    /// Refuses a repository of which nothing works, or whose own add-ons have mistakes. One in MicroK8s's format
    /// may have some that need the snap.
    fn validate(&self) -> Result<()> {
        let problems: Vec<_> =
            self.addons.iter().filter_map(|addon| Some((addon, addon.problem()?))).collect();
        match problems.iter().find(|(addon, _)| !addon.has_hooks() || problems.len() == self.addons.len()) {
            Some((addon, why)) if addon.has_hooks() => {
                bail!("none of this MicroK8s repository's add-ons can run. {}: {why}", addon.name)
            }
            Some((_, why)) => bail!("{why}"),
            None => Ok(()),
        }
    }
}

impl Origin {
    fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(ORIGIN_FILE);
        let origin: Self = serde_json::from_slice(&fs_err::read(&path)?)
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(origin.format <= FORMAT, "{} was written by a newer skiff; upgrade this one", path.display());
        Ok(origin)
    }

    /// Stores in the empty folder `dir` what is at `location` now.
    fn fetch(location: &str, reference: Option<&str>, dir: &Path) -> Result<()> {
        let folder = Path::new(location).canonicalize().ok().filter(|path| path.is_dir());
        let is_bare = |path: &Path| path.join("HEAD").is_file() && path.join("objects").is_dir();
        let in_place = reference.is_none() && folder.as_deref().is_some_and(|path| !is_bare(path));
        let location = folder.map_or(location.to_owned(), |path| path.to_string_lossy().into_owned());
        let commit = if in_place { None } else { Some(git::clone(&location, reference, dir, CLONE)?) };
        let origin = Self { format: FORMAT, location, reference: reference.map(str::to_owned), commit };
        Ok(fs_err::write(dir.join(ORIGIN_FILE), serde_json::to_vec_pretty(&origin)?)?)
    }
}

impl Catalog {
    pub(super) fn read_repositories(&self) -> Result<Vec<Repository>> {
        let read = |dir: PathBuf| {
            let name = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
            Repository::read(&name, &dir).unwrap_or_else(|error| Repository {
                source: Origin::read(&dir).map(|origin| origin.location).unwrap_or_default(),
                name,
                addons: Vec::new(),
                problem: Some(format!("{error:#}")),
            })
        };
        Ok(subfolders(&self.dir.join("repositories"))?.into_iter().map(read).collect())
    }

    /// Adds the folder or git repository at `location`. Nothing changes unless it is valid.
    pub fn add_repository(
        &self,
        name: &str,
        location: &str,
        reference: Option<&str>,
        replace: bool,
    ) -> Result<Repository> {
        let target = self.repository_path(name)?;
        ensure!(replace || !target.exists(), "the repository {name} exists; --force replaces it");
        let staging = self.staging(&target)?;
        let (new, old) = (staging.path().join("new"), staging.path().join("old"));
        fs_err::create_dir(&new)?;
        // Errors name files as they are in the repository, not in the staging folder.
        Origin::fetch(location, reference, &new)
            .and_then(|()| Repository::read(name, &new)?.validate())
            .map_err(|error| format!("{error:#}").replace(&format!("{}/", new.join(CLONE).display()), ""))
            .map_err(anyhow::Error::msg)
            .with_context(|| format!("cannot use {location} as the repository {name}"))?;
        if target.exists() {
            fs_err::rename(&target, old)?;
        }
        fs_err::rename(new, &target)?;
        Repository::read(name, &target)
    }

    /// Fetches the repository again. It stays as it was unless the new state is valid.
    pub fn update_repository(&self, name: &str) -> Result<Repository> {
        if let Some(built_in) = super::BUILT_IN.dirs().find(|dir| dir.path() == Path::new(name)) {
            return Ok(Repository::built_in(built_in));
        }
        let origin = Origin::read(&self.existing_repository(name)?)?;
        self.add_repository(name, &origin.location, origin.reference.as_deref(), true)
    }

    /// Forgets the repository. A folder that was read in place, and edited copies, stay.
    pub fn remove_repository(&self, name: &str) -> Result<()> {
        Ok(fs_err::remove_dir_all(self.existing_repository(name)?)?)
    }

    fn repository_path(&self, name: &str) -> Result<PathBuf> {
        ensure!(
            is_name(name),
            "{name:?} cannot name a repository; use lower-case letters, digits and hyphens"
        );
        ensure!(
            name != BY_PATH && !super::BUILT_IN.contains(name),
            "the repository {name} is part of skiff; use another name, or `skiff addons edit` to change an add-on"
        );
        Ok(self.dir.join("repositories").join(name))
    }

    fn existing_repository(&self, name: &str) -> Result<PathBuf> {
        let path = self.repository_path(name)?;
        ensure!(path.exists(), "there is no repository {name}; `skiff addons repo list` shows them");
        Ok(path)
    }
}

/// The add-ons at `addons/NAME/` or `NAME/`; or `root` itself, under the repository's name.
fn find_addons(repository: &str, root: &Path) -> Result<Vec<Addon>> {
    ensure!(root.is_dir(), "there is no folder {}", root.display());
    let is_addon = |folder: &Path| folder.join(definition::FILE).is_file();
    if is_addon(root) {
        return Ok(vec![Addon::read(repository, repository, Folder::Disk(root.to_owned()))]);
    }
    let mut addons = Vec::new();
    for folder in [subfolders(&root.join("addons"))?, subfolders(root)?].concat() {
        if is_addon(&folder) {
            addons.push(Addon::read(repository, folder_name(&folder)?, Folder::Disk(folder.clone())));
        }
    }
    if root.join(microk8s::INDEX).is_file() {
        let mut hooked = microk8s::read_repository(repository, root)?;
        hooked.retain(|hooked| addons.iter().all(|addon| addon.name != hooked.name));
        addons.extend(hooked);
    }
    ensure!(!addons.is_empty(), "it has no add-on; expected NAME/{0} or addons/NAME/{0}", definition::FILE);
    Ok(addons)
}

fn subfolders(dir: &Path) -> Result<Vec<PathBuf>> {
    if !dir.is_dir() {
        return Ok(Vec::new());
    }
    let mut paths = fs_err::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.is_dir());
    paths.sort();
    Ok(paths)
}
