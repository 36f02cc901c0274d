//! Gives each node that registers before the API server is ready its pod range, so that it can run pods while the
//! controller manager is still starting. That keeps the ranges that it finds, and serves every later node.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use ipnet::IpNet;
use serde_json::json;
use skiff_kube::object::name;
use skiff_kube::{Client, Credentials};
use skiff_spec::layout;
use skiff_spec::node::NodeSpec;

use super::kubernetes::HOLD_LIMIT;
use super::manifests;
use crate::net::balancer::{Balancer, Health};

/// By node, with one range for each address family.
pub type Ranges = BTreeMap<String, Vec<IpNet>>;

/// Since Kubernetes 1.29 only this one works without the default roles.
const SUPER_ADMIN_KUBECONFIG: &str = "/etc/kubernetes/super-admin.conf";

/// `None` where the user has changed how the controller manager allocates.
pub fn plan(spec: &NodeSpec) -> Option<Ranges> {
    let nodes = spec.plan.kubernetes_nodes().map(|node| node.name.as_str());
    divide(&manifests::controller_manager_command()?, nodes)
}

fn divide<'a>(command: &[String], nodes: impl Iterator<Item = &'a str>) -> Option<Ranges> {
    let flag = |name| command.iter().rev().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    let ranges =
        |name| flag(name)?.split(',').map(|range| range.parse().ok()).collect::<Option<Vec<IpNet>>>();
    let (pods, services) = (ranges("--cluster-cidr")?, ranges("--service-cluster-ip-range")?);
    let changes = |word: &String| {
        ["--node-cidr-mask-size", "--cidr-allocator-type"].iter().any(|flag| word.starts_with(flag))
    };
    let controllers = flag("--controllers").unwrap_or("*");
    let is_plain = flag("--allocate-node-cidrs") == Some("true")
        && !command.iter().any(changes)
        && controllers.contains('*')
        && !controllers.contains("ipam")
        && pods
            .iter()
            .all(|pods| services.iter().all(|other| !pods.contains(other) && !other.contains(pods)));
    let nth = |index: usize| {
        let one =
            |range: &IpNet| range.subnets(if range.addr().is_ipv4() { 24 } else { 64 }).ok()?.nth(index);
        pods.iter().map(one).collect::<Option<Vec<_>>>()
    };
    is_plain.then(|| nodes.enumerate().map(|(index, node)| Some((node.to_owned(), nth(index)?))).collect())?
}

/// Returns when every node has its range, or the API server is ready.
pub fn assign(mut ranges: Ranges, server: String, gate: &Balancer) -> Result<()> {
    let admin = Some(Path::new(SUPER_ADMIN_KUBECONFIG)).filter(|path| path.exists());
    let credentials = Credentials::from_kubeconfig(admin.unwrap_or(Path::new(layout::ADMIN_KUBECONFIG)))?;
    let client = Client::new(&Credentials { server, ..credentials })?;
    let deadline = Instant::now() + HOLD_LIMIT;
    gate.wait(Health::NearlyReady, HOLD_LIMIT);
    while !ranges.is_empty()
        && Instant::now() < deadline
        && !gate.wait(Health::Ready, Duration::from_millis(40))
    {
        let nodes = client.list("/api/v1/nodes")?;
        // An etcd of the user's may hold another cluster's nodes.
        let is_taken = |range: &IpNet| nodes.iter().any(|node| node["spec"]["podCIDR"] == range.to_string());
        ranges.retain(|_, own| !own.iter().any(is_taken));
        for (node, own) in nodes.iter().filter_map(|node| ranges.remove_entry(name(node))) {
            let patch = json!({"spec": {"podCIDR": own.first(), "podCIDRs": own}});
            client.merge_patch(&format!("/api/v1/nodes/{node}"), &patch)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: &str = "--allocate-node-cidrs=true --cluster-cidr=10.244.0.0/16 --controllers=*,tokencleaner \
                         --service-cluster-ip-range=10.96.0.0/16";

    fn second_node(more: &str) -> Option<String> {
        let command: Vec<_> = USUAL.split(' ').chain(more.split(' ')).map(str::to_owned).collect();
        divide(&command, ["first", "second"].into_iter()).map(|ranges| format!("{:?}", ranges["second"]))
    }

    #[test]
    fn nodes_get_the_ranges_of_the_default_size_in_order() {
        assert_eq!(second_node("").unwrap(), "[10.244.1.0/24]");
        assert_eq!(
            second_node("--cluster-cidr=fd00:1::/56,10.9.3.0/16").unwrap(),
            "[fd00:1:0:1::/64, 10.9.1.0/24]"
        );
    }

    #[test]
    fn any_other_way_of_allocating_is_left_to_the_controller_manager() {
        for more in [
            "--allocate-node-cidrs=false",
            "--node-cidr-mask-size=26",
            "--node-cidr-mask-size-ipv6 80",
            "--cidr-allocator-type=CloudAllocator",
            "--controllers=*,-node-ipam-controller",
            "--controllers=deployment",
            "--service-cluster-ip-range=10.244.0.0/24",
            "--cluster-cidr=10.244.0.0/24",
            "--cluster-cidr=10.244.0.0/25",
            "--cluster-cidr=nonsense",
        ] {
            assert_eq!(second_node(more), None, "{more}");
        }
    }
}
