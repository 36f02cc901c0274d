//! Snapshots: the files of all nodes, saved while the cluster is stopped, and so consistent with each other.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use skiff_provider::stored::Stored;
use skiff_spec::{Reporter, step};

use crate::{Cluster, Record, record};

/// What a restore goes back to if it fails. No snapshot's name starts with a dot.
const UNDO: &str = ".undo";
const UNFINISHED: &str = ".unfinished";
const MANIFEST: &str = "snapshot.json";
const NODES: &str = "nodes";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub name: String,
    /// In RFC 3339.
    pub created: String,
    /// The cluster's record at that time.
    pub record: Record,
}

impl Stored for Snapshot {
    const FORMAT: u64 = 1;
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
    pub fn save_snapshot(&mut self, name: &str, reporter: &dyn Reporter) -> Result<()> {
        check_name(name)?;
        let _lock = self.lock(reporter)?;
        ensure!(
            !self.snapshot_dir(name).exists(),
            "there is already a snapshot {name:?}; delete it, or choose another name"
        );
        self.finish_restoring(reporter)?;
        self.while_stopped(reporter, |cluster| {
            step(reporter, &format!("Saving {name}"), || cluster.save_as(name))
        })
    }

    /// Leaves the cluster running, as the snapshot has it. If that fails, it is put back as it was.
    pub fn restore_snapshot(&mut self, name: &str, reporter: &dyn Reporter) -> Result<()> {
        check_name(name)?;
        let _lock = self.lock(reporter)?;
        self.snapshot(name)?;
        self.finish_restoring(reporter)?;
        let ran = self.state()? != crate::State::Stopped;
        self.power_off(reporter)?;
        let restored = step(reporter, &format!("Restoring {name}"), || {
            self.save_as(UNDO)?;
            // From here until the restored cluster has proved itself, `start` goes back.
            self.update(|record| record.restoring = Some(UNDO.to_owned()))?;
            self.put_back(name)
        });
        let Err(error) = restored.and_then(|()| self.power_on(None, reporter)) else {
            self.update(|record| record.restoring = None)?;
            return self.discard(UNDO);
        };
        let undone = self
            .finish_restoring(reporter)
            .and_then(|()| if ran { self.power_on(None, reporter) } else { Ok(()) });
        Err(error.context(match undone {
            Ok(()) => format!("cannot restore {name:?}; the cluster is as it was"),
            Err(failure) => format!(
                "cannot restore {name:?}; `skiff start` puts the cluster back as it was ({failure:#})"
            ),
        }))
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

    /// Undoes a restore that failed or was killed, or clears up after one that was killed at its very end.
    pub(crate) fn finish_restoring(&mut self, reporter: &dyn Reporter) -> Result<()> {
        let Some(name) = self.record.restoring.clone() else { return self.discard(UNDO) };
        self.power_off(reporter)?;
        step(reporter, "Undoing an unfinished restore", || self.put_back(&name))?;
        self.update(|record| record.restoring = None)?;
        self.discard(&name)
    }

    fn snapshot_dir(&self, name: &str) -> PathBuf {
        self.dir.join("snapshots").join(name)
    }

    fn snapshot(&self, name: &str) -> Result<Snapshot> {
        let found = Snapshot::load(&self.snapshot_dir(name).join(MANIFEST))?;
        found.with_context(|| {
            format!("cluster {:?} has no snapshot {name:?}; `skiff snapshot list` lists them", self.name())
        })
    }

    fn save_as(&self, name: &str) -> Result<()> {
        let dir = self.snapshot_dir(UNFINISHED);
        self.remove_tree(&dir)?;
        let created = record::now();
        let save = || {
            fs_err::create_dir_all(&dir)?;
            let (provider, nodes) = (self.provider(), dir.join(NODES));
            if name == UNDO { provider.save_for_undo(&nodes) } else { provider.save(&nodes) }?;
            Snapshot { name: name.to_owned(), created, record: self.record.clone() }
                .store(&dir.join(MANIFEST))?;
            Ok(fs_err::rename(&dir, self.snapshot_dir(name))?)
        };
        save().inspect_err(|_| drop(self.remove_tree(&dir)))
    }

    /// Replaces the stopped nodes, and the parts of the record that describe them.
    fn put_back(&mut self, name: &str) -> Result<()> {
        let saved = self.snapshot(name)?.record;
        self.provider().restore(&self.snapshot_dir(name).join(NODES))?;
        let found = self.provider().list()?;
        for node in &saved.plan.nodes {
            ensure!(
                found.iter().any(|info| info.name == node.name),
                "the snapshot is damaged: it lacks {}",
                node.name
            );
        }
        for port in self
            .record
            .added_ports
            .iter()
            .filter(|port| !saved.added_ports.contains(port) && saved.plan.node(&port.node).is_some())
        {
            self.provider().unpublish(&port.node, &port.mapping)?;
        }
        if saved.host_access != self.record.host_access {
            self.provider().set_host_access(saved.host_access)?;
        }
        self.update(|record| {
            (record.plan, record.added_ports, record.host_access) =
                (saved.plan, saved.added_ports, saved.host_access)
        })
    }

    /// Renames first, so that a snapshot is never seen half removed.
    fn discard(&self, name: &str) -> Result<()> {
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

fn check_name(name: &str) -> Result<()> {
    let plain = name.len() <= 100 && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    ensure!(
        plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()),
        "{name:?} cannot name a snapshot: use up to 100 letters, digits, '.', '_' and '-', starting with a letter or digit"
    );
    Ok(())
}
