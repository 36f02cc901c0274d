//! One host with every condition that skiff heals inside its nodes, as WSL2 or a company laptop may have them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;
use skiff_testkit::{Cluster, Feature, Host, UPLINK_ADDRESS, checks, run_checks};

use super::working_cluster;

const NODE: &str = "skiff-control-plane";

const MAKE_HOSTILE: &str = r#"
    ip link set eth0 mtu 1300
    ip route add 172.16.0.0/12 via 198.51.100.1
    ip route add 10.0.0.0/8 via 198.51.100.1
    sysctl -q net.ipv6.conf.all.disable_ipv6=1 net.ipv6.conf.default.disable_ipv6=1
    dnsmasq --conf-file=/dev/null --pid-file= --user=root --no-resolv --no-hosts --bind-interfaces \
        --listen-address=127.0.0.53 --server=198.51.100.1
    echo 'nameserver 127.0.0.53' >/etc/resolv.conf
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout company.key -out company.crt \
        -subj /CN=Company -addext subjectAltName=DNS:secure.example.test 2>/dev/null
    cat company.crt >>/etc/ssl/certs/ca-certificates.crt
    mkdir devices; mount -t tmpfs tmpfs devices
    cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} devices/
    mount --move devices /dev
    mount --bind -o ro /proc/sys /proc/sys
    mount --make-rprivate /"#;

const SHOW_HOSTILE: &str = r#"
    test "$(findmnt -no PROPAGATION /)" = private
    test ! -e /dev/kmsg -a ! -e /dev/net/tun
    test "$(ulimit -Hn)" = 4096
    if echo 1 >/proc/sys/net/ipv4/ip_forward || echo -999 >/proc/self/oom_score_adj || ip -6 address add fd00::1 dev eth0
    then exit 1; fi 2>/dev/null"#;

#[test]
fn a_hostile_host_gets_a_working_cluster_and_stays_as_it_was() {
    let host = Host::with(&[Feature::Uplink]);
    host.sh(MAKE_HOSTILE).ok();
    let proxy = host.in_network(|| TcpListener::bind("127.0.0.1:3128")).unwrap();
    std::thread::spawn(move || echo_request_lines(&proxy));
    let before = host.snapshot();

    let limited = ["--nofile=4096", "setpriv", "--bounding-set=-sys_resource", "bash", "-ec"];
    let create = host.command("prlimit").args(limited).arg(format!("{SHOW_HOSTILE}\nskiff create cluster"));
    let (cluster, created) =
        working_cluster(&host, create.env("https_proxy", "http://localhost:3128").env("NO_PROXY", "mine"));
    created.says("/dev/kmsg").says("CAP_SYS_RESOURCE").says("proxy-misconfigured");
    run_checks(
        &cluster,
        checks![bidirectional_mount, routes_and_mtu, loopback_resolver, loopback_proxy, company_ca],
    );
    cluster.delete();
    host.assert_unchanged(&before);
}

/// Stands in for a proxy: refuses each request, quoting it.
fn echo_request_lines(listener: &TcpListener) {
    for mut client in listener.incoming().flatten() {
        let head: Vec<String> = BufReader::new(&client)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let _ = write!(
            client,
            "HTTP/1.1 403 proxy saw {}\r\nContent-Length: 0\r\n\r\n",
            head.first().map_or("", |line| line)
        );
    }
}

fn bidirectional_mount(cluster: &Cluster) {
    let mut pod = Cluster::pod_manifest(
        "mounter",
        "mkdir /shared/new; mount -t tmpfs from-the-pod /shared/new; sleep 1d",
    );
    pod["spec"]["volumes"] = json!([{"name": "shared", "hostPath": {"path": "/mnt"}}]);
    let container = &mut pod["spec"]["containers"][0];
    container["securityContext"] = json!({"privileged": true});
    container["volumeMounts"] =
        json!([{"name": "shared", "mountPath": "/shared", "mountPropagation": "Bidirectional"}]);
    cluster.start_pod(&pod);
    cluster.exec_until_ok("mounter", "grep from-the-pod /proc/mounts");
    assert_eq!(cluster.node_exec(NODE, "findmnt -no SOURCE /mnt/new").ok(), "from-the-pod\n");
    assert!(!cluster.host.sh("cat /proc/mounts").ok().contains("from-the-pod"));
}

fn routes_and_mtu(cluster: &Cluster) {
    let link = cluster.node_exec(NODE, "ip -4 address show eth0").ok();
    assert!(link.contains("mtu 1300") && link.contains("inet 192.168."), "{link}");
}

fn loopback_resolver(cluster: &Cluster) {
    assert!(
        cluster.exec("probe", "nslookup -type=a web.example.test").ok().contains(&UPLINK_ADDRESS.to_string())
    );
}

fn loopback_proxy(cluster: &Cluster) {
    cluster
        .node_exec(NODE, "crictl pull far.example.test/app:1")
        .fails()
        .says("proxy saw CONNECT far.example.test:443");
    // The node's own registry is asked first, and must not turn a failed connection into "not found".
    cluster.node_exec(NODE, "crictl pull localhost:5001/app:1").fails().says("connection refused");
    let exceptions = cluster.node_exec(NODE, "printenv no_proxy").ok();
    for wanted in ["mine,", "10.96.0.0/16", "10.244.0.0/16", "192.168.", NODE, ".svc"] {
        assert!(exceptions.contains(wanted), "{wanted} is not in {exceptions}");
    }
}

fn company_ca(cluster: &Cluster) {
    let serve =
        ["s_server", "-quiet", "-www", "-accept", "443", "-cert", "company.crt", "-key", "company.key"];
    let _server = cluster.host.uplink_command("openssl").args(serve).spawn();
    let fetch =
        "curl -fsS --noproxy '*' --retry 20 --retry-delay 1 --retry-connrefused https://secure.example.test";
    assert!(cluster.node_exec(NODE, fetch).ok().contains("s_server"));
}
