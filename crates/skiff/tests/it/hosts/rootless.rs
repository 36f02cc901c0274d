//! An ordinary user, with no cgroups of their own.

use skiff_testkit::{Cmd, Feature, Host, UPLINK_ADDRESS, eventually, seconds};

#[test]
fn an_ordinary_user_gets_a_cluster_and_can_delete_what_its_pods_wrote() {
    let host = Host::with(&[Feature::Uplink]);
    let user = User::add(&host);
    super::install_for_user(&host);
    let _profile = user.load_profile_if_needed();
    let as_user = |script: &str| user.sh(script);
    as_user("mkdir /sys/fs/cgroup/mine || mkdir /sys/fs/cgroup/memory/mine").fails();
    let _web = host.uplink_command("busybox").args(["httpd", "-f", "-h", "/etc"]).spawn();
    let before = host.snapshot();

    let created = as_user("skiff create cluster --workers 1").run();
    assert!(created.success(), "{created}");
    created.says("native").says("without resource limits");
    let printed = as_user(&format!(
        "skiff kubectl run probe --image=localhost/skiff/busybox --restart=Never --overrides='{OTHER_USER}' -- sh -c \\
            'mkdir /tmp/own && touch /tmp/own/file && nslookup kubernetes.default.svc.cluster.local && wget -qO- {UPLINK_ADDRESS}/hosts'
        skiff kubectl wait pod/probe --for=jsonpath={{.status.phase}}=Succeeded --timeout=180s
        skiff kubectl logs probe; skiff exec skiff-worker -- id -u"
    ))
    .ok();
    assert!(printed.contains("10.96.0.1") && printed.ends_with("localhost\n0\n"), "{printed}");

    as_user("skiff stop; skiff snapshot save rootless; skiff delete cluster").ok();
    assert_eq!(as_user("ls -A ~/.local/share/skiff/clusters").ok(), "");
    host.assert_unchanged(&before);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn an_ordinary_users_cluster_is_restored_and_sleeps() {
    let host = Host::with(&[Feature::Uplink]);
    let user = User::add(&host);
    super::install_for_user(&host);
    let _profile = user.load_profile_if_needed();
    user.sh("skiff create cluster --workers=1 --sleep-after=2s; skiff snapshot save empty
        skiff kubectl create configmap later; skiff snapshot restore empty")
        .ok();
    user.sh("skiff kubectl get configmap/later").fails().says("NotFound");
    // A pod that runs as another of the user's ids must be suspended too.
    user.sh(&format!(
        "skiff kubectl run other --image=localhost/skiff/busybox --overrides='{OTHER_USER}' -- sleep 1234
        skiff kubectl wait pod/other --for=condition=Ready --timeout=180s"
    ))
    .ok();
    let losses = || user.sh("skiff kubectl get events -A --field-selector=reason=NodeNotReady -oname").ok();
    let before = losses();
    let state_of_pod = || host.sh("ps -o state= -p $(pgrep -fx 'sleep 1234')").ok();
    eventually(seconds(60), "the pod to be suspended", || match state_of_pod() {
        state if state == "T\n" => Ok(()),
        state => Err(state),
    });
    std::thread::sleep(seconds(60));
    // The controller manager looks at its nodes every five seconds.
    assert_eq!(user.sh("skiff kubectl exec other -- sh -c 'sleep 12; echo awake'").ok(), "awake\n");
    assert_eq!(losses(), before);
    user.sh("skiff delete cluster").ok();
}

/// The account `user`, whose home is `user`, and who may open the tun device as on a desktop.
pub struct User<'h>(&'h Host);

impl<'h> User<'h> {
    pub fn add(host: &'h Host) -> Self {
        host.sh(r#"useradd --no-create-home --no-log-init --home-dir "$PWD/user" user
            install -d -o user -g user user
            mkdir devices; mount -t tmpfs -o mode=755 tmpfs devices; mknod -m 666 devices/tun c 10 200
            mount --move devices /dev/net"#)
            .ok();
        Self(host)
    }

    pub fn sh(&self, script: &str) -> Cmd {
        let become_user = ["--reuid=user", "--regid=user", "--init-groups", "--reset-env", "sh", "-ec"];
        let command = self.0.command("setpriv").args(become_user);
        command.arg(format!("PATH=$HOME/bin:$PATH; {script}")).deadline(seconds(900))
    }

    pub fn load_profile_if_needed(&self) -> Option<KernelProfile<'h>> {
        let host = self.0;
        skiff_diagnose::probe::apparmor::restricts_user_namespaces().then(|| {
            let load = r#"mount -t securityfs securityfs /sys/kernel/security
                sed "s|^profile skiff /usr/bin/skiff|profile skiff-test-${SANDBOX##*/} $PWD/user/bin/skiff|" >profile
                apparmor_parser --replace --skip-cache profile"#;
            host.sh(load).stdin(include_str!("../../../../../packaging/apparmor/skiff")).ok();
            KernelProfile(host)
        })
    }
}

/// The AppArmor profile of the user's copy of skiff. The kernel is the real machine's, so dropping this unloads it.
pub struct KernelProfile<'h>(&'h Host);

impl Drop for KernelProfile<'_> {
    fn drop(&mut self) {
        self.0.command("apparmor_parser").args(["--remove", "profile"]).run();
    }
}

const OTHER_USER: &str = r#"{"spec": {"securityContext": {"runAsUser": 1234}}}"#;
