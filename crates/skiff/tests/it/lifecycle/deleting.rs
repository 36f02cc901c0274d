//! Deleting a cluster whose records are damaged, or are somebody else's.

use skiff_testkit::{Cluster, Host, Provider};

const DIR: &str = ".local/share/skiff/clusters/test";

#[test]
fn a_native_cluster_with_damaged_records_is_ended() {
    let host = Host::new();
    let before = host.snapshot();
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    let kubeconfig = || std::fs::read_to_string(host.kubeconfig()).unwrap();
    let entries = kubeconfig();
    let elsewhere = cluster.skiff(&["delete", "cluster"]).env("SKIFF_HOME", host.path("other")).run();
    elsewhere.says("nothing was deleted");
    assert_eq!(kubeconfig(), entries);

    for file in ["cluster.json", "native/keeper.json", "native/nodes/test-control-plane/process.json"] {
        host.write(format!("{DIR}/{file}"), "{");
    }
    cluster.delete();
    host.assert_unchanged(&before);
    assert!(!host.path(DIR).exists() && !kubeconfig().contains("test"));
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn beside_docker_a_cluster_with_a_damaged_record_is_ended_or_remembered() {
    let host = Provider::Docker.host(&[]);
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    host.write(format!("{DIR}/cluster.json"), "{");
    cluster.delete();
    host.command("pgrep").args(["-af", "native [k]eeper|^/skiff/skiff"]).fails();

    host.kind(&["create", "cluster", "--name=test"]).ok();
    host.write(format!("{DIR}/cluster.json"), "{");
    let delete = || host.skiff(&["delete", "cluster", "--name=test"]);
    let nowhere = format!("unix://{}", host.path("no-engine.sock").display());
    delete().env("DOCKER_HOST", nowhere).fails().says("does not answer");
    assert!(host.path(DIR).join("engine.json").exists());
    delete().ok();
    assert_eq!(host.docker(&["ps", "--all", "--quiet"]).ok(), "");
    assert!(!host.docker(&["images"]).ok().contains("in-use"));
    assert!(
        !host.path(DIR).exists() && !std::fs::read_to_string(host.kubeconfig()).unwrap().contains("test")
    );
}
