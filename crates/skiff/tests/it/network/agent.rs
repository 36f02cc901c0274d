//! The agent's connection to the API server.

use skiff_testkit::{eventually, seconds};

use super::Lab;

/// The CNI plugin's user may not report on an add-on, so the refusal shows whose credentials the agent uses.
pub fn follows_its_kubeconfig(lab: &Lab) {
    let (cluster, worker) = (lab.cluster, lab.cluster.node("worker"));
    cluster.node_exec(&worker, "cd /etc/skiff; cp -p agent.conf agent.saved; cp cni.conf agent.conf").ok();
    cluster.kubectl(&["create", "configmap", "--namespace=kube-system", "skiff-metrics"]).ok();
    eventually(seconds(60), "a refusal in the agent's log", || {
        cluster.node_exec(&worker, "grep 'skiff-metrics: .*HTTP 403' /var/log/skiff/agent.log").attempt()
    });
    cluster.node_exec(&worker, "cd /etc/skiff; mv agent.saved agent.conf").ok();
    eventually(seconds(60), "the agent's report", || {
        let report =
            cluster.get(&["node", &worker])["metadata"]["annotations"]["skiff.internal/skiff-metrics"].take();
        if report.as_str().is_some_and(|text| text.starts_with("ready")) { Ok(()) } else { Err(report) }
    });
    cluster.kubectl(&["delete", "configmap", "--namespace=kube-system", "skiff-metrics"]).ok();
}
