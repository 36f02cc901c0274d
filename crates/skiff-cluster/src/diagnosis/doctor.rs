//! Runs the probes on the kernel that will run the nodes.

use anyhow::{Context, Result};
use serde::Serialize;
use skiff_diagnose::printable;
use skiff_diagnose::probe::{Answer, Check, Request, Scope, Status, boot_id};
use skiff_process::Reporter;
use skiff_provider::{Machine, NodeState};
use skiff_spec::plan::{Plan, ProviderKind, ProxyMode};
use skiff_spec::{Fault, layout};

use super::{Subject, node_logs};
use crate::{Home, environment};

/// What `skiff doctor` found.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// The version of this format.
    format: u32,
    pub provider: ProviderKind,
    /// The nodes run on the caller's kernel, so its settings are the ones that count.
    #[serde(skip)]
    pub same_kernel: bool,
    /// The worst first.
    pub findings: Vec<Check>,
}

impl Report {
    pub fn blocker(&self) -> Option<Fault> {
        self.findings.iter().find_map(Check::fault)
    }

    pub fn to_text(&self) -> String {
        let width = self.findings.iter().map(|check| check.id.len()).max().unwrap_or(0);
        let mut lines = vec![format!("Provider: {}", self.provider.name())];
        for check in &self.findings {
            lines.push(format!(
                "{:8}  {:width$}  {}",
                check.status.name(),
                check.id,
                printable(&check.detail)
            ));
            let label = if check.status == Status::Blocking { "Fix" } else { "Optional" };
            lines.extend(check.fix.iter().map(|fix| format!("{:8}  {label}: {}", "", printable(fix))));
        }
        lines.join("\n") + "\n"
    }
}

/// Probes for a default cluster, and leaves nothing behind.
pub fn doctor(home: &Home, kind: ProviderKind) -> Result<Report> {
    let answer = probe(home, kind, &request(home, kind, Scope::Everything)).or_else(|error| {
        let fault = Fault::find(&error).cloned().ok_or(error)?;
        anyhow::Ok(Answer { kernel: None, checks: vec![fault.into()] })
    });
    Ok(report(kind, answer?))
}

/// Like [`doctor`], but an engine's kernel is probed from a running node, which saves making a container.
pub(super) fn doctor_for(subject: &Subject<'_>) -> Result<Report> {
    let Subject { home, kind, provider, .. } = *subject;
    let in_node = || {
        let node = provider.list().ok()?.into_iter().find(|node| node.state == NodeState::Running)?;
        let request = serde_json::to_string(&request(home, kind, Scope::Everything)).ok()?;
        let answer = node_logs::run(provider, &node, &[layout::BINARY, "probe", "host", &request]).ok()?;
        Some(report(kind, serde_json::from_str(&answer).ok()?))
    };
    (!Machine(kind).is_callers()).then(in_node).flatten().map_or_else(|| doctor(home, kind), Ok)
}

fn report(kind: ProviderKind, answer: Answer) -> Report {
    let mut findings = [answer.checks, surroundings(kind)].concat();
    findings.sort_by_key(|check| std::cmp::Reverse(check.status));
    Report { format: 1, provider: kind, same_kernel: answer.kernel == boot_id(), findings }
}

/// Fails if `plan` cannot run on this provider here.
pub fn preflight(home: &Home, kind: ProviderKind, plan: &Plan, reporter: &dyn Reporter) -> Result<()> {
    // A container costs a second, so an engine gets one only for a mode that its kernel may well lack. The
    // watch finds the other causes, in the nodes.
    let unusual_mode = matches!(plan.networking.kube_proxy_mode, ProxyMode::Ipvs | ProxyMode::Nftables);
    if !Machine(kind).is_callers() && !unusual_mode {
        return Machine(kind).answers();
    }
    let checks = probe(home, kind, &request(home, kind, Scope::Blockers).sized_for(plan))?.checks;
    for check in &checks {
        reporter.debug(2, &format!("{} {}: {}", check.status.name(), check.id, check.detail));
    }
    checks.iter().find_map(Check::fault).map_or(Ok(()), |fault| Err(fault.into()))
}

fn request(home: &Home, kind: ProviderKind, scope: Scope) -> Request {
    Request::new(Machine(kind).storage(home.data_dir()), Machine(kind).is_callers(), scope)
}

fn probe(home: &Home, kind: ProviderKind, request: &Request) -> Result<Answer> {
    let answer =
        Machine(kind).run_skiff(home.cache_dir(), &["probe", "host", &serde_json::to_string(request)?]);
    serde_json::from_str(&answer?).context("cannot understand the probes' answer")
}

/// What the caller's own settings will make skiff do.
fn surroundings(kind: ProviderKind) -> Vec<Check> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let has_own_cas = ["/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors"]
        .iter()
        .any(|dir| std::fs::read_dir(dir).is_ok_and(|mut files| files.next().is_some()));
    let conditions = [
        (
            !environment::host_proxies(kind).is_empty(),
            "proxy-misconfigured",
            "a proxy is set; nodes get it with NO_PROXY completed, through a relay if it is on loopback",
        ),
        (
            has_own_cas || variable("SSL_CERT_FILE").or_else(|| variable("SSL_CERT_DIR")).is_some(),
            "tls-interception",
            "the host trusts CAs of its own, which are copied into nodes",
        ),
        (
            Machine(kind).default_platform().is_some(),
            "wrong-architecture",
            "DOCKER_DEFAULT_PLATFORM is set; nodes ignore it and use the engine's architecture",
        ),
    ];
    conditions
        .into_iter()
        .filter(|(holds, ..)| *holds)
        .map(|(_, id, detail)| Check::handled(id, detail))
        .collect()
}
