//! What the host and a node agree on about ending pods.

use std::time::Duration;

/// How long all pods together may take to end, unless `--grace-period` says otherwise.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(300);

/// Every node finishes one stage before any node begins the next. The control plane ends after the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Stage {
    Workloads,
    /// Static pods, and those with one of the system's priority classes.
    Critical,
}

impl Stage {
    pub const ALL: [Self; 2] = [Self::Workloads, Self::Critical];

    pub fn name(self) -> &'static str {
        match self {
            Self::Workloads => "workloads",
            Self::Critical => "critical",
        }
    }
}
