//! Waits until the enabled add-ons serve again after the nodes have restarted.
//!
//! What the API holds at that moment dates from before the restart, so pods and agents are asked afresh.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use skiff_kube::blocking::Client;
use skiff_process::step;
use skiff_process::wait::{Look, Wait};

use super::ingress_routes;
use crate::health::monitor::PodMonitor;
use crate::health::readiness::slow_to_start;
use crate::health::{self, REQUEST_TIMEOUT, ask_agents_again};
use crate::objects::workload::{phase, pods_of};
use crate::objects::{ObjectRef, is_terminating};
use crate::record::{Record, State};
use crate::target::Target;
use crate::wait::{Pending, first_pending};

/// A restart makes every container exit, so failures count as lasting only after this long.
const RECOVERY_TIME: Duration = Duration::from_secs(45);

pub(crate) fn wait_for_all(target: &Target<'_>) -> Result<()> {
    let mut records = Record::list(&target.client)?;
    records.retain(|it| {
        it.state == State::Enabled && !(it.checks.is_empty() && slow_to_start(&it.objects).is_empty())
    });
    if records.is_empty() {
        return Ok(());
    }
    step(target.reporter, "Waiting for the add-ons", || {
        let wait = target.wait();
        records.iter().try_for_each(|record| ask_agents_again(&target.client, &record.checks))?;
        for record @ Record { name, .. } in &records {
            wait_for_one(target, record, &wait).with_context(|| {
                format!("the cluster runs, but its add-on {name} does not; try `skiff enable {name}`")
            })?;
        }
        Ok(())
    })
}

fn wait_for_one(target: &Target<'_>, record: &Record, wait: &Wait<'_>) -> Result<()> {
    let name = &record.name;
    if let Some(why) = why_broken(target, record, wait)? {
        target
            .reporter
            .warn(&format!("The add-on {name} does not work; `skiff enable {name}` may repair it: {why}"));
    } else if record.repository == "core" && name == "ingress" {
        if !pods_of(&target.client, &record.objects)?.iter().all(has_ingress_filter) {
            target.reporter.warn(
                "This cluster's ingress ignores allow lists and other annotations of ingress-nginx; \
                 `skiff enable ingress` brings it up to date",
            );
        }
        ingress_routes::wait_until_current(target, record, wait)?;
    }
    Ok(())
}

/// Waits until the add-on serves, or until it is clear why it will not.
fn why_broken(target: &Target<'_>, record: &Record, wait: &Wait<'_>) -> Result<Option<String>> {
    if let Some(missing) = missing_part(&target.client, record)? {
        return Ok(Some(missing));
    }
    let (began, mut monitor) = (Instant::now(), PodMonitor::new(&target.client));
    let mut look = || -> Result<Pending> {
        let pending = not_serving(target, record)?;
        if pending.is_some() && began.elapsed() > RECOVERY_TIME {
            monitor.look(&record.objects)?;
        }
        Ok(pending)
    };
    wait.poll(|| {
        Ok(match look() {
            Ok(None) => Look::Done(None),
            Ok(Some(pending)) => Look::Pending(pending),
            Err(lasting) => Look::Done(Some(format!("{lasting:#}"))),
        })
    })
}

fn has_ingress_filter(pod: &Pod) -> bool {
    let containers = pod
        .spec
        .iter()
        .flat_map(|spec| spec.containers.iter().chain(spec.init_containers.as_deref().unwrap_or_default()));
    let lists = containers.flat_map(|container| [&container.command, &container.args]);
    lists.flat_map(|list| list.as_deref().unwrap_or_default()).any(|word| word.contains("--ingress-filter"))
}

/// An object that somebody has deleted, or scaled to nothing.
fn missing_part(client: &Client, record: &Record) -> Result<Option<String>> {
    first_pending(record.objects.iter().filter(|id| id.kind != "Job"), |id| {
        Ok(match id.get(client)? {
            None => Some(format!("{id} does not exist")),
            Some(found) if found.data["spec"]["replicas"] == 0 => Some(format!("{id} has no replicas")),
            Some(_) => None,
        })
    })
}

fn not_serving(target: &Target<'_>, record: &Record) -> Result<Pending> {
    let slow = slow_to_start(&record.objects);
    let pending = health::pending(target, &slow, &record.checks)?;
    // Other people's pods may be behind a network policy that keeps the API server out.
    if pending.is_some() || record.repository != "core" {
        return Ok(pending);
    }
    Ok(match pods_of(&target.client, &slow) {
        Ok(pods) => pods.iter().find_map(|pod| failed_probe(&target.client, pod)),
        Err(error) => Some(format!("an answer: {error:#}")),
    })
}

/// Runs the pod's own readiness probes through the API server.
fn failed_probe(client: &Client, pod: &Pod) -> Pending {
    if is_terminating(pod) || matches!(phase(pod), Some("Succeeded" | "Failed")) {
        return None;
    }
    let ObjectRef { namespace, name, .. } = ObjectRef::of(pod);
    pod.spec.as_ref()?.containers.iter().find_map(|container| {
        let probe = container.readiness_probe.as_ref()?.http_get.as_ref()?;
        let port = match &probe.port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                container.ports.as_ref()?.iter().find(|port| port.name.as_ref() == Some(name))?.container_port
            }
        };
        let path = format!(
            "/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy{}",
            probe.path.as_deref().unwrap_or("")
        );
        let error = client.with_timeout(REQUEST_TIMEOUT).get_text(&path).err()?;
        Some(format!("Pod {namespace}/{name} to answer: {error:#}"))
    })
}
