//! Whatever the host resolves, nodes and pods resolve. The host's settings change while the cluster runs.

use std::net::UdpSocket;
use std::time::Duration;

use skiff_testkit::{Background, Cluster, UPLINK_ADDRESS, eventually, seconds};

use super::CLIENT;

const SERVFAIL: u8 = 2;
const REFUSED: u8 = 5;

/// Writes in place, since the stand-in engines see the file through a mount.
fn set_resolv_conf(cluster: &Cluster<'_>, text: &str) {
    cluster.host.sh("cat >/etc/resolv.conf").stdin(text).ok();
}

fn ask_first(cluster: &Cluster<'_>, server: &str) {
    set_resolv_conf(cluster, &format!("nameserver {server}\nnameserver {UPLINK_ADDRESS}\n"));
}

/// Serves DNS on the host at `address`, each query on a thread of its own.
fn serve(
    cluster: &Cluster<'_>,
    address: &str,
    reply: impl Fn(&[u8]) -> Option<Vec<u8>> + Copy + Send + 'static,
) {
    let socket = cluster.host.in_network(|| UdpSocket::bind((address, 53))).unwrap();
    std::thread::spawn(move || {
        let mut datagram = [0; 4096];
        while let Ok((length, client)) = socket.recv_from(&mut datagram) {
            let (query, socket) = (datagram[..length].to_vec(), socket.try_clone().unwrap());
            std::thread::spawn(move || reply(&query).map(|reply| socket.send_to(&reply, client)));
        }
    });
}

/// The header and question of `query`, as a recursive server's reply with `rcode`.
fn empty_reply(query: &[u8], rcode: u8) -> Vec<u8> {
    let name_length = query[12..].iter().position(|byte| *byte == 0).unwrap() + 1;
    [&query[..2], &[0x81, 0x80 | rcode, 0, 1, 0, 0, 0, 0, 0, 0], &query[12..12 + name_length + 4]].concat()
}

fn dnsmasq(cluster: &Cluster<'_>, address: &str, options: &[&str]) -> Background {
    let fixed = "--keep-in-foreground --conf-file=/dev/null --pid-file= --user=root --no-resolv --no-hosts \
                 --bind-interfaces --local=/#/ --host-record=up.test,192.0.2.1";
    let command = cluster.host.command("dnsmasq").args(fixed.split_whitespace()).args(options);
    let server = command.arg(format!("--listen-address={address}")).spawn();
    let ask = || cluster.host.command("busybox").args(["nslookup", "-type=a", "up.test.", address]).attempt();
    eventually(seconds(30), "dnsmasq to answer", ask);
    server
}

/// Requires that one lookup in the node and one in a pod find `address`.
#[track_caller]
fn assert_resolves(cluster: &Cluster<'_>, name: &str, address: &str) {
    let in_node = cluster.node_exec(&cluster.node("control-plane"), &format!("getent ahosts {name}")).ok();
    assert!(in_node.contains(&format!("{address} ")), "{name} in the node: {in_node}");
    // It names the address before it connects, and the route to it does not matter.
    let in_pod = cluster.exec(CLIENT, &format!("wget -T 1 -O /dev/null http://{name}:9 2>&1 || true")).ok();
    assert!(in_pod.contains(&format!("({address}:9)")), "{name} in a pod: {in_pod}");
}

pub fn a_broken_first_server_is_passed_over(cluster: &Cluster<'_>) {
    serve(cluster, "127.0.1.1", |query| Some(empty_reply(query, REFUSED)));
    serve(cluster, "127.0.1.2", |query| Some(empty_reply(query, SERVFAIL)));
    serve(cluster, "127.0.1.3", |_| None);
    // Nothing listens on the last.
    for (index, server) in ["127.0.1.1", "127.0.1.2", "127.0.1.3", "127.0.1.4"].into_iter().enumerate() {
        ask_first(cluster, server);
        let name = format!("after-{index}.example.test");
        let first = cluster.exec(CLIENT, &format!("nslookup -type=a pod-{name}.")).ok();
        assert!(first.contains(&UPLINK_ADDRESS.to_string()), "{first}");
        assert_resolves(cluster, &name, &UPLINK_ADDRESS.to_string());
    }
}

/// As a VPN's server is, where the second says at once that the name does not exist.
pub fn a_slow_first_server_keeps_its_place(cluster: &Cluster<'_>) {
    serve(cluster, "127.0.2.1", |query| {
        std::thread::sleep(Duration::from_millis(1300));
        let mut reply = empty_reply(query, 0);
        if reply.ends_with(&[0, 1, 0, 1]) {
            reply[7] = 1;
            reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 5, 0, 4, 192, 0, 2, 21]);
        }
        Some(reply)
    });
    ask_first(cluster, "127.0.2.1");
    assert_resolves(cluster, "intranet.vpn.test", "192.0.2.21");
}

pub fn a_new_loopback_server_with_large_answers(cluster: &Cluster<'_>) {
    let many: String = (1..=200).map(|last| format!("192.0.2.{last} many.test\n")).collect();
    let many = format!("--addn-hosts={}", cluster.host.write("many", many).display());
    let _server = dnsmasq(cluster, "127.0.3.1", &[&many, "--host-record=new.test,192.0.2.31"]);
    set_resolv_conf(cluster, "nameserver 127.0.3.1\n");
    assert_resolves(cluster, "new.test", "192.0.2.31");
    let all = cluster.node_exec(&cluster.node("control-plane"), "getent ahostsv4 many.test").ok();
    assert_eq!(all.lines().filter(|line| line.contains("STREAM")).count(), 200);
    let in_pod = cluster.exec(CLIENT, "wget -T 1 -O /dev/null http://many.test:9 2>&1 || true").ok();
    assert!(in_pod.contains("(192.0.2."), "{in_pod}");
}

pub fn a_new_search_domain(cluster: &Cluster<'_>) {
    let records = ["--host-record=wiki.corp.test,192.0.2.41", "--host-record=db.eu.corp.test,192.0.2.42"];
    let _server = dnsmasq(cluster, "127.0.4.1", &records);
    set_resolv_conf(cluster, "search other.test corp.test\nnameserver 127.0.4.1\n");
    assert_resolves(cluster, "wiki", "192.0.2.41");
    assert_resolves(cluster, "db.eu", "192.0.2.42");
}

pub fn the_hosts_file(cluster: &Cluster<'_>) {
    set_resolv_conf(cluster, &format!("nameserver {UPLINK_ADDRESS}\n"));
    cluster.host.sh("echo '192.0.2.51 nas Moved.example.test # at home' >>/etc/hosts").ok();
    assert_resolves(cluster, "nas", "192.0.2.51");
    assert_resolves(cluster, "moved.example.test", "192.0.2.51");
}

pub fn the_host_has_dockers_name(cluster: &Cluster<'_>) {
    let host = cluster.node_exec(&cluster.node("control-plane"), "getent ahostsv4 host.skiff.internal").ok();
    assert_resolves(cluster, "host.docker.internal", host.split_whitespace().next().unwrap());
}
