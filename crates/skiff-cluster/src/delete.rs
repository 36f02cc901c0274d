//! Deleting a cluster, and its entries in kubeconfig files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use skiff_kube::kubeconfig;
use skiff_process::Reporter;
use skiff_provider::engine::ENGINE_STATE;
use skiff_provider::stored::NewerFormat;
use skiff_provider::{Machine, Provider};
use skiff_spec::plan::{Naming, ProviderKind};

use crate::{Cluster, Home, Phase, Record, providers};

pub struct DeleteOptions<'a> {
    /// The names that the caller would have given the cluster.
    pub naming: Naming,
    /// Those that it may have instead, for when its record is lost.
    pub other_namings: &'a [Naming],
    /// Otherwise a cluster of another owner is left alone.
    pub any_owner: bool,
    /// Remove the kubeconfig's entries also without a cluster, although they may be those of another home.
    pub always_forget: bool,
    pub kubeconfig: Option<&'a Path>,
}

/// Deletes the cluster if there is one.
pub fn delete(home: &Home, name: &str, options: &DeleteOptions<'_>, reporter: &dyn Reporter) -> Result<()> {
    let dir = home.cluster_dir(name)?;
    let _lock = dir.exists().then(|| home.lock(name, reporter)).transpose()?;
    match home.record(name) {
        Ok(Some(record)) if options.any_owner || record.plan.naming.owner == options.naming.owner => {
            return delete_recorded(home, record, options.kubeconfig);
        }
        Ok(Some(_of_another_owner)) => return Ok(()),
        Err(error) if error.is::<NewerFormat>() => return Err(error),
        Ok(None) | Err(_) => {}
    }
    let had_files = std::fs::read_dir(&dir).is_ok_and(|mut entries| entries.next().is_some());
    let mut namings = Vec::new();
    if dir.join(ENGINE_STATE).exists() {
        namings = delete_from_engines(home, name, options.other_namings)?;
    }
    if had_files {
        delete_leftovers(home, name)?;
    }
    if had_files || options.always_forget {
        namings.push(&options.naming);
    }
    namings.into_iter().try_for_each(|naming| {
        kubeconfig::remove(options.kubeconfig, &naming.kubeconfig_cluster, &naming.context, &naming.context)
    })
}

/// Deletes the containers of a cluster whose record is lost, and returns the names under which it found any.
fn delete_from_engines<'a>(home: &Home, name: &str, namings: &'a [Naming]) -> Result<Vec<&'a Naming>> {
    let (mut found, mut silent) = (Vec::new(), Vec::new());
    for kind in
        [ProviderKind::Docker, ProviderKind::Podman].into_iter().filter(|&kind| Machine(kind).is_installed())
    {
        if let Err(error) = Machine(kind).answers() {
            silent.push(format!("{}: {error:#}", kind.name()));
            continue;
        }
        for naming in namings {
            let engine = providers::open(home, kind, name, naming)?;
            if engine.is_made()? {
                engine.delete()?;
                found.push(naming);
            }
        }
    }
    ensure!(
        !found.is_empty() || silent.is_empty(),
        "the record of cluster {name:?} is damaged, and its nodes may be in an engine that does not answer; start that, and delete the cluster again\n{}",
        silent.join("\n")
    );
    Ok(found)
}

fn delete_recorded(home: &Home, record: Record, kubeconfig: Option<&Path>) -> Result<()> {
    let mut cluster = Cluster::with_record(home, record)?;
    let forgotten =
        [kubeconfig, cluster.record.kubeconfig.as_deref().or(kubeconfig)].map(|file| cluster.forget(file));
    cluster.destroy()?;
    forgotten
        .into_iter()
        .collect::<Result<()>>()
        .context("the cluster was deleted, but not its kubeconfig entries")
}

/// Ends the native nodes in a cluster's directory, if it has any, and then clears it.
pub(crate) fn delete_leftovers(home: &Home, name: &str) -> Result<()> {
    // Where there is no native provider, any other can remove files.
    let kind = if cfg!(target_os = "linux") { ProviderKind::Native } else { ProviderKind::Docker };
    let provider = providers::open(home, kind, name, &Naming::new(name))?;
    if kind == ProviderKind::Native {
        provider.delete()?;
    }
    empty(&home.cluster_dir(name)?, &*provider)
}

/// Removes what is in a cluster's directory, the record last. The directory goes when its lock is released.
fn empty(dir: &Path, provider: &dyn Provider) -> Result<()> {
    let mut entries: Vec<PathBuf> =
        std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort_by_key(|path| path.ends_with("cluster.json"));
    entries.iter().try_for_each(|path| {
        if path.is_dir() { provider.discard(path) } else { Ok(fs_err::remove_file(path)?) }
    })
}

impl Cluster {
    /// Removes the cluster's entries, but not those of a cluster with the same name in another home.
    fn forget(&self, file: Option<&Path>) -> Result<()> {
        let Naming { kubeconfig_cluster, context, .. } = &self.record.plan.naming;
        let ca = self.pki().ok().map(|pki| BASE64_STANDARD.encode(pki.ca.cert));
        kubeconfig::remove_signed_by(ca.as_deref(), file, kubeconfig_cluster, context, context)
    }

    /// Removes the nodes and the cluster's files. The caller holds the lock.
    pub(crate) fn destroy(&mut self) -> Result<()> {
        // Deleting is how a full disk is freed, so it goes on if this cannot be written.
        let _ = self.update(|record| record.phase = Phase::Deleting);
        self.provider().delete()?;
        empty(&self.dir, self.provider())
    }

    /// Merges the cluster's context into a kubeconfig, makes it the current one, and returns the file.
    pub(crate) fn export_kubeconfig(&mut self, explicit: Option<&Path>, internal: bool) -> Result<PathBuf> {
        let file = std::path::absolute(kubeconfig::merge(explicit, &self.kubeconfig(internal)?)?)?;
        self.update(|record| record.kubeconfig = Some(file.clone()))?;
        Ok(file)
    }
}
