//! Which pods a NetworkPolicy isolates, and which peers it names.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{ContainerPort, Namespace, Pod};
use k8s_openapi::api::networking::v1::{IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use crate::object::{Object, items};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Ingress,
    Egress,
}

/// A NetworkPolicy for one direction, with its selectors parsed.
#[derive(Debug)]
pub struct Policy<'a> {
    namespace: &'a str,
    pods: Option<Selector>,
    pub rules: Vec<Rule<'a>>,
}

impl<'a> Policy<'a> {
    /// `None` if `policy` does not restrict `direction`.
    pub fn new(policy: &'a NetworkPolicy, direction: Direction) -> Option<Self> {
        let (namespace, spec) = (policy.namespace_name(), policy.spec.as_ref()?);
        let rule = |peers: &'a Option<Vec<_>>, ports: &'a Option<Vec<_>>| Rule {
            peers: peers.iter().flatten().map(|peer| Peer::new(peer, namespace)).collect(),
            ports: ports.as_deref().unwrap_or_default(),
        };
        let (kind, rules) = match direction {
            Direction::Ingress => {
                ("Ingress", spec.ingress.iter().flatten().map(|one| rule(&one.from, &one.ports)).collect())
            }
            Direction::Egress => {
                ("Egress", spec.egress.iter().flatten().map(|one| rule(&one.to, &one.ports)).collect())
            }
        };
        let applies = spec.policy_types.iter().flatten().any(|listed| listed == kind);
        applies.then(|| Self { namespace, pods: selector(&spec.pod_selector), rules })
    }

    /// Whether `pod` may use only the connections that policies allow.
    pub fn isolates(&self, pod: &Endpoint) -> bool {
        pod.object.namespace_name() == self.namespace && matches(&self.pods, pod.object.labels())
    }
}

#[derive(Debug)]
pub struct Rule<'a> {
    /// Empty: everybody.
    pub peers: Vec<Peer<'a>>,
    /// Empty: all traffic.
    pub ports: &'a [NetworkPolicyPort],
}

#[derive(Debug)]
pub enum Peer<'a> {
    /// Pods of the policy's own namespace.
    PodsIn(&'a str, Option<Selector>),
    Pods {
        namespaces: Option<Selector>,
        pods: Option<Selector>,
    },
    /// A range and its exceptions.
    Block(IpNet, Vec<IpNet>),
    /// One that cannot be read, or is of a kind that a later Kubernetes has added.
    Nobody,
}

impl<'a> Peer<'a> {
    fn new(peer: &NetworkPolicyPeer, home: &'a str) -> Self {
        let pods = selector(&peer.pod_selector);
        match peer {
            NetworkPolicyPeer { ip_block: Some(block), .. } => Self::block(block).unwrap_or(Self::Nobody),
            NetworkPolicyPeer { namespace_selector: Some(_), .. } => {
                Self::Pods { namespaces: selector(&peer.namespace_selector), pods }
            }
            NetworkPolicyPeer { pod_selector: Some(_), .. } => Self::PodsIn(home, pods),
            _ => Self::Nobody,
        }
    }

    /// The API server accepts spellings, such as leading zeros, that have no one meaning. They are not read.
    fn block(block: &IPBlock) -> Option<Self> {
        let parse = |text: &String| text.parse::<IpNet>().ok().map(|range| range.trunc());
        let range = parse(&block.cidr)?;
        let mut except = block.except.iter().flatten().map(parse).collect::<Option<Vec<_>>>()?;
        except.retain(|hole| range.contains(hole));
        Some(Self::Block(range, except))
    }

    pub fn selects(&self, pod: &Endpoint, world: &World) -> bool {
        let namespace = pod.object.namespace_name();
        match self {
            Self::PodsIn(home, pods) => namespace == *home && matches(pods, pod.object.labels()),
            Self::Pods { namespaces, pods } => {
                world.namespaces.get(namespace).is_some_and(|found| matches(namespaces, found.labels()))
                    && matches(pods, pod.object.labels())
            }
            Self::Block(..) | Self::Nobody => false,
        }
    }
}

/// An absent selector matches everything. `None` for one with an unknown operator.
fn selector(written: &Option<LabelSelector>) -> Option<Selector> {
    written.clone().unwrap_or_default().try_into().ok()
}

/// A selector that could not be read matches nothing.
fn matches(selector: &Option<Selector>, labels: &BTreeMap<String, String>) -> bool {
    selector.as_ref().is_some_and(|selector| selector.matches(labels))
}

/// A live pod on the pod network.
#[derive(Debug)]
pub struct Endpoint {
    pub object: Arc<Pod>,
    /// It runs on this node.
    pub local: bool,
    /// Empty until it has a sandbox.
    pub addresses: Vec<IpAddr>,
}

impl Endpoint {
    pub fn ports(&self) -> impl Iterator<Item = &ContainerPort> {
        let containers = self.object.spec.iter().flat_map(|spec| &spec.containers);
        let all = containers.chain(items(&self.object.spec, |spec| &spec.init_containers));
        all.flat_map(|container| container.ports.iter().flatten())
    }
}

/// All that a node's rules are made from.
#[derive(Debug)]
pub struct World {
    pub policies: Vec<Arc<NetworkPolicy>>,
    pub pods: Vec<Endpoint>,
    pub namespaces: BTreeMap<String, Arc<Namespace>>,
    /// Where this node's pods get their addresses.
    pub pod_ranges: Vec<IpNet>,
    /// Addresses that stand for a node's, and count as that one in an `ipBlock`.
    pub aliases: BTreeMap<IpAddr, IpAddr>,
}
