//! Whether an add-on works: its objects are ready, and its own checks pass.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skiff_kube::object::{self, annotation, is_terminating};

use super::readiness::{condition_unmet, unready};
use super::wait::{Pending, first_pending};
use super::{Engine, Identity, NODES};

pub(super) const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub(super) enum Check {
    /// Every node's agent has acted on this ConfigMap in `kube-system`.
    Agent(String),
    /// The API server answers a GET.
    Api {
        path: String,
        #[serde(default)]
        lists_every_node: bool,
    },
    /// A condition of an object is `True`.
    Condition { object: Identity, r#type: String },
    /// A published port answers a GET.
    Http { port: u16, host: Option<String>, path: String, status: u16 },
    /// MicroK8s's `check_status`: a part of a line of `kubectl get all`, or a file on the host.
    Listed(String),
}

impl Check {
    /// The ConfigMap that switches a part of the agent on.
    pub(super) fn switch(&self) -> Option<Identity> {
        let Self::Agent(name) = self else { return None };
        let [api_version, kind, namespace] = ["v1", "ConfigMap", "kube-system"].map(str::to_owned);
        Some(Identity { api_version, kind, namespace, name: name.clone() })
    }
}

/// A patch that changes a switch, which makes every agent check its node and report again.
pub(super) fn switch_stamp() -> Value {
    let now = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    json!({"metadata": {"annotations": {"skiff.internal/enabled": now}}})
}

/// What a node's agent says about a switch.
pub(super) fn agent_report<'n>(node: &'n Value, switch: &str) -> Option<&'n str> {
    annotation(node, &format!("skiff.internal/{switch}"))
}

/// An agent's own verdict that waiting will not help.
#[derive(Debug)]
struct AgentFailed(String);

impl std::fmt::Display for AgentFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl Engine<'_> {
    /// The first thing that does not work yet. It is an error only when it never will.
    pub(super) fn pending(&self, objects: &[Identity], checks: &[Check]) -> Result<Pending> {
        let look = || match first_pending(objects, |identity| self.object_pending(identity))? {
            None => first_pending(checks, |check| self.check_pending(check)),
            pending => Ok(pending),
        };
        match look() {
            Err(error) if !error.is::<AgentFailed>() => Ok(Some(format!("an answer: {error:#}"))),
            verdict => verdict,
        }
    }

    fn object_pending(&self, identity: &Identity) -> Result<Pending> {
        Ok(match identity.get(&self.client)? {
            // A finished Job may have been cleared away by its time to live.
            None if identity.kind == "Job" => None,
            None => Some(format!("{identity}, which does not exist")),
            Some(object) if is_terminating(&object) => Some(format!("{identity}, which is being deleted")),
            Some(object) => unready(&identity.kind, &object).map(|why| format!("{identity}: {why}")),
        })
    }

    fn check_pending(&self, check: &Check) -> Result<Pending> {
        match check {
            Check::Agent(name) => {
                let switch = check.switch().map(|switch| switch.get(&self.client)).transpose()?.flatten();
                self.agent_pending(name, object::resource_version(&switch.unwrap_or_default()))
            }
            Check::Api { path, lists_every_node: false } => {
                self.client.with_timeout(PATIENCE).get_text(path).map(|_| None)
            }
            Check::Api { path, lists_every_node: true } => {
                let items = self.client.with_timeout(PATIENCE).list(path)?;
                let mut nodes = self.node_names().into_iter();
                let absent = nodes.find(|node| items.iter().all(|item| object::name(item) != *node));
                Ok(absent.map(|node| format!("{node} to appear in {path}")))
            }
            Check::Condition { object, r#type } => {
                let found = object.get(&self.client)?.unwrap_or_default();
                Ok(condition_unmet(&found, r#type).map(|why| format!("{object}: {why}")))
            }
            Check::Http { port, host, path, status } => {
                Ok(http_pending(&self.host_url(*port, path), host.as_deref(), *status))
            }
            Check::Listed(text) => self.listing_pending(text),
        }
    }

    pub(super) fn host_url(&self, port: u16, path: &str) -> String {
        format!("http://{}{path}", SocketAddr::new(self.listen_address(), port))
    }

    fn agent_pending(&self, switch: &str, version: &str) -> Result<Pending> {
        first_pending(self.client.list(NODES)?, |node| {
            let name = object::name(&node);
            match agent_report(&node, switch).and_then(|report| report.split_once(' ')) {
                Some(("ready", seen)) if seen == version => Ok(None),
                Some(("failed:", why)) => bail!(AgentFailed(format!("on {name}: {why}"))),
                Some(("waiting:", why)) => Ok(Some(format!("{name}: {why}"))),
                _ => Ok(Some(format!("the agent on {name}"))),
            }
        })
    }
}

pub(super) fn http_get(url: &str, host: Option<&str>) -> Result<ureq::http::Response<ureq::Body>> {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
    let mut request = config.timeout_global(Some(PATIENCE)).build().new_agent().get(url);
    if let Some(host) = host {
        request = request.header("Host", host);
    }
    Ok(request.call()?)
}

fn http_pending(url: &str, host: Option<&str>, status: u16) -> Pending {
    match http_get(url, host) {
        Ok(response) if response.status() == status => None,
        Ok(response) => Some(format!("{url} to answer {status}, not {}", response.status().as_u16())),
        Err(error) => Some(format!("{url} to answer: {error}")),
    }
}
