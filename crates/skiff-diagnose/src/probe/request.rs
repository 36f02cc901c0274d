//! What `skiff probe host` is asked.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skiff_spec::plan::{IpFamily, Plan, ProxyMode};

/// What the nodes will ask of the kernel.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub control_planes: u64,
    pub workers: u64,
    pub proxy_mode: ProxyMode,
    pub ipv6: bool,
    /// Where the nodes' files will be. It need not exist.
    pub dir: PathBuf,
    /// The probe runs on the host, and not in an engine's container.
    pub native: bool,
    pub scope: Scope,
}

/// How much to probe; each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// Whatever can block a start.
    Blockers,
    /// Also what nodes handle by themselves.
    Everything,
}

impl Request {
    /// For a default cluster of one node.
    pub fn new(dir: PathBuf, native: bool, scope: Scope) -> Self {
        Self {
            control_planes: 1,
            workers: 0,
            proxy_mode: ProxyMode::default(),
            ipv6: false,
            dir,
            native,
            scope,
        }
    }

    #[must_use]
    pub fn sized_for(self, plan: &Plan) -> Self {
        let control_planes = plan.control_planes().count() as u64;
        Self {
            control_planes,
            workers: plan.kubernetes_nodes().count() as u64 - control_planes,
            proxy_mode: plan.networking.kube_proxy_mode,
            ipv6: plan.networking.ip_family != IpFamily::Ipv4,
            ..self
        }
    }
}
