//! The node's own programs and containerd's config.

use serde_json::json;
use skiff_testkit::{Cluster, eventually, seconds};

use super::in_node;

/// A patch for config version 2, one without a version for each set of plugin names, and one for version 3.
pub const PATCHES: [&str; 4] = [
    "version = 2
     [plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.two]
     runtime_type = 'io.containerd.runc.v2'",
    "[plugins.'io.containerd.grpc.v1.cri'.containerd]
     discard_unpacked_layers = false",
    "[plugins.'io.containerd.cri.v1.runtime']
     max_container_log_line_size = 4321",
    "version = 3
     [plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.three]
     runtime_type = 'io.containerd.runc.v2'",
];

pub fn versions(cluster: &Cluster<'_>) {
    let version = |command: &str| -> Vec<u32> {
        let script = format!("{command} 2>&1 | grep -oE '[0-9]+\\.[0-9]+' | head -n 1");
        in_node(cluster, &script).ok().trim().split('.').map(|part| part.parse().unwrap()).collect()
    };
    for (command, least) in [
        ("containerd --version", [2, 1]),
        ("runc --version", [1, 3]),
        // Debian's plugins do not know their own version, so this is the newest specification that they follow.
        ("/opt/cni/bin/bridge 2>&1 | grep -o '[0-9.]*$' | tail -n 1", [1, 1]),
        ("etcdutl version", [3, 5]),
        ("iscsiadm --version", [2, 1]),
    ] {
        assert!(version(command)[..] >= least[..], "{command}");
    }
    let asked = "kubeadm config images list --kubernetes-version $(cat /kind/version) | grep -o '/pause:.*'";
    in_node(cluster, &format!("ctr -n k8s.io images list --quiet | grep -Fx \"localhost/skiff$({asked})\""))
        .ok();
}

pub fn patches_of_both_config_versions(cluster: &Cluster<'_>) {
    let config = in_node(cluster, "cat /etc/containerd/config.toml; containerd config dump").ok();
    for line in ["version = 3", "discard_unpacked_layers = false", "max_container_log_line_size = 4321"] {
        assert_eq!(config.lines().filter(|it| it.trim() == line).count(), 2, "{line} in {config}");
    }
    for handler in ["two", "three"] {
        cluster.apply(json!({
            "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": { "name": handler }, "handler": handler,
        }));
        let mut pod = Cluster::pod_manifest(handler, "sleep 1d");
        pod["spec"]["runtimeClassName"] = json!(handler);
        // With the patch above, containerd would pull through its transfer service, and miss the node's registry.
        pod["spec"]["containers"][0]["imagePullPolicy"] = json!("Always");
        cluster.start_pod(&pod);
    }
}

/// Runs kube-proxy's image in a network of its own, where the kubelet's hint is in one back end or the other.
pub fn kube_proxy_follows_the_kubelets_iptables(cluster: &Cluster<'_>) {
    let image = &cluster.get(&["-n", "kube-system", "daemonset/kube-proxy"])["spec"]["template"]["spec"]["containers"]
        [0]["image"];
    for (back_end, shown) in [("legacy", "(legacy)"), ("nft", "(nf_tables)")] {
        let script =
            format!("iptables-{back_end} -t mangle -N KUBE-IPTABLES-HINT; iptables -V; ip6tables-save -V");
        let mut pod = Cluster::pod_manifest(back_end, &script);
        pod["spec"]["restartPolicy"] = json!("Never");
        pod["spec"]["containers"][0]["image"] = image.clone();
        pod["spec"]["containers"][0]["securityContext"] = json!({ "privileged": true });
        cluster.apply(pod);
        cluster.wait(&format!("pod/{back_end}"), "jsonpath={.status.phase}=Succeeded");
        let printed = cluster.kubectl(&["logs", back_end]).ok();
        assert_eq!(printed.matches(shown).count(), 2, "{printed}");
    }
}

/// Follows the manual.
pub fn etcd_snapshot_is_restored(cluster: &Cluster<'_>) {
    let manual = include_str!("../../../../../docs/versions.md");
    let block = |word: &str| {
        manual
            .split("```sh\n")
            .skip(1)
            .filter_map(|it| it.split("```").next())
            .find(|it| it.contains(word))
            .unwrap()
    };
    cluster.kubectl(&["create", "configmap", "before"]).ok();
    in_node(cluster, block("etcdctl snapshot save")).ok();
    cluster.kubectl(&["delete", "configmap", "before"]).ok();
    cluster.kubectl(&["create", "configmap", "after"]).ok();
    in_node(cluster, block("etcdutl snapshot restore")).ok();
    eventually(seconds(120), "the snapshot's objects", || {
        let listed = cluster.kubectl(&["get", "configmaps", "--output=name", "--request-timeout=5s"]).run();
        if listed.stdout.contains("/before") && !listed.stdout.contains("/after") {
            Ok(())
        } else {
            Err(listed)
        }
    });
    cluster.run_pod("restored", "sleep 1d");
}
