//! What an add-on changes besides its own objects: in the nodes, on the host, and in other people's objects.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skiff_image::oci::Archive;
use skiff_provider::NodeFile;
use skiff_spec::plan::PortMapping;
use skiff_spec::{Cause, Fault};

use super::workloads::{pods_of, restart_stuck};
use super::{Engine, Identity, NODES};
use crate::addon::definition::{File, Patch};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Effects {
    /// Images that skiff builds. Like those of `archives`, they stay in the nodes after `disable`.
    pub packages: Vec<String>,
    pub archives: Vec<PathBuf>,
    pub files: Vec<File>,
    /// Those that the add-on published, not those that it found.
    pub ports: Vec<PortMapping>,
    /// What the host routes to the nodes' network.
    pub routes: Vec<IpNet>,
    pub host_access: Option<Ipv4Addr>,
    pub patches: Vec<Change>,
}

/// A merge patch, and the one that undoes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Change {
    target: Identity,
    merge: Value,
    undo: Value,
}

impl Change {
    pub(super) fn does_the_same_as(&self, other: &Self) -> bool {
        (&self.target, &self.merge) == (&other.target, &other.merge)
    }
}

impl Engine<'_> {
    /// Gives a node that was added to the cluster the images and files of the enabled add-ons.
    pub fn equip_node(&self, node: &str) -> Result<()> {
        for record in self.records()?.into_iter().filter(|record| record.is_on()) {
            let mut effects = record.effects;
            for gone in effects.archives.extract_if(.., |archive| !archive.exists()) {
                self.reporter.warn(&format!(
                    "{node} lacks an image of {}: {} is gone; put it back and enable the add-on again",
                    record.name,
                    gone.display()
                ));
            }
            self.load_images(&effects, &[node])
                .and_then(|()| self.write_files(&effects, &[node]))
                .with_context(|| format!("cannot give {node} what the add-on {} needs", record.name))?;
            // A DaemonSet's pod may have asked for its image before it was there.
            let mut pods = pods_of(&self.client, &record.objects)?;
            pods.retain(|pod| pod["spec"]["nodeName"] == node);
            restart_stuck(&self.client, &pods)?;
        }
        Ok(())
    }

    pub(super) fn load_images(&self, effects: &Effects, nodes: &[&str]) -> Result<()> {
        if effects.packages.is_empty() && effects.archives.is_empty() {
            return Ok(());
        }
        let architecture = self.node_architecture()?;
        let mut archives = Vec::new();
        for package in &effects.packages {
            if self.store.published_addon_image(package, &architecture)?.is_none() {
                archives.push(self.store.addon_image(package, self.reporter)?);
            }
        }
        for archive in &effects.archives {
            self.ensure_runs_on(archive, &architecture)?;
        }
        for archive in archives.iter().chain(&effects.archives) {
            let file = fs_err::File::open(archive)?.into_file();
            skiff_cluster::load::archive(self.cluster.provider(), nodes, file, &self.store, self.reporter)?;
        }
        Ok(())
    }

    /// As images name it. An engine's nodes need not have this machine's.
    pub(super) fn node_architecture(&self) -> Result<String> {
        let nodes = self.client.list(NODES)?;
        let reported = nodes.iter().find_map(|node| node["status"]["nodeInfo"]["architecture"].as_str());
        Ok(reported.context("no node has reported its architecture")?.to_owned())
    }

    fn ensure_runs_on(&self, archive: &Path, architecture: &str) -> Result<()> {
        let file = fs_err::File::open(archive)?.into_file();
        let opened = Archive::open(file, architecture, &self.store.spool()?)
            .with_context(|| format!("cannot read {}", archive.display()))?;
        let Some(foreign) = opened.images.iter().find(|image| !image.platform.is_linux_on(architecture))
        else {
            return Ok(());
        };
        let what = format!(
            "{} holds an image for {}, but the nodes run on linux/{architecture}",
            archive.display(),
            foreign.platform
        );
        bail!(
            Fault::new(Cause::WrongArchitecture, what)
                .fix(format!("Build it with --platform linux/{architecture}."))
        )
    }

    fn write_files(&self, effects: &Effects, nodes: &[&str]) -> Result<()> {
        let node_file = |file: &File| NodeFile {
            path: file.path.clone(),
            mode: 0o644,
            contents: file.text.clone().into(),
        };
        let files: Vec<_> = effects.files.iter().map(node_file).collect();
        if files.is_empty() {
            return Ok(());
        }
        nodes.iter().try_for_each(|node| self.cluster.provider().write_files(node, &files))
    }

    /// Brings about whatever of `effects` is not in place.
    pub(super) fn establish(&self, effects: &Effects) -> Result<()> {
        self.write_files(effects, &self.node_names())?;
        self.publish(&effects.ports)?;
        if !effects.routes.is_empty() {
            self.reopen()?.set_routes(&effects.routes, self.reporter)?;
        }
        if effects.host_access.is_some() {
            self.reopen()?.set_host_access(effects.host_access, self.reporter)?;
        }
        effects.patches.iter().try_for_each(|change| change.target.patch(&self.client, &change.merge))
    }

    /// Undoes what `old` has and `new` does not.
    pub(super) fn withdraw(&self, old: &Effects, new: &Effects) -> Result<()> {
        for change in old.patches.iter().rev().filter(|change| !new.patches.contains(change)) {
            change.target.patch(&self.client, &change.undo)?;
        }
        if old.host_access.is_some() && new.host_access.is_none() {
            self.reopen()?.set_host_access(None, self.reporter)?;
        }
        if !old.routes.is_empty() && new.routes.is_empty() {
            self.reopen()?.set_routes(&[], self.reporter)?;
        }
        self.unpublish(old.ports.iter().filter(|port| !new.ports.contains(port)))?;
        for file in old.files.iter().filter(|file| new.files.iter().all(|kept| kept.path != file.path)) {
            for node in self.node_names() {
                self.cluster.run(node, &["rm", "-f", "--", &file.path])?;
            }
        }
        Ok(())
    }

    /// Refuses to write over a file that the add-on did not make.
    pub(super) fn ensure_files_are_free(&self, files: &[File], old: &Effects) -> Result<()> {
        for file in files.iter().filter(|file| old.files.iter().all(|own| own.path != file.path)) {
            ensure!(Path::new(&file.path).is_absolute(), "files: {:?} is not an absolute path", file.path);
            let node = self.control_plane()?;
            ensure!(
                self.cluster.run(node, &["test", "-e", &file.path]).is_err(),
                "{node} has a file {} already; remove it with `skiff exec`, or edit the add-on",
                file.path
            );
        }
        Ok(())
    }

    /// Finds out how to undo each patch. A patch whose target does not exist is dropped.
    pub(super) fn plan_changes(&self, patches: Vec<Patch>, old: &Effects) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for Patch { target, merge } in patches {
            let Some(mut untouched) = target.get(&self.client)? else { continue };
            for earlier in old.patches.iter().rev().filter(|earlier| earlier.target == target) {
                json_patch::merge(&mut untouched, &earlier.undo);
            }
            changes.push(Change { undo: inverse(&merge, &untouched), target, merge });
        }
        Ok(changes)
    }
}

/// The merge patch that sets the fields of `merge` back to what they are in `original`.
fn inverse(merge: &Value, original: &Value) -> Value {
    match merge.as_object().filter(|_| original.is_object()) {
        Some(fields) => fields.iter().map(|(key, inner)| (key, inverse(inner, &original[key]))).collect(),
        None => original.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_inverse_undoes_a_patch() {
        let original = json!({"a": {"b": 1, "c": 2}, "d": [1], "e": "x"});
        let merge = json!({"a": {"b": null, "new": 3}, "d": [2], "e": {"f": 1}, "g": {"h": 1}});
        let mut object = original.clone();
        json_patch::merge(&mut object, &merge);
        json_patch::merge(&mut object, &inverse(&merge, &original));
        assert_eq!(object, original);
    }
}
