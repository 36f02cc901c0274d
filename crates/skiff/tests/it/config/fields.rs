//! One cluster whose config sets every field, and what each field did to it.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};

use serde_json::{Value, json};
use skiff_testkit::{Cluster, Host, Provider, checks, eventually, run_checks, seconds};

use super::{assert_holds, create, on_each_provider};

on_each_provider!(take_effect);

fn take_effect(provider: Provider) {
    let host = provider.host(&[]);
    host.write("odd, name: here/file", "from the host");
    host.write("note.txt", "a note");
    host.sh("mkdir -p shared/{in,both,none}/sub").ok();
    beside_the_provider(&host, "mount --bind shared shared; mount --make-shared shared");
    let cluster = create(&host, provider, include_str!("fields.yaml"));
    cluster.run_pod("web", "echo served >/tmp/index.html; exec httpd -f -p 80 -h /tmp");
    run_checks(
        &cluster,
        checks![
            unused_patches_warn,
            api_address,
            gates_and_runtime_config,
            labels_taints_and_kubelets,
            start_leaves_only_the_users_taints,
            cluster_patches,
            a_lone_etcd_does_not_wait_out_its_election_timeout,
            kube_proxy,
            containerd_patches,
            dual_stack,
            dns_domains,
            tcp_port,
            udp_port,
            mounts,
            mount_propagation,
        ],
    );
    cluster.delete();
    assert_eq!(host.sh("cat 'odd, name: here/file'").ok(), "from the host");
}

/// Runs a script among the mounts that nodes are made from: Docker has a mount namespace of its own.
fn beside_the_provider(host: &Host, script: &str) -> String {
    let enter = r#"nsenter --target "$(pgrep -ox dockerd || echo $$)" --mount env -C "$PWD" sh -ec "$1""#;
    host.sh(enter).arg(script).ok()
}

fn unused_patches_warn(cluster: &Cluster) {
    cluster.created.as_ref().unwrap().says("kubeadmConfigPatches[2] matches nothing").says("SystemdCgroup");
}

fn api_address(cluster: &Cluster) {
    assert_holds(&cluster.skiff(&["get", "kubeconfig"]).ok(), &["https://127.0.0.2:7443"]);
    cluster.kubectl(&["get", "nodes", "--tls-server-name=api.corp.test"]).ok();
    cluster.kubectl(&["get", "nodes", "--tls-server-name=other.corp.test"]).fails();
}

fn gates_and_runtime_config(cluster: &Cluster) {
    cluster.get(&["mutatingadmissionpolicies.v1beta1.admissionregistration.k8s.io"]);
    let config = format!("/api/v1/nodes/{}/proxy/configz", cluster.node("worker"));
    let config = cluster.kubectl(&["get", "--raw", &config]).json();
    assert_eq!(config["kubeletconfig"]["featureGates"]["MutatingAdmissionPolicy"], true);
}

fn labels_taints_and_kubelets(cluster: &Cluster) {
    let [first, worker] = ["control-plane", "worker"].map(|node| cluster.get(&["node", &cluster.node(node)]));
    assert_eq!(first["metadata"]["labels"]["ingress-ready"], "true");
    assert_eq!(first["spec"]["taints"], Value::Null);
    assert_eq!(first["status"]["capacity"]["pods"], "77");
    assert_eq!(worker["metadata"]["labels"]["version"], "1.10");
    assert_eq!(worker["metadata"]["labels"]["fast"], "true");
    assert_eq!(worker["spec"]["taints"], json!([{ "key": "spare", "effect": "PreferNoSchedule" }]));
    assert_eq!(worker["status"]["capacity"]["pods"], "55");
}

/// A node that has just become Ready has this taint until the controller manager next looks.
fn start_leaves_only_the_users_taints(cluster: &Cluster) {
    let worker = cluster.node("worker");
    let taints = || cluster.get(&["node", &worker])["spec"]["taints"].take();
    let own = taints();
    cluster.kubectl(&["taint", "node", &worker, "node.kubernetes.io/not-ready:NoExecute"]).ok();
    cluster.skiff(&["start"]).ok();
    assert_eq!(taints(), own);
}

fn cluster_patches(cluster: &Cluster) {
    let uploaded = cluster.get(&["configmap/kubeadm-config", "--namespace=kube-system"]).to_string();
    assert_holds(&uploaded, &["20000-20100", "podSubnet: 10.50.0.0/16,fd00:50::/56", "clusterName: test"]);
    assert_holds(&cluster.node_exec(&cluster.node("worker"), "cat /kind/kubeadm.conf").ok(), &["max-pods"]);
}

fn a_lone_etcd_does_not_wait_out_its_election_timeout(cluster: &Cluster) {
    let etcd = format!("etcd-{}", cluster.node("control-plane"));
    let log = cluster.kubectl(&["logs", "--namespace=kube-system", &etcd]).ok();
    assert_holds(&log, &["--election-timeout=50000", "received MsgTimeoutNow", "became leader at term 2"]);
}

fn kube_proxy(cluster: &Cluster) {
    let script = "curl -sSf http://127.0.0.1:10999/proxyMode; nft list tables";
    assert_holds(
        &cluster.node_exec(&cluster.node("worker"), script).ok(),
        &["nftables", "table ip kube-proxy"],
    );
}

fn containerd_patches(cluster: &Cluster) {
    for node in cluster.nodes() {
        let config = cluster.node_exec(&node, "containerd config dump").ok();
        assert_holds(&config, &["max_concurrent_downloads = 7", "registry.test"]);
    }
    cluster.apply(
        "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: patched}, handler: patched}",
    );
    let mut pod = Cluster::pod_manifest("patched", "sleep 1d");
    pod["spec"]["runtimeClassName"] = json!("patched");
    cluster.start_pod(&pod);
}

fn dual_stack(cluster: &Cluster) {
    let mut client = Cluster::pod_manifest("client", "sleep 1d");
    let web = cluster.get(&["pod/web"]);
    client["spec"]["nodeName"] =
        json!(cluster.nodes().into_iter().find(|node| web["spec"]["nodeName"] != *node));
    cluster.start_pod(&client);
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "name": "dual" },
        "spec": { "ipFamilyPolicy": "RequireDualStack", "selector": { "app": "web" }, "ports": [{ "port": 80 }] },
    }));
    let (pod, service) = (&web["status"]["podIPs"], &cluster.get(&["service/dual"])["spec"]["clusterIPs"]);
    let addresses = [
        (&pod[0]["ip"], "10.50."),
        (&pod[1]["ip"], "fd00:50:"),
        (&service[0], "10.51.0."),
        (&service[1], "fd00:51:"),
    ];
    for (address, range) in addresses {
        let address = address.as_str().unwrap_or_default();
        assert!(address.starts_with(range), "{address:?} is not in {range}");
        let url = std::net::SocketAddr::new(address.parse().unwrap(), 80);
        assert_holds(
            &cluster.exec_until_ok("client", &format!("timeout 5 wget -qO- http://{url}/")),
            &["served"],
        );
    }
}

fn dns_domains(cluster: &Cluster) {
    let resolver = cluster.exec("web", "cat /etc/resolv.conf").ok();
    assert_holds(&resolver, &["svc.cluster.test cluster.test corp.test\n", "nameserver 10.51.0.10"]);
    assert_holds(&cluster.exec("web", "nslookup kubernetes.default.svc.cluster.test").ok(), &["10.51.0.1\n"]);
}

fn node_port(cluster: &Cluster, namespace: &str, selector: Value, port: Value) {
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "name": "published", "namespace": namespace },
        "spec": { "type": "NodePort", "selector": selector, "ports": [port] },
    }));
}

fn tcp_port(cluster: &Cluster) {
    node_port(cluster, "default", json!({ "app": "web" }), json!({ "port": 80, "nodePort": 20080 }));
    let fetch = || {
        let mut stream = TcpStream::connect("127.0.0.1:8080")?;
        stream.set_read_timeout(Some(seconds(3)))?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        let mut page = String::new();
        stream.read_to_string(&mut page)?;
        if page.contains("served") { Ok(()) } else { Err(std::io::Error::other(format!("{page:?}"))) }
    };
    eventually(seconds(60), "the page on the published port", || cluster.host.in_network(fetch));
}

fn udp_port(cluster: &Cluster) {
    const QUERY: &[u8] =
        b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x0akubernetes\x07default\x03svc\x07cluster\x04test\0\0\x01\0\x01";
    let port = json!({ "port": 53, "protocol": "UDP", "nodePort": 20053 });
    node_port(cluster, "kube-system", json!({ "k8s-app": "kube-dns" }), port);
    let ask = |server: &str| {
        cluster.host.in_network(|| {
            let socket = UdpSocket::bind("127.0.0.1:0")?;
            socket.set_read_timeout(Some(seconds(2)))?;
            socket.connect(server)?;
            socket.send(QUERY)?;
            let mut answer = [0; 512];
            socket.recv(&mut answer).map(|length| answer[..length].to_vec())
        })
    };
    let answer = eventually(seconds(60), "an answer on the published port", || ask("127.0.0.3:5353"));
    assert!(answer.ends_with(&[10, 51, 0, 1]), "{answer:?}");
    assert!(ask("127.0.0.1:5353").is_err(), "the port is published beyond its listenAddress");
}

fn mounts(cluster: &Cluster) {
    let worker = |script| cluster.node_exec(&cluster.node("worker"), script);
    assert_eq!(worker("cat /mnt/plain/file /etc/note/note.txt").ok(), "from the hosta note");
    worker("printf back >/mnt/plain/answer").ok();
    assert_eq!(cluster.host.sh("cat odd*/answer").ok(), "back");
    worker("echo more >>/etc/note/note.txt").fails().says("Read-only");
    cluster.node_exec(&cluster.node("control-plane"), "test ! -e /mnt/plain").ok();
}

fn mount_propagation(cluster: &Cluster) {
    let worker = |script: &str| cluster.node_exec(&cluster.node("worker"), script).ok();
    let mount_all = |root: &str| {
        format!("cd {root}; for d in in both none; do mount -t tmpfs tmpfs $d/sub; touch $d/sub/seen; done")
    };
    let unmount_all = |root: &str| format!("cd {root}; umount in/sub both/sub none/sub");

    beside_the_provider(cluster.host, &mount_all("shared"));
    let inside = worker("find /mnt -name seen | sort");
    beside_the_provider(cluster.host, &unmount_all("shared"));
    assert_eq!(inside, "/mnt/both/sub/seen\n/mnt/in/sub/seen\n");

    worker(&mount_all("/mnt"));
    let outside = beside_the_provider(cluster.host, "find shared -name seen");
    worker(&unmount_all("/mnt"));
    assert_eq!(outside, "shared/both/sub/seen\n");
}
