//! Snapshots: the files of all nodes, saved while the cluster is stopped, and so consistent with each other.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use skiff_process::{Reporter, step};
use skiff_provider::stored::{Stored, sync_parent};

use crate::{Cluster, Grace, Record, record};

/// What a restore goes back to if it fails. No snapshot's name starts with a dot.
pub(crate) const UNDO: &str = ".undo";
const UNFINISHED: &str = ".unfinished";
const MANIFEST: &str = "snapshot.json";
pub(crate) const NODES: &str = "nodes";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub name: String,
    /// In RFC 3339.
    pub created: String,
    /// The cluster's record at that time.
    pub record: Record,
    /// Absent from one that may share files of volumes with the live nodes.
    #[serde(default)]
    pub independent: bool,
}

impl Stored for Snapshot {
    const MIGRATIONS: &[skiff_provider::stored::Migration] =
        &[|file| crate::record::name_plan(file, "/record/plan")];
}

impl Cluster {
    /// Oldest first.
    pub fn snapshots(&self) -> Result<Vec<Snapshot>> {
        let mut snapshots = Vec::new();
        for entry in std::fs::read_dir(self.snapshot_dir("")).into_iter().flatten().flatten() {
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                snapshots.push(Snapshot::require(&entry.path().join(MANIFEST))?);
            }
        }
        snapshots.sort_by(|a, b| (&a.created, &a.name).cmp(&(&b.created, &b.name)));
        Ok(snapshots)
    }

    /// A running cluster is stopped for the moment that this takes, and started again.
    pub fn save_snapshot(&mut self, name: &str, grace: Grace, reporter: &dyn Reporter) -> Result<()> {
        check_name(name)?;
        let _lock = self.lock(reporter)?;
        ensure!(
            !self.snapshot_dir(name).exists(),
            "there is already a snapshot {name:?}; delete it, or choose another name"
        );
        self.while_stopped(grace, reporter, |cluster| {
            step(reporter, &format!("Saving {name}"), || cluster.save_as(name))
        })
    }

    pub fn delete_snapshot(&mut self, name: &str, reporter: &dyn Reporter) -> Result<()> {
        check_name(name)?;
        let _lock = self.lock(reporter)?;
        // A damaged snapshot can be deleted; one from a newer release is left alone.
        let refuses = |error: &anyhow::Error| {
            error.is::<skiff_provider::stored::NewerFormat>() || !self.snapshot_dir(name).exists()
        };
        self.snapshot(name).err().filter(refuses).map_or(Ok(()), Err)?;
        self.discard(name)
    }

    /// Gives each snapshot from an older skiff its own copy of the files that it may share with the nodes.
    pub(crate) fn separate_snapshots(&self, reporter: &dyn Reporter) {
        let dirs = std::fs::read_dir(self.snapshot_dir("")).into_iter().flatten().flatten();
        // One that cannot be read is reported to whoever asks for it.
        let found = dirs.filter_map(|dir| self.snapshot(dir.file_name().to_str()?).ok());
        for snapshot in found.filter(|snapshot| !snapshot.independent && snapshot.name != UNDO) {
            let name = snapshot.name.clone();
            if let Err(error) = self.make_independent(&name, snapshot) {
                reporter
                    .warn(&format!("snapshot {name:?} may still share files with the cluster: {error:#}"));
            }
        }
    }

    /// Makes what is saved under `name` share nothing mutable with the nodes, and stores `snapshot` as its manifest.
    pub(crate) fn make_independent(&self, name: &str, snapshot: Snapshot) -> Result<()> {
        let dir = self.snapshot_dir(name);
        self.provider().make_independent(&dir.join(NODES))?;
        Snapshot { independent: true, ..snapshot }.store(&dir.join(MANIFEST))
    }

    /// The space that a snapshot's files take, with those that it shares with the nodes.
    pub fn snapshot_bytes(&self, snapshot: &Snapshot) -> u64 {
        skiff_image::DiskUse::default().of(&self.snapshot_dir(&snapshot.name))
    }

    pub(crate) fn snapshot_dir(&self, name: &str) -> PathBuf {
        self.dir.join("snapshots").join(name)
    }

    pub(crate) fn snapshot(&self, name: &str) -> Result<Snapshot> {
        let found = Snapshot::load(&self.snapshot_dir(name).join(MANIFEST))?;
        found.with_context(|| {
            format!("cluster {:?} has no snapshot {name:?}; `skiff snapshot list` lists them", self.name())
        })
    }

    pub(crate) fn save_as(&self, name: &str) -> Result<()> {
        let dir = self.snapshot_dir(UNFINISHED);
        self.remove_tree(&dir)?;
        let created = record::now();
        let save = || {
            fs_err::create_dir_all(&dir)?;
            let (provider, nodes) = (self.provider(), dir.join(NODES));
            if name == UNDO { provider.save_for_undo(&nodes) } else { provider.save(&nodes) }?;
            Snapshot {
                name: name.to_owned(),
                created,
                record: self.record.clone(),
                independent: name != UNDO,
            }
            .store(&dir.join(MANIFEST))?;
            fs_err::rename(&dir, self.snapshot_dir(name))?;
            Ok(sync_parent(&dir)?)
        };
        save().inspect_err(|_| drop(self.remove_tree(&dir)))
    }

    /// Renames first, so that a snapshot is never seen half removed.
    pub(crate) fn discard(&self, name: &str) -> Result<()> {
        let (dir, doomed) = (self.snapshot_dir(name), self.snapshot_dir(UNFINISHED));
        self.remove_tree(&doomed)?;
        if dir.exists() {
            fs_err::rename(dir, &doomed)?;
        }
        self.remove_tree(&doomed)
    }

    fn remove_tree(&self, dir: &Path) -> Result<()> {
        let nodes = dir.join(NODES);
        if nodes.is_dir() {
            self.provider().discard(&nodes)?;
        }
        if dir.exists() { Ok(fs_err::remove_dir_all(dir)?) } else { Ok(()) }
    }
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    let plain = name.len() <= 100 && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    ensure!(
        plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()),
        "{name:?} cannot name a snapshot: use up to 100 letters, digits, '.', '_' and '-', starting with a letter or digit"
    );
    Ok(())
}
