//! Seeded property tests for the parsers and the patch engine.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use skiff_spec::plan::{Plan, PortMapping, Protocol, parse_cpus, parse_memory};
use skiff_spec::{kubeadm, yaml};

use crate::{HEADER, facts, node_spec, options, plan_file, planned};

const SAMPLE: &str = "\
name: demo
featureGates: {A: true}
networking: {ipFamily: dual, podSubnet: '10.1.0.0/16,fd00::/56', apiServerPort: 7443}
nodes:
- &node
  labels: {a: 1.10}
  extraMounts: [{hostPath: ., containerPath: /a}]
- <<: *node
  role: worker
  extraPortMappings: [{containerPort: 80, protocol: udp}]
containerdConfigPatches: ['a.b = 1']
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  etcd: {local: {dataDir: /tmp}}
";

fn text() -> impl Strategy<Value = String> {
    prop_oneof![r#"[-:#&*!|>'"%@`{}\[\],?<=~.+_ \t\n\r0-9exyno\\]{0,8}"#, r"[a \n]{0,120}", "(?s).{0,12}"]
}

fn value(key: BoxedStrategy<String>) -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn yaml_reads_back_as_written(value in value(text().boxed())) {
        let document = json!({ "value": value });
        let written = yaml::to_string(&document).unwrap();
        prop_assert_eq!(yaml::parse(&written).unwrap(), document, "{}", written);
    }

    #[test]
    fn a_damaged_config_is_refused_by_name_or_makes_a_plan(at in 0..SAMPLE.len(), cut in 0..6usize, junk in text()) {
        let text = format!("{HEADER}{}{junk}{}", &SAMPLE[..at], &SAMPLE[SAMPLE.len().min(at + cut)..]);
        match plan_file(text.as_bytes(), options()) {
            Ok(plan) => prop_assert_eq!(serde_json::from_value::<Plan>(json!(plan)).unwrap(), plan),
            Err(error) => prop_assert!(error.to_string().contains("c.yaml:"), "{}", error),
        }
    }

    #[test]
    fn a_label_keeps_its_spelling(label in "[0-9]([0-9a-fox._]{0,6}[0-9])?|true|False|no|ON") {
        prop_assert_eq!(&planned(&format!("nodes:\n- labels:\n    a: {label}\n")).nodes[0].labels["a"], &label);
    }

    #[test]
    fn any_merge_patch_leaves_five_documents(
        kind in "(Cluster|Init|Join|Kubelet|KubeProxy)Configuration",
        key in "etcd|nodeRegistration|systemReserved|registerWithTaints|networking|controlPlane|ipvs|skipPhases|patches|discovery",
        value in value("local|external|extraArgs|kubeletExtraArgs|certSANs|taints|name|value|cpu".boxed()),
    ) {
        let mut plan = planned("nodes: [{}, {}]");
        plan.kubeadm_patches.merge.push(yaml::to_string(&json!({ "kind": kind, key: value })).unwrap());
        for node in plan.kubernetes_nodes() {
            let rendered = kubeadm::render(&node_spec(&plan, &node.name), &facts("v1.34.3")).unwrap();
            prop_assert_eq!(yaml::parse_all(&rendered.config).unwrap().len(), 5);
        }
    }

    #[test]
    fn a_port_mapping_reads_back_as_shown(
        listen_address: std::net::IpAddr,
        host_port: u16,
        container_port in 1..=u16::MAX,
        protocol in prop::sample::select(&Protocol::ALL[..]),
    ) {
        let mapping = PortMapping { listen_address, host_port, container_port, protocol };
        prop_assert_eq!(mapping.to_string().parse::<PortMapping>().unwrap(), mapping);
    }

    #[test]
    fn sizes_are_exact(amount in 128..1_000_000u64) {
        prop_assert_eq!(parse_cpus(&format!("{}.{:03}", amount / 1000, amount % 1000)).unwrap(), amount);
        prop_assert_eq!(parse_memory(&format!("{amount}Mi")).unwrap(), amount << 20);
    }
}
