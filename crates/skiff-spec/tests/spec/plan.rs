//! Defaults, names, ranges, ports and mounts.

use std::path::Path;

use skiff_spec::plan::{NodeSize, Options, Plan, PortMapping, Role, parse_cpus, parse_memory};

use crate::{assert_refused, assert_says, options, plan_with, planned};

fn names(plan: &Plan) -> Vec<&str> {
    plan.nodes.iter().map(|node| node.name.as_str()).collect()
}

fn ports(plan: &Plan, node: &str) -> Vec<String> {
    plan.node(node).unwrap().ports.iter().map(ToString::to_string).collect()
}

#[test]
fn ipv6_changes_the_defaults() {
    let plan = planned("networking: {ipFamily: ipv6}\nnodes:\n- extraPortMappings: [{containerPort: 80}]");
    assert_eq!(plan.networking.dns_address().to_string(), "fd00:10:96::a");
    assert_eq!(ports(&plan, "kind-control-plane"), ["[::1]:0:6443/tcp", "[::]:0:80/tcp"]);
}

#[test]
fn the_first_service_subnet_is_primary_and_loses_its_host_bits() {
    let plan = planned("networking: {ipFamily: dual, serviceSubnet: 'fd00:1::5/112, 10.76.0.0/12'}");
    assert_eq!(plan.networking.dns_address().to_string(), "fd00:1::a");
    assert_eq!(plan.networking.service_subnets[1].to_string(), "10.64.0.0/12");
    assert_eq!(plan.networking.pod_subnets.len(), 2);
}

#[test]
fn several_control_planes_get_a_load_balancer() {
    let plan = planned("networking: {apiServerPort: 7443}\nnodes: [{role: worker}, {}, {role: worker}, {}]");
    let balancer = "kind-external-load-balancer";
    assert_eq!(
        names(&plan),
        ["kind-control-plane", "kind-control-plane2", "kind-worker", "kind-worker2", balancer]
    );
    assert_eq!(ports(&plan, balancer), ["127.0.0.1:7443:6443/tcp"]);
    assert_eq!(ports(&plan, "kind-control-plane2"), ["127.0.0.1:0:6443/tcp"]);
    assert!(ports(&plan, "kind-worker").is_empty());
}

#[test]
fn options_win_over_the_config() {
    let body = "name: a\nnodes: [{image: one}, {role: worker, labels: {x: y}}]";
    let options =
        Options { name: Some("b".into()), workers: Some(2), image: Some("two".into()), ..options() };
    let plan = plan_with(body, options).unwrap();
    assert_eq!(names(&plan), ["b-control-plane", "b-worker", "b-worker2"]);
    assert_eq!(plan.nodes[1].labels["x"], "y");
    assert!(plan.nodes.iter().all(|node| node.image.as_deref() == Some("two")));
}

#[test]
fn impossible_node_counts_are_refused() {
    let workers = |count| Options { workers: Some(count), ..options() };
    assert_says(
        plan_with("nodes: [{}, {role: worker}]", workers(0)),
        &["--workers is 0, but the config lists 1"],
    );
    assert_says(plan_with("", workers(usize::MAX)), &["too many"]);
    assert_says(plan_with("", Options { control_planes: Some(0), ..options() }), &["at least one"]);
    assert_refused("nodes: [{role: worker}]", &["c.yaml:3: a cluster needs at least one"]);
}

#[test]
fn a_new_node_takes_the_first_free_name() {
    let mut plan = planned("nodes: [{image: one}, {}, {role: worker}, {role: worker}]");
    plan.nodes.retain(|node| node.name != "kind-worker");
    let worker = plan.add_node(Role::Worker, NodeSize::default());
    assert_eq!((worker.name.as_str(), worker.image.as_deref()), ("kind-worker", Some("one")));
    plan.add_node(Role::ControlPlane, NodeSize::default());
    assert_eq!(names(&plan)[2], "kind-control-plane3");
    assert_eq!(ports(&plan, "kind-control-plane3"), ["127.0.0.1:0:6443/tcp"]);
}

#[test]
fn a_name_must_make_valid_node_names() {
    for name in ["a", "1.34-dev", "a-", &"a".repeat(49)] {
        assert_eq!(planned(&format!("name: {name}")).name, name);
    }
    for name in ["Prod", "a_b", "-a", "a..b", "a.", "..", "../x", "a b", "é"] {
        assert_refused(&format!("name: '{name}'"), &["c.yaml:3:", "not a valid cluster name"]);
    }
    assert_refused(&format!("name: {}", "a".repeat(50)), &["too long", "at most 49"]);
    assert_refused(&format!("name: {}\nnodes: [{{}}, {{}}]", "a".repeat(41)), &["at most 40"]);
}

#[test]
fn bad_ranges_are_refused() {
    for (fields, message) in [
        (
            "podSubnet: 10.0.0.0/8",
            "`podSubnet` 10.0.0.0/8 overlaps `serviceSubnet` 10.96.0.0/16 (the default)",
        ),
        ("serviceSubnet: 10.244.8.0/24", "(the default) overlaps"),
        ("podSubnet: 'fd00::/56'", "must be one IPv4 subnet"),
        ("ipFamily: dual, podSubnet: '10.1.0.0/16,10.2.0.0/16'", "one of each family"),
        ("serviceSubnet: 10.96.0.0/29", "from /12 to /28"),
        ("ipFamily: ipv6, serviceSubnet: 'fd00::/64'", "from /108 to /124"),
    ] {
        assert_refused(&format!("networking: {{{fields}}}"), &["c.yaml:3:", message]);
    }
}

#[test]
fn a_host_port_is_published_once() {
    let body = |first: &str, second: &str| {
        format!(
            "nodes:\n- extraPortMappings: [{{containerPort: 1, {first}}}]\n\
             - {{role: worker, extraPortMappings: [{{containerPort: 2, {second}}}]}}"
        )
    };
    let local = "hostPort: 80, listenAddress: 127.0.0.1";
    for second in ["hostPort: 80", local] {
        assert_refused(&body(local, second), &["c.yaml:5: host port 80/tcp is already published in line 4"]);
    }
    for (first, second) in [
        (local, "hostPort: 80, listenAddress: 127.0.0.2"),
        (local, "hostPort: 80, protocol: udp"),
        ("hostPort: -1", "hostPort: 0"),
    ] {
        assert_eq!(ports(&planned(&body(first, second)), "kind-worker").len(), 1);
    }
    assert_refused(&format!("networking: {{apiServerPort: 80}}\n{}", body(local, "")), &["in line 3"]);
}

#[test]
fn mounts_get_absolute_paths() {
    let body = |mounts: &str| format!("nodes:\n- extraMounts: [{mounts}]");
    let plan = planned(&body("{hostPath: ./a/../../b c, containerPath: /data/}"));
    assert_eq!(plan.nodes[0].mounts[0].host_path, Path::new("/home/me/b c"));
    for target in ["data", "/", "/a/.."] {
        assert_refused(
            &body(&format!("{{hostPath: a, containerPath: {target}}}")),
            &["absolute path below /"],
        );
    }
    let twice = "{hostPath: a, containerPath: /a}, {hostPath: b, containerPath: /a/}";
    assert_refused(&body(twice), &["already has a mount"]);
}

#[test]
fn sizes_are_read_as_people_write_them() {
    assert_eq!(["2", "1.5", "250m"].map(|text| parse_cpus(text).unwrap()), [2000, 1500, 250]);
    for text in ["2g", "2G", "2Gi", "2GB", "2 GiB", "2048m", "2147483648"] {
        assert_eq!(parse_memory(text).unwrap(), 2 << 30, "{text}");
    }
    for text in ["", "0", "-1", "NaN", "inf", "two", "1e99"] {
        assert!(parse_cpus(text).is_err() && parse_memory(text).is_err(), "{text}");
    }
    assert_says(parse_memory("512"), &["give a unit"]);
}

#[test]
fn port_flags_default_to_loopback_and_tcp() {
    assert_eq!("8080:80".parse::<PortMapping>().unwrap().to_string(), "127.0.0.1:8080:80/tcp");
    for text in ["80", "80:0", "host:1:2", "1:2/icmp", "70000:1"] {
        assert_says(text.parse::<PortMapping>(), &["such as 8080:80"]);
    }
}
