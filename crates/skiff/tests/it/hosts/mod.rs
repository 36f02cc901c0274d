//! Hosts on which other tools fail. Each test first shows that its condition holds.

mod apparmor;
mod hostile;
mod nested;
pub mod rootless;
mod storage;

use skiff_testkit::{Cluster, Cmd, Host, Output, ensure_node_image, seconds, skiff_binary, store};

/// Gives the account `user`, whose home is `user`, its own copy of skiff and of the node image.
pub fn install_for_user(host: &Host) {
    let (image, cache) = (ensure_node_image(), store().registry_cache().unwrap().with_file_name(""));
    let script = r#"images=user/.cache/skiff/images/${1##*/}
        mkdir -p "$images" user/bin
        cp -a "$1"/{image.json,rootfs} "$images"; cp -a "$2/names" user/.cache/skiff/; cp "$3" user/bin/skiff
        chown -R --reference=user user/.cache user/bin"#;
    host.sh(script).args([&image.dir, &cache, &skiff_binary()]).ok();
}

/// Runs a `create` that needs no flag, and returns a handle once a pod resolves a name on the cluster.
fn working_cluster<'h>(host: &'h Host, create: Cmd) -> (Cluster<'h>, Output) {
    let cluster = Cluster::attach(host, "skiff");
    let created = create.deadline(seconds(900)).run();
    assert!(created.success(), "{created}");
    cluster.run_pod("probe", "sleep 1d");
    assert!(
        cluster.exec("probe", "nslookup kubernetes.default.svc.cluster.local").ok().contains("10.96.0.1")
    );
    (cluster, created)
}
