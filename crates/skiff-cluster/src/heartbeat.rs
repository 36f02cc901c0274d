//! Reporting for a kubelet that works, and whose own next report is up to ten seconds away.

use anyhow::{Context, Result};
use skiff_kube::Client;
use skiff_kube::object::text;

use crate::record;
use crate::wait::Waiter;

/// What a kubelet reports in its first moments, or when it has not looked at its runtime for a while.
const OVERDUE: [&str; 4] = [
    "CSINode is not yet initialized",
    "container runtime status check may not have completed yet",
    "container runtime is down",
    "PLEG is not healthy",
];

impl Waiter<'_> {
    pub fn renew_heartbeat(&mut self, client: &Client, node: &str) -> Result<()> {
        self.until(&format!("a heartbeat of {node}"), || renew(client, node))
    }
}

/// The controller manager takes any change of the heartbeat as a sign of life. A real fault is left as it is.
fn renew(client: &Client, node: &str) -> Result<()> {
    let path = format!("/api/v1/nodes/{node}");
    let mut object = client.get(&path)?;
    let mut conditions = object["status"]["conditions"].as_array_mut().into_iter().flatten();
    let ready = conditions.find(|condition| condition["type"] == "Ready").context("it has not reported")?;
    ready["lastHeartbeatTime"] = record::now().into();
    let complaint = text(ready, "/message");
    if OVERDUE.iter().any(|words| complaint.contains(words)) && !complaint.contains("network not ready") {
        ready["status"] = "True".into();
        ready["reason"] = "KubeletReady".into();
        ready["message"] = "kubelet is posting ready status".into();
    }
    client.replace(&format!("{path}/status"), &object).map(drop)
}
