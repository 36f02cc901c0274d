//! The parts of NetworkPolicies, pods and namespaces that decide what traffic is allowed.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;
use skiff_kube::{object, selector};
use skiff_spec::plan::Protocol;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Direction {
    Ingress,
    Egress,
}

#[derive(Debug)]
pub struct Policy {
    pub namespace: String,
    pub spec: PolicySpec,
}

impl Policy {
    /// Whether `pod` may use only the connections that policies allow in `direction`.
    pub fn isolates(&self, pod: &Pod, direction: Direction) -> bool {
        self.spec.policy_types.contains(&direction)
            && object::namespace(&pod.object) == self.namespace
            && selector::matches(&self.spec.pod_selector, &pod.object)
    }

    pub fn rules(&self, direction: Direction) -> &[Rule] {
        match direction {
            Direction::Ingress => &self.spec.ingress,
            Direction::Egress => &self.spec.egress,
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicySpec {
    pod_selector: Value,
    policy_types: Vec<Direction>,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Rule {
    /// Empty: everybody.
    #[serde(alias = "from", alias = "to")]
    pub peers: Vec<Peer>,
    /// Empty: all traffic.
    pub ports: Vec<Port>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Peer {
    pod_selector: Option<Value>,
    namespace_selector: Option<Value>,
    pub ip_block: Option<IpBlock>,
}

impl Peer {
    /// Whether this peer, in a policy of the namespace `home`, selects `pod`.
    pub fn selects(&self, pod: &Pod, home: &str, namespaces: &BTreeMap<String, Arc<Value>>) -> bool {
        let namespace = object::namespace(&pod.object);
        let in_namespace = match &self.namespace_selector {
            Some(wanted) => namespaces.get(namespace).is_some_and(|found| selector::matches(wanted, found)),
            None => self.pod_selector.is_some() && namespace == home,
        };
        in_namespace && self.pod_selector.as_ref().is_none_or(|wanted| selector::matches(wanted, &pod.object))
    }
}

/// The ranges stay text here: the API server accepts spellings, such as leading zeros, that have no one meaning.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct IpBlock {
    cidr: String,
    except: Vec<String>,
}

impl IpBlock {
    /// The range and its exceptions. A block that cannot be read allows nothing.
    pub fn ranges(&self) -> Option<(IpNet, Vec<IpNet>)> {
        let parse = |text: &String| text.parse::<IpNet>().ok().map(|range| range.trunc());
        let range = parse(&self.cidr)?;
        let mut except = self.except.iter().map(parse).collect::<Option<Vec<_>>>()?;
        except.retain(|hole| range.contains(hole));
        Some((range, except))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Port {
    pub protocol: Protocol,
    pub port: Option<PortId>,
    pub end_port: Option<u16>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum PortId {
    Number(u16),
    Name(String),
}

/// A live pod on the pod network.
#[derive(Debug, Default)]
pub struct Pod {
    pub object: Arc<Value>,
    /// It runs on this node.
    pub local: bool,
    /// Empty until it has a sandbox.
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<ContainerPort>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ContainerPort {
    pub name: String,
    pub protocol: Protocol,
    pub container_port: u16,
}

/// All that a node's rules are made from.
#[derive(Debug, Default)]
pub struct World {
    pub policies: Vec<Policy>,
    pub pods: Vec<Pod>,
    pub namespaces: BTreeMap<String, Arc<Value>>,
    /// Where this node's pods get their addresses.
    pub pod_ranges: Vec<IpNet>,
    /// Addresses that stand for a node's, and count as that one in an `ipBlock`.
    pub aliases: BTreeMap<IpAddr, IpAddr>,
}
