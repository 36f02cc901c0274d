//! `SKIFF_HOME` on file systems that cannot hold an overlay, or that the kubelet cannot measure.

use skiff_testkit::{Host, cache_dir, seconds};

use super::working_cluster;

const OVERLAY: &str = "mkdir -p lower upper work state
    mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay state
    mkdir state/{lower,upper,work,merged}
    if mount -t overlay -o lowerdir=state/lower,upperdir=state/upper,workdir=state/work overlay state/merged
    then exit 1; fi";

/// A host whose `SKIFF_HOME` is on the file system that `script` mounts on `state`.
fn host_with_state_on(script: &str) -> Host {
    let mut host = Host::new();
    host.sh(script).ok();
    host.sh(r#"mkdir state/skiff; ln -s "$1" state/skiff/cache"#).arg(cache_dir().join("skiff")).ok();
    host.set_env("SKIFF_HOME", host.path("state/skiff").to_str().unwrap());
    host
}

#[test]
fn on_an_overlay_layers_go_in_a_loop_device_that_survives_a_restart() {
    let host = host_with_state_on(OVERLAY);
    let before = host.snapshot();
    let (cluster, created) = working_cluster(&host, host.skiff(&["create", "cluster"]));
    created.says("overlay-on-overlay").says("loop-mounted");

    cluster.skiff(&["stop"]).ok();
    cluster.skiff(&["start"]).deadline(seconds(600)).ok();
    cluster.exec_until_ok("probe", "true");
    cluster.delete();
    host.assert_unchanged(&before);
    assert!(!host.sh("losetup --list --output BACK-FILE").ok().contains(host.path("").to_str().unwrap()));
}

#[test]
fn on_an_overlay_with_no_loop_device_and_no_fuse_layers_are_copied() {
    let host = host_with_state_on(OVERLAY);
    host.sh("mkdir devices; mount -t tmpfs tmpfs devices
        cp -a /dev/{null,zero,full,random,urandom,tty,kmsg,net,fd,stdin,stdout,stderr} devices/
        mount --move devices /dev
        if losetup --find || test -e /dev/fuse; then exit 1; fi")
        .ok();
    let (cluster, created) = working_cluster(&host, host.skiff(&["create", "cluster"]));
    created.says("overlay-on-overlay").says("copied");
    cluster.delete();
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn on_btrfs() {
    let host = host_with_state_on(
        "truncate -s 8G disk; mkfs.btrfs -q disk; mkdir state; mount -o loop disk state
        test $(stat -fc %T state) = btrfs",
    );
    let (cluster, created) = working_cluster(&host, host.skiff(&["create", "cluster"]));
    created.says("unsupported-backing-fs");
    cluster.delete();
}
