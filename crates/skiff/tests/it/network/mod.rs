//! The default pod network, NetworkPolicy and volumes.

mod agent;
mod policy;
mod routing;
mod volumes;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use skiff_testkit::{
    Cluster, Host, Provider, checks, eventually, run_checks, run_checks_in_parallel, seconds,
};

const CONFIG: &str = "\
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking: {ipFamily: dual}
nodes: [{role: control-plane}, {role: worker}]
";

/// Answers with the caller's address on four ports.
const SERVER: &str = r#"mkdir -p /www/cgi-bin; cd /www
printf '#!/bin/sh\necho; echo $REMOTE_ADDR\n' > cgi-bin/peer; chmod +x cgi-bin/peer
for port in 8080 9000 9001 9100; do httpd -p $port; done; sleep 1d"#;

#[test]
fn dual_stack_with_two_nodes() {
    let host = Host::new();
    let config = host.write("cluster.yaml", CONFIG);
    let cluster = Cluster::create(&host, Provider::Native, &["--config", config.to_str().unwrap()]);
    let lab = Lab::start(&cluster);
    run_checks(
        &lab,
        checks![
            routing::pods_see_each_others_addresses,
            routing::other_traffic_is_masqueraded,
            policy::isolation_spares_the_node_and_answers,
            policy::pod_and_namespace_selectors,
            policy::named_ports_and_ranges,
            policy::ip_blocks,
            policy::through_a_service,
            policy::egress,
            policy::follows_labels,
            policy::a_new_pod_is_never_open,
            routing::a_chained_plugin_stays,
            routing::survives_a_restart_of_the_agent,
            agent::follows_its_kubeconfig,
        ],
    );
    run_checks_in_parallel(
        &cluster,
        3,
        checks![
            volumes::written_then_deleted,
            volumes::immediate_and_retained,
            volumes::refusals_are_events,
            volumes::class_parameters,
            volumes::lost_data
        ],
    );
}

/// A connection from a pod to a port of a pod, node or Service, and whether it should get through.
type Probe = (&'static str, &'static str, u16, bool);

/// `db` and `cache` run on the worker, `web` and `monitor` on the control plane. `monitor` is in the namespace `ops`
/// and has `web`'s label. The port named `http` is 8080 on `db`, and 9000 on the others.
struct Lab<'a> {
    cluster: &'a Cluster<'a>,
    /// IPv4 and IPv6, for the pods, for `worker` and `control-plane`, and for `service`, which leads to `db`.
    addresses: BTreeMap<&'static str, [IpAddr; 2]>,
}

impl<'a> Lab<'a> {
    fn start(cluster: &'a Cluster<'a>) -> Self {
        let pods =
            [("db", "worker"), ("cache", "worker"), ("web", "control-plane"), ("monitor", "control-plane")];
        cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ops", "labels": {"team": "ops"}}}));
        cluster.kubectl(&["wait", "--for=create", "--namespace=ops", "serviceaccount/default"]).ok();
        let mut items: Vec<_> =
            pods.iter().map(|(name, node)| server_pod(name, &cluster.node(node))).collect();
        items.push(json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "service"},
            "spec": {"selector": {"app": "db"}, "ipFamilyPolicy": "RequireDualStack", "ports": [{"port": 80, "targetPort": "http"}]},
        }));
        cluster.apply(list(items));

        let pair = |object: &[&str], path: &str| -> [IpAddr; 2] {
            eventually(seconds(120), &format!("the addresses of {object:?}"), || {
                let text =
                    cluster.kubectl(&["get", &format!("--output=jsonpath={{{path}}}")]).args(object).ok();
                let found: Vec<_> = text.split(' ').filter_map(|word| word.parse().ok()).collect();
                found.try_into().map_err(|_| text)
            })
        };
        let mut addresses = BTreeMap::from([("service", pair(&["service/service"], ".spec.clusterIPs[*]"))]);
        for (name, node) in pods {
            addresses.insert(
                name,
                pair(&["pod", name, "--namespace", namespace_of(name)], ".status.podIPs[*].ip"),
            );
            addresses.insert(node, pair(&["node", &cluster.node(node)], ".status.addresses[*].address"));
        }
        Self { cluster, addresses }
    }

    fn exec(&self, pod: &str, script: &str) -> skiff_testkit::Cmd {
        self.cluster.kubectl(&["exec", pod, "--namespace", namespace_of(pod), "--", "sh", "-c", script])
    }

    /// Waits until, in one round and in both families, exactly the expected connections get through.
    #[track_caller]
    fn expect(&self, probes: &[Probe]) {
        let mut scripts = BTreeMap::<_, String>::new();
        for (from, to, port, open) in probes {
            for address in self.addresses[to] {
                let complaint = format!("echo {from} to {to} at {address} {port} should be open={open}");
                let connect = format!("nc -w 2 {address} {port} </dev/null >/dev/null 2>&1");
                writeln!(
                    scripts.entry(from).or_default(),
                    "{connect} {} {complaint} &",
                    if *open { "||" } else { "&&" }
                )
                .unwrap();
            }
        }
        eventually(seconds(60), "the expected connections", || {
            let running: Vec<_> = scripts
                .iter()
                .map(|(pod, script)| self.exec(pod, &format!("{script}wait")).spawn())
                .collect();
            let mut outputs = running.into_iter().map(|command| command.wait());
            outputs.find(|output| !output.success() || !output.stdout.is_empty()).map_or(Ok(()), Err)
        });
    }
}

fn namespace_of(pod: &str) -> &'static str {
    if pod == "monitor" { "ops" } else { "default" }
}

fn server_pod(name: &str, node: &str) -> Value {
    let mut pod = Cluster::pod_manifest(name, SERVER);
    pod["metadata"]["namespace"] = namespace_of(name).into();
    pod["metadata"]["labels"]["app"] = if name == "monitor" { "web" } else { name }.into();
    pod["spec"]["nodeName"] = node.into();
    let port = if name == "db" { 8080 } else { 9000 };
    pod["spec"]["containers"][0]["ports"] = json!([{"name": "http", "containerPort": port}]);
    pod
}

/// A command that prints the address which the server at `address` sees its caller come from.
fn ask_for_peer(address: IpAddr, port: u16) -> String {
    format!("timeout 5 wget -qO- http://{}/cgi-bin/peer", SocketAddr::new(address, port))
}

/// Several objects as one manifest.
pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items.into_iter().collect::<Value>()})
}

/// Waits for an event about the object `name` whose reason and message, with a space between, contain `text`.
#[track_caller]
pub fn expect_event(cluster: &Cluster, name: &str, text: &str) {
    let selector = format!("--field-selector=involvedObject.name={name}");
    let format = r#"--output=jsonpath={range .items[*]}{.reason} {.message}{"\n"}{end}"#;
    eventually(seconds(120), &format!("an event that says {text:?}"), || {
        let events = cluster.kubectl(&["get", "events", "--all-namespaces", &selector, format]).ok();
        if events.contains(text) { Ok(()) } else { Err(events) }
    });
}
