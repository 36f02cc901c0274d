//! Settings that a cluster takes from its host at each start.

use std::net::TcpListener;

use skiff_testkit::Cluster;

const ADD_CA: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=Old \
    -keyout old.key -out old.crt 2>/dev/null; cat /etc/ssl/certs/ca-certificates.crt old.crt >with-old.crt; sed -n 2p old.crt";

pub fn a_dropped_proxy_and_ca_are_gone_after_a_start(cluster: &Cluster<'_>) {
    let _proxy = cluster.host.in_network(|| TcpListener::bind("127.0.0.1:3128")).unwrap();
    let line_of_ca = cluster.host.sh(ADD_CA).ok();
    let node = cluster.node("control-plane");
    let in_use = || {
        let environment = cluster.node_exec(&node, "cat /proc/$(pgrep -ox containerd)/environ").ok();
        let bundle = cluster.node_exec(&node, "cat /etc/ssl/certs/ca-certificates.crt").ok();
        assert!(bundle.matches("BEGIN CERTIFICATE").count() > 50, "the image's own CAs are gone");
        (environment.contains("HTTPS_PROXY="), bundle.contains(&line_of_ca))
    };
    let start = || {
        cluster.skiff(&["stop"]).ok();
        cluster.skiff(&["start"])
    };
    let with_both = start().env("HTTPS_PROXY", "http://me:secret@localhost:3128");
    let started = with_both.env("SSL_CERT_FILE", cluster.host.path("with-old.crt")).run();
    assert!(started.success() && !started.stderr.contains("secret"), "{started}");
    assert_eq!(in_use(), (true, true));
    let proxy = cluster.node_exec(&node, "printenv HTTPS_PROXY").ok();
    let relay = proxy.trim().rsplit_once('@').unwrap().1.replace(':', "/");
    let dial = || cluster.node_exec(&node, &format!("timeout 5 bash -c ': </dev/tcp/{relay}'"));
    dial().ok();

    let started = start().env("HTTPS_PROXY", "").run();
    assert_eq!(in_use(), (false, false));
    dial().fails();
    assert!(started.says("no longer use the proxy localhost:3128").success());
    cluster.exec_until_ok(super::CLIENT, "nslookup -type=a restarted.example.test.");
}
