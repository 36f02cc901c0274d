//! `--wait` and `SKIFF_TIMEOUT` end a command that would otherwise take minutes.

use std::net::TcpListener;

use skiff_testkit::{Host, seconds};

use super::formats::{CLUSTER, host_with_format};

#[test]
fn a_lock_is_not_awaited_past_the_deadline() {
    let host = host_with_format(1);
    let held = std::fs::File::open(host.path(CLUSTER)).unwrap();
    held.lock().unwrap();
    let commands: [&[&str]; 7] = [
        &["start"],
        &["stop"],
        &["refresh-certs"],
        &["snapshot", "save", "new"],
        &["snapshot", "restore", "saved"],
        &["create", "node"],
        &["delete", "node", "control-plane"],
    ];
    for command in commands {
        let skiff = || host.skiff(command).deadline(seconds(30));
        skiff().env("SKIFF_TIMEOUT", "200ms").fails().says("gave up after 200ms (SKIFF_TIMEOUT");
        skiff().arg("--wait=200ms").fails().says("gave up after 200ms (--wait").says("another skiff command");
    }
}

#[test]
fn a_program_that_hangs_is_ended_at_the_deadline() {
    let host = Host::without_image(&[]);
    host.write("bin/docker", "#!/bin/sh\nexec sleep 1234\n");
    let script = "chmod +x bin/docker; PATH=$PWD/bin:$PATH skiff create cluster --provider=docker --wait=1s";
    host.sh(script).deadline(seconds(30)).fails().says("gave up after 1s");
    host.command("pgrep").args(["-f", "^sleep 1234"]).fails();
}

#[test]
fn a_silent_registry_is_not_awaited_past_the_deadline() {
    let host = Host::without_image(&[]);
    let _silent = host.in_network(|| TcpListener::bind("127.0.0.1:5000").unwrap());
    let create =
        host.skiff(&["create", "cluster", "--provider=native", "--image=localhost:5000/node:1", "--wait=2s"]);
    create.deadline(seconds(15)).fails().says("gave up after 2s");
}

#[test]
fn input_that_never_ends_is_not_awaited_past_the_deadline() {
    let host = Host::without_image(&[]);
    let script = "mkfifo config; skiff create cluster --config=- --wait=100ms <>config";
    host.sh(script).deadline(seconds(30)).fails().says("gave up after 100ms");
}

#[test]
fn a_create_that_runs_out_of_time_leaves_only_logs_that_prune_removes() {
    let mut host = Host::new();
    host.use_own_cache(&skiff_testkit::cache_dir());
    // kubeadm waits for an API server that can never start.
    let config = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nkubeadmConfigPatches:\n\
        - '{kind: ClusterConfiguration, etcd: {external: {endpoints: [\"https://127.0.0.1:1\"]}, local: null}}'\n";
    let (before, config) = (host.snapshot(), host.write("config.yaml", config));
    let wait = format!("--wait={}s", seconds(3).as_secs());
    let create = host.skiff(&["create", "cluster", &wait, "--config"]).arg(config);
    create.deadline(seconds(45)).fails().says("gave up after").says("Logs: ");
    host.assert_unchanged(&before);
    host.sh("mkdir $TMPDIR/skiff-logs-abcdef").ok();
    host.skiff(&["prune"]).run().says("Removed logs");
    assert_eq!(host.sh("cd $TMPDIR; echo skiff-logs-*").ok(), "skiff-logs-abcdef\n");
}
