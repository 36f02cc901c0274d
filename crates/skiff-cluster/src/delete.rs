//! Deleting a cluster, and its entries in kubeconfig files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skiff_kube::kubeconfig;
use skiff_provider::Machine;
use skiff_provider::stored::NewerFormat;
use skiff_spec::Reporter;
use skiff_spec::plan::{Flavor, ProviderKind};

use crate::cluster::kubeconfig_names;
use crate::{Cluster, Home, Phase, Record, providers};

/// Deletes the cluster if there is one, and returns the names of the nodes that it had.
///
/// Under the name of another tool, only that tool's clusters are seen.
pub fn delete(
    home: &Home,
    name: &str,
    flavor: Flavor,
    kubeconfig: Option<&Path>,
    reporter: &dyn Reporter,
) -> Result<Vec<String>> {
    let _lock = home.cluster_dir(name)?.exists().then(|| home.lock(name, reporter)).transpose()?;
    match home.record(name) {
        Ok(Some(record)) if flavor == Flavor::Skiff || flavor == record.plan.flavor => {
            return delete_recorded(home, name, record, kubeconfig);
        }
        Ok(Some(_other_tools)) => {}
        Ok(None) => delete_leftovers(home, name, flavor)?,
        Err(error) if error.is::<NewerFormat>() => return Err(error),
        Err(_damaged) => {
            let all = [ProviderKind::Docker, ProviderKind::Podman, ProviderKind::Native];
            delete_from(&all, home, name, flavor)?;
        }
    }
    forget(flavor, name, kubeconfig).map(|()| Vec::new())
}

fn delete_recorded(
    home: &Home,
    name: &str,
    record: Record,
    kubeconfig: Option<&Path>,
) -> Result<Vec<String>> {
    let nodes = record.plan.nodes.iter().map(|node| node.name.clone()).collect();
    let mut cluster = Cluster::with_record(home, record)?;
    let forgotten = [kubeconfig, cluster.record.kubeconfig.as_deref().or(kubeconfig)]
        .map(|file| forget(cluster.record.plan.flavor, name, file));
    cluster.destroy()?;
    forgotten
        .into_iter()
        .collect::<Result<()>>()
        .context("the cluster was deleted, but not its kubeconfig entries")?;
    Ok(nodes)
}

fn forget(flavor: Flavor, name: &str, file: Option<&Path>) -> Result<()> {
    let [cluster, user, context] = kubeconfig_names(flavor, name);
    kubeconfig::remove(file, &cluster, &user, &context)
}

/// Clears a directory that can hold no engine's nodes: a spare's, or one in which no record was ever written.
pub(crate) fn delete_leftovers(home: &Home, name: &str, flavor: Flavor) -> Result<()> {
    delete_from(&[ProviderKind::Native], home, name, flavor)
}

/// Clears a cluster's directory when no record says which of `kinds` has its nodes.
fn delete_from(kinds: &[ProviderKind], home: &Home, name: &str, flavor: Flavor) -> Result<()> {
    for &kind in kinds.iter().filter(|&&kind| Machine(kind).answers().is_ok()) {
        let provider = providers::open(home, kind, name, flavor)?;
        provider.delete()?;
        empty(&home.cluster_dir(name)?, &*provider)?;
    }
    Ok(())
}

/// Removes what is in a cluster's directory, the record last. The directory goes when its lock is released.
fn empty(dir: &Path, provider: &dyn skiff_provider::Provider) -> Result<()> {
    let mut entries: Vec<PathBuf> =
        std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort_by_key(|path| path.ends_with("cluster.json"));
    entries.iter().try_for_each(|path| {
        if path.is_dir() { provider.discard(path) } else { Ok(fs_err::remove_file(path)?) }
    })
}

impl Cluster {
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
