//! Waits until the enabled add-ons serve again after the nodes have restarted.
//!
//! What the API holds at that moment dates from before the restart, so pods and agents are asked afresh.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;
use skiff_kube::object::{self, array, is_terminating, text};
use skiff_process::step;

use super::Engine;
use super::health::{Check, PATIENCE, switch_stamp};
use super::readiness::takes_time;
use super::record::{Record, State};
use super::wait::{Deadline, Pending, first_pending};
use super::watcher::Watcher;
use super::workloads::pods_of;

/// A restart makes every container exit, so failures count as lasting only after this long.
const RECOVERY_TIME: Duration = Duration::from_secs(45);

impl Engine<'_> {
    /// Returns when every enabled add-on serves. One that is broken in a way that waiting will not mend, such as a
    /// deleted workload or a missing image, gets a warning and does not hold up the cluster.
    pub fn wait_until_serving(&self) -> Result<()> {
        let mut records = self.records()?;
        records.retain(|record| {
            record.state == State::Enabled
                && (!record.checks.is_empty() || record.objects.iter().any(takes_time))
        });
        if records.is_empty() {
            return Ok(());
        }
        step(self.reporter, "Waiting for the add-ons", || {
            let deadline = self.deadline();
            for switch in records.iter().flat_map(|record| &record.checks).filter_map(Check::switch) {
                switch.patch(&self.client, &switch_stamp())?;
            }
            records.iter().try_for_each(|record| {
                self.await_serving(record, &deadline).with_context(|| {
                    format!(
                        "the cluster runs, but its add-on {0} does not; try `skiff enable {0}`",
                        record.name
                    )
                })
            })
        })
    }

    fn await_serving(&self, record: &Record, deadline: &Deadline<'_>) -> Result<()> {
        let mut broken = self.missing_part(record)?;
        if broken.is_none() {
            let (began, mut watcher) = (Instant::now(), Watcher::new(&self.client, &[]));
            deadline.until(|| {
                let hopeless = match self.not_serving(record) {
                    Ok(Some(pending)) if began.elapsed() > RECOVERY_TIME => {
                        match watcher.look(&record.objects) {
                            Ok(_) => return Ok(Some(pending)),
                            Err(hindrance) => hindrance,
                        }
                    }
                    Ok(pending) => return Ok(pending),
                    Err(verdict) => verdict,
                };
                broken = Some(format!("{hopeless:#}"));
                Ok(None)
            })?;
        }
        match broken {
            Some(why) => self.reporter.warn(&format!(
                "The add-on {0} does not work; `skiff enable {0}` may repair it: {why}",
                record.name
            )),
            None if record.repository == "core" && record.name == "ingress" => {
                self.check_ingress(record, deadline)?
            }
            None => {}
        }
        Ok(())
    }

    fn check_ingress(&self, ingress: &Record, deadline: &Deadline<'_>) -> Result<()> {
        let pods = pods_of(&self.client, &ingress.objects)?;
        if pods.iter().any(|pod| !pod["spec"].to_string().contains("--ingress-filter")) {
            self.reporter.warn(
                "This cluster's ingress ignores allow lists and other annotations of ingress-nginx; \
                 `skiff enable ingress` brings it up to date",
            );
        }
        self.await_routes(ingress, deadline)
    }

    /// An object that somebody has deleted, or scaled to nothing.
    fn missing_part(&self, record: &Record) -> Result<Option<String>> {
        first_pending(record.objects.iter().filter(|identity| identity.kind != "Job"), |identity| {
            Ok(match identity.get(&self.client)? {
                None => Some(format!("{identity} does not exist")),
                Some(found) if found["spec"]["replicas"] == 0 => Some(format!("{identity} has no replicas")),
                Some(_) => None,
            })
        })
    }

    fn not_serving(&self, record: &Record) -> Result<Pending> {
        let slow: Vec<_> = record.objects.iter().filter(|identity| takes_time(identity)).cloned().collect();
        let pending = self.pending(&slow, &record.checks)?;
        // Other people's pods may be behind a network policy that keeps the API server out.
        if pending.is_some() || record.repository != "core" {
            return Ok(pending);
        }
        Ok(match pods_of(&self.client, &slow) {
            Ok(pods) => pods.iter().find_map(|pod| self.failed_probe(pod)),
            Err(error) => Some(format!("an answer: {error:#}")),
        })
    }

    /// Runs the pod's own readiness probes through the API server.
    fn failed_probe(&self, pod: &Value) -> Pending {
        if is_terminating(pod) || ["Succeeded", "Failed"].contains(&text(pod, "/status/phase")) {
            return None;
        }
        array(pod, "/spec/containers").iter().find_map(|container| {
            let probe = container.pointer("/readinessProbe/httpGet")?;
            let named = array(container, "/ports").iter().find(|port| port["name"] == probe["port"]);
            let port = named.map_or(&probe["port"], |port| &port["containerPort"]);
            let (namespace, name) = (object::namespace(pod), object::name(pod));
            let path =
                format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy{}", text(probe, "/path"));
            let error = self.client.with_timeout(PATIENCE).get_text(&path).err()?;
            Some(format!("Pod {namespace}/{name} to answer: {error:#}"))
        })
    }
}
