//! Ports that the keeper relays.

use std::net::{TcpStream, UdpSocket};

use serde_json::json;
use skiff_testkit::{Cluster, eventually, seconds};

use super::CLIENT;

/// Asks for the address of `kubernetes.default.svc.cluster.local`.
const QUERY: &[u8] =
    b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x0akubernetes\x07default\x03svc\x07cluster\x05local\0\0\x01\0\x01";

/// Publishes the cluster's DNS on every address of the host, over UDP and TCP.
fn publish_dns(cluster: &Cluster<'_>, port: u16) {
    let ports = ["UDP", "TCP"]
        .map(|protocol| json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": 53, "nodePort": port}));
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": format!("dns-{port}"), "namespace": "kube-system"},
        "spec": {"type": "NodePort", "selector": {"k8s-app": "kube-dns"}, "ports": ports},
    }));
    for protocol in ["udp", "tcp"] {
        cluster.skiff(&["port", "add", &format!("0.0.0.0:{port}:{port}/{protocol}")]).ok();
    }
}

/// The address from which the answer to a query to `address` comes.
fn answering_address(cluster: &Cluster<'_>, address: &str, port: u16) -> String {
    eventually(seconds(60), "an answer", || {
        let socket = cluster.host.in_network(|| UdpSocket::bind("127.0.0.1:0"))?;
        socket.set_read_timeout(Some(std::time::Duration::from_millis(500)))?;
        socket.send_to(QUERY, (address, port))?;
        socket.recv_from(&mut [0; 512]).map(|(_, from)| from.ip().to_string())
    })
}

pub fn udp_answers_come_from_the_address_asked(cluster: &Cluster<'_>) {
    publish_dns(cluster, 30053);
    assert_eq!(answering_address(cluster, "127.0.0.2", 30053), "127.0.0.2");
}

pub fn floods_start_no_threads(cluster: &Cluster<'_>) {
    const PORT: u16 = 30054;
    publish_dns(cluster, PORT);
    answering_address(cluster, "127.0.0.1", PORT);
    let threads = || -> usize {
        let count = "ls /proc/$(pgrep -of '[n]ative keeper')/task | wc -l";
        cluster.host.sh(count).ok().trim().parse().unwrap()
    };
    let before = threads();
    let connections = cluster.host.in_network(|| {
        for _ in 0..6000 {
            UdpSocket::bind("127.0.0.1:0").unwrap().send_to(QUERY, ("127.0.0.1", PORT)).unwrap();
            std::thread::yield_now();
        }
        Vec::from_iter((0..400).map(|_| TcpStream::connect(("127.0.0.1", PORT)).unwrap()))
    });
    answering_address(cluster, "127.0.0.1", PORT);
    assert_eq!(threads(), before);
    drop(connections);
    cluster.exec_until_ok(CLIENT, "nslookup -type=a after-flood.example.test.");
}
