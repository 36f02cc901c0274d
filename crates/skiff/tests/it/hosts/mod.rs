//! Hosts on which other tools fail. Each test first shows that its condition holds.

mod hostile;
mod nested;
mod rootless;
mod storage;

use skiff_testkit::{Cluster, Cmd, Output, seconds};

/// Runs a `create` that needs no flag, and returns a handle once a pod resolves a name on the cluster.
fn working_cluster<'h>(host: &'h skiff_testkit::Host, create: Cmd) -> (Cluster<'h>, Output) {
    let cluster = Cluster::attach(host, "skiff");
    let created = create.deadline(seconds(900)).run();
    assert!(created.success(), "{created}");
    cluster.run_pod("probe", "sleep 1d");
    assert!(
        cluster.exec("probe", "nslookup kubernetes.default.svc.cluster.local").ok().contains("10.96.0.1")
    );
    (cluster, created)
}
