//! kubeadm's documents, before and after patches.

use serde_json::{Value, json};
use skiff_spec::kubeadm::{Rendered, check, render};
use skiff_spec::node::Facts;
use skiff_spec::plan::{NodeSize, Options, Plan};
use skiff_spec::yaml;

use crate::{assert_says, facts, node_spec, options, plan_file, plan_with, planned};

const V1BETA3: &str = "v1.34.3";
const V1BETA4: &str = "v1.36.1";
const FIRST: &str = "kind-control-plane";

/// What a node's kubeadm is given.
struct Documents {
    cluster: Value,
    init: Value,
    join: Value,
    kubelet: Value,
    kube_proxy: Value,
    rest: Rendered,
}

fn rendered(plan: &Plan, node: &str, version: &str) -> Documents {
    rendered_from(plan, node, &facts(version))
}

fn rendered_from(plan: &Plan, node: &str, facts: &Facts) -> Documents {
    let rest = render(&node_spec(plan, node), facts).unwrap();
    let all = yaml::parse_all(&rest.config).unwrap();
    let [cluster, init, join, kubelet, kube_proxy] =
        ["Cluster", "Init", "Join", "Kubelet", "KubeProxy"].map(|kind| {
            all.iter()
                .find(|document| document["kind"] == format!("{kind}Configuration"))
                .cloned()
                .unwrap_or_default()
        });
    Documents { cluster, init, join, kubelet, kube_proxy, rest }
}

/// A config's line with these merge patches.
fn merge_patches(patches: &[&str]) -> String {
    format!("kubeadmConfigPatches: {}\n", json!(patches))
}

fn json_patch(kind: &str, operations: &str) -> String {
    let patch = json!({ "group": "kubeadm.k8s.io", "version": "v1beta3", "kind": kind, "patch": operations });
    format!("kubeadmConfigPatchesJSON6902: [{patch}]\n")
}

#[test]
fn config_fields_reach_the_components() {
    let plan = planned(
        "featureGates: {B: false, A: true}\nruntimeConfig: {api/alpha: true}\n\
         networking: {kubeProxyMode: nftables}\nnodes: [{labels: {a: b, c: d}}]",
    );
    let Documents { init, cluster, kubelet, kube_proxy, .. } = rendered(&plan, FIRST, V1BETA3);
    let flags = json!({ "node-ip": "172.18.0.2", "node-labels": "a=b,c=d",
                        "provider-id": "kind://docker/kind/kind-control-plane" });
    assert_eq!(init["nodeRegistration"]["kubeletExtraArgs"], flags);
    for component in ["apiServer", "controllerManager", "scheduler"] {
        assert_eq!(cluster[component]["extraArgs"]["feature-gates"], "A=true,B=false");
    }
    assert_eq!(cluster["apiServer"]["extraArgs"]["runtime-config"], "api/alpha=true");
    assert_eq!(
        cluster["dns"],
        json!({ "imageRepository": "registry.k8s.io/coredns", "imageTag": "v1.12.1" })
    );
    assert_eq!(kubelet["featureGates"], json!({ "A": true, "B": false }));
    assert_eq!(kube_proxy["mode"], "nftables");
}

#[test]
fn flags_merge_by_name_in_either_form() {
    let plan = planned(&merge_patches(&["kind: ClusterConfiguration\nmetadata: {name: config}\n\
         apiServer: {extraArgs: {v: 2, runtime-config: null}, \
         certSANs: [localhost, a.test]}\n---\n\
         kind: ClusterConfiguration\napiServer: {extraArgs: [{name: v, value: '4'}]}"]));
    for (version, flags) in
        [(V1BETA3, json!({ "v": "4" })), (V1BETA4, json!([{ "name": "v", "value": "4" }]))]
    {
        let cluster = rendered(&plan, FIRST, version).cluster;
        assert_eq!(cluster["apiServer"]["extraArgs"], flags);
        assert_eq!(cluster["apiServer"]["certSANs"], json!(["localhost", "127.0.0.1", "::1", "a.test"]));
        assert_eq!(cluster.get("metadata"), None);
    }
}

#[test]
fn v1beta4_keeps_a_flag_that_one_patch_repeats() {
    let issuers = json!([{ "name": "service-account-issuer", "value": "a" }, { "name": "service-account-issuer", "value": "b" }]);
    let patch = json!({ "kind": "ClusterConfiguration", "scheduler": { "extraArgs": issuers } }).to_string();
    let plan = planned(&merge_patches(&[&patch, &patch]));
    assert_eq!(rendered(&plan, FIRST, V1BETA4).cluster["scheduler"]["extraArgs"], issuers);
}

#[test]
fn patches_apply_in_kinds_order() {
    let merge = |phase: &str| merge_patches(&[&format!("kind: InitConfiguration\nskipPhases: [{phase}]")]);
    let append = |phase: &str| {
        json_patch("InitConfiguration", &format!("- {{op: add, path: /skipPhases/-, value: {phase}}}"))
    };
    let phases = |body: String| rendered(&planned(&body), FIRST, V1BETA3).init["skipPhases"].take();
    let all = phases(format!("{}{}nodes:\n- {}", append("b"), merge("a"), append("c")));
    assert_eq!(all, json!(["a", "b", "c", "preflight"]));
    let replaced = phases(format!("{}nodes:\n- {}  {}", append("a"), append("c"), merge("b")));
    assert_eq!(replaced, json!(["b", "c", "preflight"]));
}

#[test]
fn other_nodes_follow_their_join_configuration_and_the_first_nodes_kubelet() {
    let first = merge_patches(&["kind: KubeletConfiguration\nmaxPods: 7"]);
    let worker = merge_patches(&[
        "kind: KubeletConfiguration\nmaxPods: 8",
        "kind: InitConfiguration\nnodeRegistration: {kubeletExtraArgs: {v: '1'}}",
        "kind: JoinConfiguration\npatches: {directory: /p}\n\
         nodeRegistration: {kubeletExtraArgs: {node-labels: x=y}, taints: [{key: k, effect: NoExecute}]}",
    ]);
    let plan = planned(&format!("nodes:\n- {first}- role: worker\n  {worker}"));
    let Documents { join, kubelet, rest, .. } = rendered(&plan, "kind-worker", V1BETA3);
    let flags = &join["nodeRegistration"]["kubeletExtraArgs"];
    assert_eq!((&flags["node-labels"], &flags["v"]), (&json!("x=y"), &Value::Null));
    assert_eq!(rest.user_patches, Some("/p".into()));
    assert_eq!(kubelet["maxPods"], 7);
    assert_eq!(join["nodeRegistration"]["taints"], json!([{ "key": "k", "effect": "NoExecute" }]));
    let warnings = check(&plan, V1BETA3).unwrap();
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert!(
        warnings[1].starts_with("kubeadmConfigPatches[1] of node kind-worker has no effect"),
        "{warnings:?}"
    );
}

#[test]
fn only_a_lone_control_plane_loses_kubeadms_taint() {
    let taints =
        |body: &str| rendered(&planned(body), FIRST, V1BETA3).init["nodeRegistration"]["taints"].take();
    assert_eq!(taints("nodes: [{}, {role: worker}]"), Value::Null);
    assert_eq!(taints(""), json!([]));
    let own = "kind: InitConfiguration\nnodeRegistration: {taints: [{key: a}, {key: node-role.kubernetes.io/control-plane}]}";
    assert_eq!(taints(&merge_patches(&[own])), json!([{ "key": "a" }]));
}

#[test]
fn a_node_joins_with_skiffs_token_whatever_a_patch_says() {
    let patch =
        "kind: JoinConfiguration\ndiscovery: {bootstrapToken: {token: abcdef.0123456789abcdef}, timeout: 9m}";
    let plan = planned(&format!("nodes: [{{}}, {{}}]\n{}", merge_patches(&[patch])));
    let Documents { join, cluster, .. } = rendered(&plan, "kind-control-plane2", V1BETA3);
    assert_eq!(
        join["discovery"],
        json!({ "file": { "kubeConfigPath": "/etc/skiff/discovery.conf" }, "timeout": "9m" })
    );
    assert_eq!(join["controlPlane"]["localAPIEndpoint"]["advertiseAddress"], "172.18.0.2");
    assert_eq!(cluster["controlPlaneEndpoint"], "kind-external-load-balancer:6443");
}

#[test]
fn etcd_patches_written_for_kind_hold() {
    let etcd = |body: String| {
        let plan = plan_with(&body, Options { ephemeral: true, ..options() }).unwrap();
        rendered(&plan, FIRST, V1BETA3).cluster["etcd"].take()
    };
    let external = etcd(merge_patches(&["kind: ClusterConfiguration\netcd: {external: {endpoints: [x]}}"]));
    assert_eq!(external, json!({ "external": { "endpoints": ["x"] } }));
    let replaced = etcd(json_patch("ClusterConfiguration", "- {op: add, path: /etcd, value: {local: {}}}"));
    assert_eq!(replaced["local"]["imageTag"], "3.5.16");
}

#[test]
fn a_nodes_size_is_what_its_kubelet_offers() {
    let size = NodeSize { milli_cpus: Some(1500), memory_bytes: Some(2 << 30) };
    let body = merge_patches(&["kind: KubeletConfiguration\nsystemReserved: {cpu: 100m}"]);
    let rendered = rendered(&plan_with(&body, Options { size, ..options() }).unwrap(), FIRST, V1BETA3);
    assert_eq!(
        rendered.rest.patches["kubeletconfiguration"]["systemReserved"],
        json!({ "cpu": "6600m", "memory": (14u64 << 30).to_string() })
    );
    assert_eq!(rendered.kubelet["systemReserved"], json!({ "cpu": "100m" }));
}

#[test]
fn a_restricted_host_changes_the_kubelet_and_kube_proxy() {
    let facts =
        Facts { no_cgroups: true, user_namespace: true, no_storage_accounting: true, ..facts(V1BETA3) };
    let Documents { kubelet, kube_proxy, .. } = rendered_from(&planned(""), FIRST, &facts);
    assert_eq!(kubelet["cgroupsPerQOS"], false);
    assert_eq!(kubelet["enforceNodeAllocatable"], json!(["none"]));
    assert_eq!(kubelet["localStorageCapacityIsolation"], false);
    assert_eq!(kubelet["featureGates"]["KubeletInUserNamespace"], true);
    assert_eq!(kube_proxy["conntrack"]["tcpEstablishedTimeout"], "0s");
}

#[test]
fn kubeadms_add_ons_can_be_left_out() {
    let Documents { init, kube_proxy, rest, .. } =
        rendered(&planned("networking: {kubeProxyMode: none}"), FIRST, V1BETA3);
    assert_eq!((&init["skipPhases"], kube_proxy), (&json!(["preflight", "addon/kube-proxy"]), Value::Null));
    assert!(rest.has_dns);
    let skipped = merge_patches(&["kind: InitConfiguration\nskipPhases: [addon/coredns]"]);
    assert!(!rendered(&planned(&skipped), FIRST, V1BETA3).rest.has_dns);
}

#[test]
fn a_patch_without_effect_gets_one_warning() {
    for (patch, warning) in [
        (
            "kind: ClusterConfiguration\napiVersion: kubeadm.k8s.io/v1beta2",
            "it is for kubeadm.k8s.io/v1beta2",
        ),
        ("kind: KubeletConfig", "did you mean KubeletConfiguration?"),
        ("maxPods: 3", "it has no `kind`"),
        ("kind: InitConfiguration\nnodeRegistration: {name: other}", "`nodeRegistration.name` is ignored"),
        ("kind: KubeletConfiguration\ncgroupDriver: systemd", "stays cgroupfs"),
    ] {
        let plan = planned(&format!("nodes: [{{}}, {{role: worker}}]\n{}", merge_patches(&[patch, ""])));
        let warnings = check(&plan, V1BETA3).unwrap();
        assert!(matches!(warnings.as_slice(), [only] if only.contains(warning)), "{warnings:?}");
        assert_eq!(rendered(&plan, FIRST, V1BETA3).kubelet["cgroupDriver"], "cgroupfs");
    }
}

#[test]
fn patches_are_checked_against_the_version_in_an_images_tag() {
    let patch = merge_patches(&["kind: ClusterConfiguration\napiVersion: kubeadm.k8s.io/v1beta4"]);
    let warnings =
        |image: &str| check(&planned(&format!("nodes: [{{image: '{image}'}}]\n{patch}")), V1BETA3).unwrap();
    assert_eq!(warnings("kindest/node:v1.36.1"), [""; 0]);
    assert_eq!(warnings("example.test/node:mine").len(), 1);
}

#[test]
fn what_cannot_start_is_refused_early() {
    let label = "kind: InitConfiguration\nnodeRegistration: {kubeletExtraArgs: {node-labels: k8s.io/a=b}}";
    for (body, message) in [
        (
            json_patch("ClusterConfiguration", "- {op: remove, path: /nope}"),
            "kubeadmConfigPatchesJSON6902[0]",
        ),
        (json_patch("InitConfiguration", "- {op: replace, path: '', value: 1}"), "must keep `kind`"),
        (merge_patches(&[label]), "reserved label k8s.io/a"),
        ("networking: {podSubnet: 10.1.0.0/23}\nnodes: [{}, {}, {}]".to_owned(), "from /8 to /22"),
    ] {
        assert_says(check(&planned(&body), V1BETA3), &[message]);
    }
    let own_network = "networking: {podSubnet: 10.1.0.0/24, disableDefaultCNI: true}\nnodes: [{}, {}]";
    assert!(check(&planned(own_network), V1BETA3).is_ok());
    assert_says(check(&planned(""), "v1.22.0"), &["too old"]);
}

#[test]
#[ignore = "needs SKIFF_TEST_CONFIGS, a directory of kind configs"]
fn a_directory_of_configs_renders() {
    let directory = std::env::var_os("SKIFF_TEST_CONFIGS").expect("SKIFF_TEST_CONFIGS");
    let paths: Vec<_> = (std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()))
        .filter(|path| path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml"))
        .collect();
    assert!(!paths.is_empty());
    for path in &paths {
        println!("{}", path.display());
        let plan = plan_file(&std::fs::read(path).unwrap(), options()).unwrap();
        for version in [V1BETA3, V1BETA4] {
            check(&plan, version).unwrap().iter().for_each(|warning| println!("  {version}: {warning}"));
            plan.kubernetes_nodes().for_each(|node| _ = rendered(&plan, &node.name, version));
        }
    }
}
