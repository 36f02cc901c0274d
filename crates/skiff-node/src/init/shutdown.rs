//! A node's shutdown.

use std::time::Duration;

use super::supervisor::Supervisor;
use super::{processes, status};

/// How long pods get to end by themselves when the node stops.
const GRACE: Duration = Duration::from_secs(3);

pub(super) fn run(supervisor: &Supervisor) {
    status::stage("stopping");
    supervisor.halt();
    processes::end_all(GRACE);
}
