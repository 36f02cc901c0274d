//! Engines that are far away, offline, badly placed or not running.

use serde_json::json;
use skiff_testkit::{Cluster, Feature, Host, Provider, UPLINK_ADDRESS, eventually, seconds};

use super::{assert_names_resolve, containers};

#[test]
fn docker_on_another_machine_with_no_shared_files_or_modules() {
    let host = Host::with(&[Feature::Uplink, Feature::DockerOnUplink]);
    host.sh(
        r#"root=/proc/$(cat "$SANDBOX/docker/pid")/root; test ! -e "$root$HOME"; rmdir "$root/lib/modules""#,
    )
    .ok();
    host.uplink_command("ip").args(["link", "set", "eth0", "mtu", "1400"]).ok();
    host.command("ip").args(["link", "set", "eth0", "mtu", "1400"]).ok();

    let cluster = Cluster::create(&host, Provider::Docker, &[]);
    let kubeconfig = cluster.skiff(&["get", "kubeconfig"]).ok();
    assert!(kubeconfig.contains(&format!("https://{UPLINK_ADDRESS}:")), "{kubeconfig}");
    assert_eq!(
        cluster.node_exec(&cluster.node("control-plane"), "cat /sys/class/net/eth0/mtu").ok(),
        "1400\n"
    );
    assert_names_resolve(&cluster, Provider::Docker);
    host.sh(r#"test ! -e "/proc/$(cat "$SANDBOX/docker/pid")/root/lib/modules""#).ok();
    cluster.delete();
    assert_eq!(containers(&host, Provider::Docker), ["neighbour", "on-host"]);
}

#[test]
fn podman_behind_a_connection_and_without_a_default_route() {
    let mut host = Host::with(&[Feature::Podman]);
    host.sh(r#"setsid podman system service --time=0 tcp://127.0.0.1:8888 >"$SANDBOX/logs/api.log" 2>&1 &"#)
        .ok();
    host.podman(&["system", "connection", "add", "far", "tcp://127.0.0.1:8888"]).ok();
    host.set_env("CONTAINER_CONNECTION", "far");
    eventually(seconds(60), "Podman's service", || host.podman(&["version"]).attempt());

    let cluster = Cluster::create(&host, Provider::Podman, &["--workers=1"]);
    let [near, far] = ["worker", "control-plane"].map(|suffix| cluster.node(suffix));
    let mut pod = Cluster::pod_manifest("web", "echo hello >/tmp/index.html; exec httpd -f -h /tmp");
    pod["spec"]["nodeName"] = far.into();
    let pod = cluster.start_pod(&pod);
    cluster.kubectl(&["expose", "pod/web", "--port=80", "--type=NodePort"]).ok();
    let port = &cluster.get(&["service/web"])["spec"]["ports"][0]["nodePort"];
    let node = cluster.node_exec(&near, "hostname -I | cut -d' ' -f1").ok().trim().to_owned();
    let fetches = || {
        let through_node = host.command("curl").args(["-fsS", "-m3", &format!("http://{node}:{port}")]);
        [cluster.node_exec(&near, &format!("curl -fsS -m3 http://{pod}")), through_node]
            .map(|it| it.attempt())
    };
    let expect = |answers: bool| {
        eventually(seconds(60), "the node's traffic to follow the policy", || {
            let seen = fetches();
            if seen.iter().all(|it| it.is_ok() == answers) { Ok(()) } else { Err(format!("{seen:?}")) }
        });
    };
    expect(true);

    let node_block = format!("{node}/32");
    for (block, answers) in
        [(json!({"cidr": "0.0.0.0/0", "except": [node_block]}), false), (json!({"cidr": node_block}), true)]
    {
        cluster.apply(json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "nodes"},
            "spec": {"podSelector": {}, "ingress": [{"from": [{"ipBlock": block}]}]},
        }));
        expect(answers);
    }
}

#[test]
fn podman_publishes_an_ipv6_cluster_on_the_ipv4_loopback() {
    let host = Host::with(&[Feature::Podman]);
    let config = "{kind: Cluster, apiVersion: kind.x-k8s.io/v1alpha4, networking: {ipFamily: ipv6}}";
    let config = host.write("ipv6.yaml", config);
    let cluster = Cluster::create(&host, Provider::Podman, &["--config", config.to_str().unwrap()]);
    let kubeconfig = cluster.skiff(&["get", "kubeconfig"]).ok();
    assert!(kubeconfig.contains("https://127.0.0.1:"), "{kubeconfig}");
    assert_eq!(cluster.get(&["service/kubernetes"])["spec"]["ipFamilies"], json!(["IPv6"]));
}

#[test]
fn docker_with_vfs_on_an_overlay() {
    let host = Host::with(&[Feature::DockerOnVfs]);
    assert_eq!(host.docker(&["info", "--format={{.Driver}}"]).ok(), "vfs\n");
    let data = r#"stat --file-system --format=%T "/proc/$(cat "$SANDBOX/docker/pid")/root/var/lib/docker""#;
    assert_eq!(host.sh(data).ok(), "overlayfs\n");

    let cluster = Cluster::create(&host, Provider::Docker, &[]);
    cluster.created.as_ref().unwrap().says("overlay-on-overlay");
    cluster.run_pod("on-overlay", "sleep 1d");
    cluster.exec("on-overlay", "nc -w 30 kubernetes.default 443 -e true").ok();
}

#[test]
fn a_stopped_engine_is_named_and_nothing_is_left() {
    let host = Host::with(&[Feature::Docker]);
    host.sh(r#"pid=$(cat "$SANDBOX/docker/pid"); kill "$pid"; tail --pid="$pid" --follow /dev/null"#).ok();
    let output = host.skiff(&["create", "cluster", "--provider=docker"]).fails();
    output.says("runtime-not-running");
    assert!(output.stderr.lines().count() <= 20, "{output}");
    assert_eq!(host.skiff(&["get", "clusters"]).ok(), "");
}
