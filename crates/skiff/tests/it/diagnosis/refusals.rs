//! Causes that `create` names before it starts anything.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use skiff_testkit::{Feature, Host};

use super::assert_report;

const CREATE: &str = "skiff create cluster --provider native";
/// Runs a command as a user with no capabilities, who can still read the test's files.
const AS_USER: &str = "unshare --user --map-user=4321 --map-group=4321";

#[track_caller]
fn assert_refused(script: &str, cause: &str, words: &str) {
    let host = Host::without_image(&[]);
    assert_report(&host, host.sh(script), cause).says(words);
}

#[test]
fn spent_inotify_instances() {
    let limit = "echo 20 >/proc/sys/user/max_inotify_instances";
    let script = format!("unshare --user --map-root-user sh -c '{limit} && {CREATE} --workers 2'");
    assert_refused(&script, "inotify-limit", "20 more inotify instances, and 3 nodes need");
}

#[test]
fn a_full_disk() {
    let script = format!("mkdir small; mount -t tmpfs -o size=8m none small; SKIFF_HOME=$PWD/small {CREATE}");
    assert_refused(&script, "disk-full", "MiB free under");
}

#[test]
fn root_without_the_right_to_mount() {
    let script = format!("setpriv --bounding-set -sys_admin --inh-caps -sys_admin {CREATE}");
    assert_refused(&script, "insufficient-privilege", "privileged");
}

#[test]
fn no_subordinate_ids() {
    assert_refused(&format!(": >/etc/subuid; {AS_USER} {CREATE}"), "subuid-missing", "usermod --add-subuids");
}

#[test]
fn no_more_user_namespaces() {
    // The id helpers only have to be found, since there will be no namespace to run them for.
    let script = format!(
        "echo 4321:100000:65536 | tee /etc/subuid >/etc/subgid
         mkdir bin; touch bin/newuidmap bin/newgidmap; PATH=$PATH:$PWD/bin
         unshare --user --map-root-user sh -c 'echo 1 >/proc/sys/user/max_user_namespaces && {AS_USER} {CREATE}'"
    );
    assert_refused(&script, "userns-restricted", "user.max_user_namespaces");
}

#[test]
fn a_proxy_mode_that_the_kernel_lacks() {
    if Path::new("/proc/net/ip_vs").exists()
        || Path::new("/lib/modules").read_dir().is_ok_and(|mut all| all.next().is_some())
    {
        return skiff_testkit::cannot_run("this kernel has IPVS or may be able to load it");
    }
    let config = "{kind: Cluster, apiVersion: kind.x-k8s.io/v1alpha4, networking: {kubeProxyMode: ipvs}}";
    assert_refused(&format!("echo '{config}' | {CREATE} --config -"), "kernel-module-missing", "ip_vs");
}

#[test]
fn a_taken_port_with_its_holder() {
    let host = Host::without_image(&[Feature::Tools]);
    let config = "{kind: Cluster, apiVersion: kind.x-k8s.io/v1alpha4, networking: {apiServerPort: 7443}}";
    host.sh("busybox httpd -p 127.0.0.1:7443 >/dev/null 2>&1").ok();
    let holder = host.sh("ss -Hltnp 'sport = 7443' | grep -o 'pid=[0-9]*'").ok();
    assert_report(&host, host.sh(&format!("echo '{config}' | {CREATE} --config -")), "port-in-use")
        .says(&format!("(process {})", holder.trim().trim_start_matches("pid=")));
}

#[test]
fn an_engine_that_is_stopped_or_closed_to_the_user() {
    let mut host = Host::without_image(&[Feature::Tools]);
    let socket = host.path("engine.sock");
    host.set_env("DOCKER_HOST", &format!("unix://{}", socket.display()));
    let create = "skiff create cluster --provider docker";
    drop(UnixListener::bind(&socket).unwrap());
    assert_report(&host, host.sh(create), "runtime-not-running");

    std::fs::set_permissions(&socket, PermissionsExt::from_mode(0o000)).unwrap();
    let as_user = "setpriv --bounding-set -dac_override --inh-caps -dac_override";
    assert_report(&host, host.sh(&format!("{as_user} {create}")), "runtime-permission-denied");
}
