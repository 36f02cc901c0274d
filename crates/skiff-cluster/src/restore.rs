//! Restoring a snapshot.
//!
//! The present nodes are set aside and replaced. Until that is complete no node runs, and the next command undoes
//! it. After that the restored cluster may take writes, so it is only undone if no API server can have started.
//! What was set aside is removed once the restored cluster works; if that fails, it becomes a snapshot.

use anyhow::{Result, ensure};
use skiff_process::{Reporter, deadline, step};
use skiff_provider::stored::sync_parent;

use crate::snapshot::{NODES, UNDO, check_name};
use crate::{Cluster, Grace, Snapshot, wait};

/// The record's `restoring` while the nodes are being replaced. An older skiff wrote [`UNDO`] there, and left it
/// while the restored nodes ran.
const REPLACING: &str = ".replacing";
const KEPT: &str = "before-restore";
const TIME_TO_UNDO: std::time::Duration = std::time::Duration::from_secs(15);

impl Cluster {
    /// Leaves the cluster running, as the snapshot has it.
    pub fn restore_snapshot(&mut self, name: &str, grace: Grace, reporter: &dyn Reporter) -> Result<()> {
        check_name(name)?;
        let _lock = self.lock(reporter)?;
        self.snapshot(name)?;
        self.finish_restoring(reporter)?;
        self.keep_files(reporter)?;
        // An earlier restore that was killed may never have shown that it works.
        if self.snapshot_dir(UNDO).exists() {
            if self.state()? == crate::State::Running {
                self.discard(UNDO)?
            } else {
                self.keep_undo(reporter)?
            }
        }
        let ran = self.runs()?;
        self.power_off(grace, reporter)?;
        let replaced = step(reporter, &format!("Restoring {name}"), || {
            self.update(|record| record.restoring = Some(REPLACING.to_owned()))?;
            self.save_as(UNDO)?;
            self.put_back(name)?;
            self.update(|record| record.restoring = None)
        });
        if let Err(error) = replaced {
            return Err(self.undo(name, ran, error, reporter));
        }
        let launched = self.launch(reporter);
        let was_launched = launched.is_ok();
        match launched.and_then(|()| self.wait_until_usable(wait::limit(None)?, reporter)) {
            Err(error) if self.took_no_write(was_launched) => Err(self.undo(name, ran, error, reporter)),
            started => self.settle_undo(started, reporter).and_then(|()| self.wait_until_serving(reporter)),
        }
    }

    /// Whether it is certain that no API server has run since the nodes were replaced, and that none will.
    fn took_no_write(&self, was_launched: bool) -> bool {
        if !was_launched && self.runs().is_ok_and(|runs| !runs) {
            return true;
        }
        self.record.plan.control_planes().all(|node| {
            let status = self.node_status(&node.name);
            status.is_ok_and(|status| status.failure.is_some() && !status.services.contains_key("kubelet"))
        })
    }

    /// Goes back to the nodes that were set aside, and starts them if they `ran`.
    fn undo(
        &mut self,
        name: &str,
        ran: bool,
        error: anyhow::Error,
        reporter: &dyn Reporter,
    ) -> anyhow::Error {
        deadline::allow_cleanup(TIME_TO_UNDO);
        let mut undo = || {
            self.update(|record| record.restoring = Some(REPLACING.to_owned()))?;
            self.finish_restoring(reporter)?;
            if ran {
                self.power_on(None, reporter).and_then(|()| self.wait_until_serving(reporter))
            } else {
                Ok(())
            }
        };
        error.context(match undo() {
            Ok(()) => format!("cannot restore {name:?}; the cluster is as it was"),
            Err(failure) => format!(
                "cannot restore {name:?}; `skiff start` puts the cluster back as it was ({failure:#})"
            ),
        })
    }

    /// Deals with a restore that was killed before it became final.
    pub(crate) fn finish_restoring(&mut self, reporter: &dyn Reporter) -> Result<()> {
        let Some(restoring) = self.record.restoring.clone() else { return Ok(()) };
        if restoring == UNDO && self.has_all_nodes()? {
            // These nodes may have taken writes, so both states are kept.
            self.provider().keep_images(&self.record.image, reporter)?;
            self.keep_undo(reporter)?;
            return self.update(|record| record.restoring = None);
        }
        if self.snapshot_dir(UNDO).exists() {
            self.power_off(Grace::default(), reporter)?;
            step(reporter, "Undoing an unfinished restore", || self.put_back(UNDO))?;
        }
        self.update(|record| record.restoring = None)?;
        self.discard(UNDO)
    }

    fn has_all_nodes(&self) -> Result<bool> {
        let found = self.provider().list()?;
        Ok(self.record.plan.nodes.iter().all(|node| found.iter().any(|info| info.name == node.name)))
    }

    /// Removes what a restore set aside if the cluster has `started`, and else keeps it as a snapshot.
    pub(crate) fn settle_undo(&self, started: Result<()>, reporter: &dyn Reporter) -> Result<()> {
        if started.is_ok() {
            return self.discard(UNDO);
        }
        if !reporter.interrupted() {
            // If this fails, it stays set aside, and the next command tries again.
            self.keep_undo(reporter).unwrap_or_else(|error| reporter.warn(&format!("{error:#}")));
        }
        started
    }

    /// Turns what a restore set aside into a snapshot.
    fn keep_undo(&self, reporter: &dyn Reporter) -> Result<()> {
        if !self.snapshot_dir(UNDO).exists() {
            return Ok(());
        }
        let mut name = KEPT.to_owned();
        for number in 2.. {
            if !self.snapshot_dir(&name).exists() {
                break;
            }
            name = format!("{KEPT}-{number}");
        }
        let snapshot = Snapshot { name: name.clone(), ..self.snapshot(UNDO)? };
        match self.make_independent(UNDO, snapshot) {
            Err(error) if error.is::<skiff_provider::NodesGone>() => return self.discard(UNDO),
            saved => saved?,
        }
        fs_err::rename(self.snapshot_dir(UNDO), self.snapshot_dir(&name))?;
        sync_parent(&self.snapshot_dir(&name))?;
        reporter.warn(&format!(
            "a restore did not finish; the cluster as it was before that is kept, and `skiff snapshot restore {name}` goes back to it"
        ));
        Ok(())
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
}
