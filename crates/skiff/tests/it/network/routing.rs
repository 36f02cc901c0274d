//! Routes and masquerading.

use std::net::IpAddr;

use skiff_testkit::{eventually, seconds};

use super::{Lab, ask_for_peer, server_pod};

/// The addresses, one for each family, that the server `to` sees when `from` calls it.
fn seen_as(lab: &Lab, from: &str, to: &str) -> [IpAddr; 2] {
    lab.addresses[to].map(|address| {
        let answer = eventually(seconds(60), to, || lab.exec(from, &ask_for_peer(address, 8080)).attempt());
        answer.trim().trim_matches(['[', ']']).parse::<IpAddr>().unwrap().to_canonical()
    })
}

pub fn pods_see_each_others_addresses(lab: &Lab) {
    assert_eq!(seen_as(lab, "web", "db"), lab.addresses["web"]);
    assert_eq!(seen_as(lab, "cache", "db"), lab.addresses["cache"]);
}

pub fn other_traffic_is_masqueraded(lab: &Lab) {
    let mut server = server_pod("on-host", &lab.cluster.node("worker"));
    server["spec"]["hostNetwork"] = true.into();
    lab.cluster.start_pod(&server);
    assert_eq!(seen_as(lab, "web", "worker"), lab.addresses["control-plane"]);
}

pub fn a_chained_plugin_stays(lab: &Lab) {
    const FILE: &str = "/etc/cni/net.d/10-skiff.conflist";
    let (cluster, worker) = (lab.cluster, lab.cluster.node("worker"));
    let read = || cluster.node_exec(&worker, &format!("cat {FILE}")).json();
    let mut config = read();
    config["plugins"].as_array_mut().unwrap().push(serde_json::json!({"type": "tuning", "mtu": 1400}));
    let replace = format!("cat >{FILE}.tmp; mv {FILE}.tmp {FILE}");
    cluster.node_exec(&worker, &replace).stdin(config.to_string()).ok();
    cluster.kubectl(&["label", "node", &worker, "changed=yes"]).ok();
    cluster.start_pod(&server_pod("chained", &worker));
    assert_eq!(cluster.exec("chained", "cat /sys/class/net/eth0/mtu").ok(), "1400\n");
    assert_eq!(read(), config);
}

pub fn survives_a_restart_of_the_agent(lab: &Lab) {
    let (cluster, worker) = (lab.cluster, lab.cluster.node("worker"));
    let pid = cluster.node_exec(&worker, "pgrep -f '^/skiff/skiff agent'").ok().trim().to_owned();
    let damage =
        "ip -4 route flush proto 115; ip -6 route flush proto 115; nft delete table ip skiff_masquerade";
    cluster.node_exec(&worker, &format!("{damage}; kill -9 {pid}")).ok();
    lab.expect(&[("db", "web", 8080, true)]);
    eventually(seconds(30), "masquerading", || {
        cluster.node_exec(&worker, "nft list table ip skiff_masquerade").attempt()
    });
    cluster.node_exec(&worker, "grep -q tuning /etc/cni/net.d/10-skiff.conflist").ok();
}
