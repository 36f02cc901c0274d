//! Traffic between pods, and into them.

use serde_json::json;
use skiff_testkit::{Cluster, eventually, seconds};

use super::{CLIENT, fetch, node_addresses, on_node, service, web_pod};

/// Ports of the control plane that the host's loopback also has.
pub const NODE_PORT: u16 = 30080;
pub const HOST_PORT: u16 = 8088;

fn fetch_from_host(cluster: &Cluster, port: u16) -> String {
    let curl =
        || cluster.host.command("curl").args(["-fsS", "-m3", &format!("http://127.0.0.1:{port}")]).attempt();
    eventually(seconds(60), "the published port to answer", curl).trim().to_owned()
}

pub fn pods_reach_pods_on_every_node(cluster: &Cluster) {
    let names: Vec<_> = cluster.nodes().into_iter().map(|node| (format!("on-{node}"), node)).collect();
    let pods: Vec<_> = names.iter().map(|(pod, node)| on_node(web_pod(pod), node)).collect();
    cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": pods}));
    let addresses: Vec<_> = pods.iter().map(|pod| cluster.start_pod(pod)).collect();
    let script = format!("for pod in {}; do wget -qO- -T 5 http://$pod:8080; done", addresses.join(" "));
    let everyone: String = names.iter().map(|(pod, _)| format!("{pod}\n")).collect();
    for from in everyone.lines().chain([CLIENT]) {
        assert_eq!(cluster.exec_until_ok(from, &script), everyone, "from {from}");
    }
}

pub fn cluster_ip_and_dns(cluster: &Cluster) {
    cluster.apply(service("web", 80, 8080));
    cluster.start_pod(&web_pod("web"));
    let address = cluster.kubectl(&["get", "service/web", "--output=jsonpath={.spec.clusterIP}"]).ok();
    for host in [&address, "web", "web.default", "web.default.svc.cluster.local"] {
        assert_eq!(fetch(cluster, CLIENT, &format!("http://{host}")), "web");
    }
    assert_eq!(
        fetch(cluster, "web", &format!("http://{address}")),
        "web",
        "a pod reaches itself through its service"
    );
    let unknown = cluster.exec(CLIENT, "nslookup absent.default.svc.cluster.local").fails();
    assert!(unknown.stdout.contains("NXDOMAIN"), "{unknown}");
}

pub fn node_port(cluster: &Cluster) {
    let mut exposed = service("node-port", 80, 8080);
    exposed["spec"]["type"] = "NodePort".into();
    exposed["spec"]["ports"][0]["nodePort"] = NODE_PORT.into();
    cluster.apply(exposed);
    cluster.start_pod(&web_pod("node-port"));
    for (_, address) in node_addresses(cluster) {
        assert_eq!(fetch(cluster, CLIENT, &format!("http://{address}:{NODE_PORT}")), "node-port");
    }
    assert_eq!(fetch_from_host(cluster, NODE_PORT), "node-port");
}

pub fn host_port(cluster: &Cluster) {
    let mut pod = on_node(web_pod("host-port"), &cluster.node("control-plane"));
    pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 8080, "hostPort": HOST_PORT}]);
    cluster.start_pod(&pod);
    assert_eq!(fetch_from_host(cluster, HOST_PORT), "host-port");
}
