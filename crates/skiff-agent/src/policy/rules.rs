//! Compiles policies into one nftables table.
//!
//! A verdict map sends a local pod's new connections to a chain for that pod, which tries the chain of each policy
//! that selects it and then drops. Only addresses and numbers reach the text, never a name that a user chose.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::networking::v1::NetworkPolicyPort;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use skiff_spec::plan::Protocol;

use super::model::{Direction, Endpoint, Peer, Policy, Rule, World};
use crate::family::Family;
use crate::nft::braces;
use crate::object::protocol;

/// Packets are judged after a Service's address has become a pod's and before masquerading hides the sender. Traffic
/// that IPVS balances never passes the forward hook, and leaves the input hook just before priority 100.
const HOOKS: &str = "\
chain to_node {
type filter hook input priority 101
jump egress
}
chain from_pods {
type filter hook postrouting priority 94
jump egress
}
chain to_pods {
type filter hook postrouting priority 95
fib saddr type local accept
jump ingress
}
";

const ALWAYS_ALLOWED: [&str; 2] =
    ["ct state established,related accept", "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept"];

/// The body of the table, or nothing when no pod of this node is isolated.
pub fn compile(world: &World) -> Option<String> {
    let sides = [Direction::Ingress, Direction::Egress].map(|direction| {
        let policies = world.policies.iter().filter_map(|policy| Policy::new(policy, direction)).collect();
        Side { world, direction, policies }
    });
    let needed = sides.iter().any(|side| side.local_pods().any(|pod| side.is_isolated(pod)));
    needed.then(|| sides.iter().map(Side::chains).collect::<String>() + HOOKS)
}

/// One direction of traffic.
struct Side<'a> {
    world: &'a World,
    direction: Direction,
    policies: Vec<Policy<'a>>,
}

impl Side<'_> {
    /// Begins the names of its chains.
    fn name(&self) -> &'static str {
        match self.direction {
            Direction::Ingress => "ingress",
            Direction::Egress => "egress",
        }
    }

    /// The fields of a packet that hold the address of the selected pod, and that of its peer.
    fn address_fields(&self) -> (&'static str, &'static str) {
        match self.direction {
            Direction::Ingress => ("daddr", "saddr"),
            Direction::Egress => ("saddr", "daddr"),
        }
    }

    fn local_pods(&self) -> impl Iterator<Item = &Endpoint> {
        self.world.pods.iter().filter(|pod| pod.local)
    }

    /// Indexes of the policies that isolate `pod`.
    fn policies_of(&self, pod: &Endpoint) -> Vec<usize> {
        let policies = self.policies.iter().enumerate();
        policies.filter(|(_, policy)| policy.isolates(pod)).map(|(index, _)| index).collect()
    }

    fn is_isolated(&self, pod: &Endpoint) -> bool {
        !self.policies_of(pod).is_empty()
    }

    fn chains(&self) -> String {
        let name = self.name();
        // Pods under the same policies share a chain.
        let mut groups = BTreeMap::new();
        let mut verdicts = BTreeMap::new();
        for pod in self.local_pods() {
            let policies = self.policies_of(pod);
            let next = groups.len();
            let verdict = if policies.is_empty() {
                "accept".to_owned()
            } else {
                format!("goto {name}_pods_{}", groups.entry(policies).or_insert(next))
            };
            verdicts.extend(pod.addresses.iter().map(|address| (*address, verdict.clone())));
        }

        let mut text = String::new();
        for index in groups.keys().flatten().collect::<BTreeSet<_>>() {
            text += &chain(&format!("{name}_policy_{index}"), self.allowances(&self.policies[*index]));
        }
        for (policies, group) in &groups {
            let jumps = policies.iter().map(|index| format!("jump {name}_policy_{index}"));
            text += &chain(&format!("{name}_pods_{group}"), jumps.chain(["drop".to_owned()]));
        }
        text + &chain(name, self.dispatch(&verdicts))
    }

    /// The rules that send a packet to the verdict for its local pod.
    fn dispatch(&self, verdicts: &BTreeMap<IpAddr, String>) -> Vec<String> {
        let (own, _) = self.address_fields();
        let mut rules = ALWAYS_ALLOWED.map(String::from).to_vec();
        for family in Family::ALL {
            let entries = verdicts.iter().filter(|(address, _)| Family::of(**address) == family);
            let map = braces(entries.map(|(address, verdict)| format!("{address} : {verdict}")));
            rules.extend(map.map(|map| format!("{family} {own} vmap {map}")));
        }
        // An isolated pod that is starting could turn up at any free address, so those stay closed meanwhile.
        if self.local_pods().any(|pod| pod.addresses.is_empty() && self.is_isolated(pod)) {
            rules.push("fib saddr type local accept".to_owned());
            let ranges = self.world.pod_ranges.iter();
            rules.extend(ranges.map(|range| format!("{} {own} {range} drop", Family::of(range.addr()))));
        }
        rules
    }

    /// The rules that accept what `policy` allows.
    fn allowances(&self, policy: &Policy<'_>) -> Vec<String> {
        let mut lines = Vec::new();
        for rule in &policy.rules {
            for family in Family::ALL {
                let ports = self.port_matches(rule, family);
                for peer in self.peer_matches(rule, family) {
                    lines.extend(ports.iter().map(|port| format!("{peer} {port} accept")));
                }
            }
        }
        lines
    }

    /// Alternatives that match the other end of a connection.
    fn peer_matches(&self, rule: &Rule<'_>, family: Family) -> Vec<String> {
        let (_, other) = self.address_fields();
        if rule.peers.is_empty() {
            return vec![format!("meta nfproto {}", family.protocol())];
        }
        let selected = |pod: &&Endpoint| rule.peers.iter().any(|peer| peer.selects(pod, self.world));
        let pods = self.world.pods.iter().filter(selected);
        let mut addresses: BTreeSet<_> = pods.flat_map(|pod| family.among(&pod.addresses)).collect();
        let mut matches = Vec::new();
        for peer in &rule.peers {
            let (range, mut except) = match peer {
                Peer::Block(range, except) if Family::of(range.addr()) == family => (range, except.clone()),
                _ => continue,
            };
            for (alias, node) in &self.world.aliases {
                if range.contains(node) && !except.iter().any(|hole| hole.contains(node)) {
                    addresses.insert(*alias);
                } else if range.contains(alias) {
                    except.push((*alias).into());
                }
            }
            let holes: String = except.iter().map(|hole| format!(" {family} {other} != {hole}")).collect();
            matches.push(format!("{family} {other} {range}{holes}"));
        }
        matches.extend(braces(addresses).map(|set| format!("{family} {other} {set}")));
        matches
    }

    /// Alternatives that match the protocol and the destination port.
    fn port_matches(&self, rule: &Rule<'_>, family: Family) -> Vec<String> {
        if rule.ports.is_empty() {
            return vec![String::new()];
        }
        rule.ports.iter().filter_map(|port| self.port_match(port, family)).collect()
    }

    fn port_match(&self, port: &NetworkPolicyPort, family: Family) -> Option<String> {
        let known = protocol(port.protocol.as_deref())?;
        let protocol = known.name();
        match (&port.port, port.end_port) {
            (None, _) => Some(format!("meta l4proto {protocol}")),
            (Some(IntOrString::Int(first)), Some(last)) if last > *first => {
                Some(format!("{protocol} dport {first}-{last}"))
            }
            (Some(IntOrString::Int(number)), _) => Some(format!("{protocol} dport {number}")),
            (Some(IntOrString::String(name)), _) => {
                let set = braces(self.endpoints_named(name, known, family))?;
                Some(format!("{family} daddr . {protocol} dport {set}"))
            }
        }
    }

    /// `ADDRESS . PORT` pairs. A port's name means whatever the pod at the receiving end calls by it.
    fn endpoints_named(&self, name: &str, wanted: Protocol, family: Family) -> BTreeSet<String> {
        let receivers = self.world.pods.iter().filter(|pod| pod.local || self.direction == Direction::Egress);
        let mut pairs = BTreeSet::new();
        for pod in receivers {
            for port in pod.ports().filter(|port| {
                port.name.as_deref() == Some(name) && protocol(port.protocol.as_deref()) == Some(wanted)
            }) {
                let number = port.container_port;
                pairs.extend(family.among(&pod.addresses).map(|address| format!("{address} . {number}")));
            }
        }
        pairs
    }
}

fn chain(name: &str, rules: impl IntoIterator<Item = String>) -> String {
    let body: String = rules.into_iter().map(|rule| rule + "\n").collect();
    format!("chain {name} {{\n{body}}}\n")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::informer::received;

    fn pod(app: &str, local: bool, addresses: &[&str]) -> Endpoint {
        let spec = json!({"containers": [{"ports": [{"name": "http", "containerPort": 8080}]}]});
        Endpoint {
            object: received(
                json!({"metadata": {"namespace": "shop", "labels": {"app": app}}, "spec": spec}),
            ),
            local,
            addresses: addresses.iter().map(|address| address.parse().unwrap()).collect(),
        }
    }

    fn compiled(pods: Vec<Endpoint>, rule: Value) -> Option<String> {
        let spec = json!({"podSelector": {"matchLabels": {"app": "db"}}, "policyTypes": ["Ingress"], "ingress": [rule]});
        compile(&World {
            policies: vec![received(json!({"metadata": {"namespace": "shop"}, "spec": spec}))],
            pods,
            namespaces: BTreeMap::new(),
            pod_ranges: vec!["10.0.1.0/24".parse().unwrap()],
            aliases: [([10, 0, 2, 0].into(), [172, 18, 0, 3].into())].into(),
        })
    }

    #[test]
    fn a_node_without_isolated_pods_has_no_table() {
        let pods = vec![pod("db", false, &["10.0.2.2"]), pod("web", true, &["10.0.1.2"])];
        assert_eq!(compiled(pods, json!({})), None);
    }

    #[test]
    fn free_addresses_are_closed_only_while_an_isolated_pod_starts() {
        let closed = "ip daddr 10.0.1.0/24 drop";
        assert!(compiled(vec![pod("db", true, &[])], json!({})).unwrap().contains(closed));
        let pods = vec![pod("db", true, &["10.0.1.2"]), pod("web", true, &[])];
        assert!(!compiled(pods, json!({})).unwrap().contains(closed));
    }

    #[test]
    fn peers_and_ports_that_resolve_to_nothing_allow_nothing() {
        for rule in [
            json!({"from": [{"podSelector": {"matchLabels": {"app": "absent"}}}]}),
            json!({"from": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.0.0.0/x"]}}]}),
            json!({"from": [{"kindFromALaterVersion": {}}]}),
            json!({"from": [{"podSelector": {"matchExpressions": [{"key": "app", "operator": "Near"}]}}]}),
            json!({"ports": [{"port": 80, "protocol": "QUIC"}]}),
            json!({"ports": [{"port": "absent"}]}),
            json!({"ports": [{"port": "http", "protocol": "UDP"}]}),
        ] {
            let table = compiled(vec![pod("db", true, &["10.0.1.2"])], rule).unwrap();
            assert!(table.contains("chain ingress_policy_0 {\n}"), "{table}");
        }
    }

    #[test]
    fn an_alias_is_in_the_blocks_that_its_node_is_in() {
        let table = |block: Value| {
            compiled(vec![pod("db", true, &["10.0.1.2"])], json!({"from": [{"ipBlock": block}]})).unwrap()
        };
        assert!(table(json!({"cidr": "172.18.0.0/16"})).contains("ip saddr { 10.0.2.0 }"));
        let without_node = table(json!({"cidr": "0.0.0.0/0", "except": ["172.18.0.3/32"]}));
        assert!(without_node.contains("ip saddr != 10.0.2.0/32"), "{without_node}");
        assert!(!without_node.contains("{ 10.0.2.0 }"), "{without_node}");
    }

    #[test]
    fn a_named_port_is_resolved_in_each_family() {
        let pods =
            vec![pod("db", true, &["10.0.1.2", "fd00::2"]), pod("web", false, &["10.0.2.2", "fd00:1::2"])];
        let rule =
            json!({"from": [{"podSelector": {"matchLabels": {"app": "web"}}}], "ports": [{"port": "http"}]});
        let table = compiled(pods, rule).unwrap();
        assert!(table.contains("ip saddr { 10.0.2.2 } ip daddr . tcp dport { 10.0.1.2 . 8080 } accept"));
        assert!(table.contains("ip6 saddr { fd00:1::2 } ip6 daddr . tcp dport { fd00::2 . 8080 } accept"));
    }
}
