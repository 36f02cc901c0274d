//! Static pods that the config mounts into a control plane, as kube-vip's users do.

use serde_json::json;
use skiff_testkit::{Cluster, Provider, eventually, seconds};

use super::{HEADER, create};

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_static_pod_finds_kubeadms_files_when_it_first_starts() {
    let host = Provider::Native.host(&[]);
    let mut pod = Cluster::pod_manifest("early", "grep -c client-key-data /mounted; exec sleep 1d");
    pod["spec"]["hostNetwork"] = true.into();
    pod["spec"]["volumes"] =
        json!([{"name": "own", "hostPath": {"path": "/etc/kubernetes/super-admin.conf"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "own", "mountPath": "/mounted"}]);
    let manifest = host.write("early.yaml", pod.to_string());
    let mount = json!({"hostPath": manifest, "containerPath": "/etc/kubernetes/manifests/early.yaml"});
    let nodes = json!([{"role": "control-plane", "extraMounts": [mount]}]);
    let cluster = create(&host, Provider::Native, &format!("{HEADER}nodes: {nodes}\n"));

    let name = format!("early-{}", cluster.node("control-plane"));
    assert_eq!(eventually(seconds(90), "its log", || cluster.kubectl(&["logs", &name]).attempt()), "1\n");
}
