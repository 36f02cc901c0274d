//! Enforces NetworkPolicy for this node's pods.

mod model;
mod rules;
mod sandboxes;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use serde::Deserialize;
use serde_json::Value;
use skiff_kube::object::{annotation, array, name, namespace, text, uid};

use self::model::{ContainerPort, Pod, Policy, PolicySpec, World};
use crate::controller::{Context, Controller, log};
use crate::directory_watch::DirectoryWatch;
use crate::events::Warnings;
use crate::network;
use crate::nft;
use crate::nodes;
use crate::paths::{LIVE_PODS, NAMESPACES, NODES, POLICIES};

const TABLE: &str = "inet skiff_policy";

#[derive(Default)]
pub struct Enforcer {
    /// The table as last applied, absent ones included. Unknown at first: an earlier agent may have left one.
    applied: Option<Option<String>>,
    sandboxes: Option<DirectoryWatch>,
    warnings: Warnings,
}

impl Controller for Enforcer {
    fn name(&self) -> &'static str {
        "network policy"
    }

    fn reconcile(&mut self, context: &mut Context<'_>) -> Result<()> {
        let [policies] = context.watch([POLICIES])?;
        let table = if policies.is_empty() {
            self.sandboxes = None;
            None
        } else {
            let results = Path::new(sandboxes::RESULT_DIR);
            if let Err(error) = DirectoryWatch::ensure(&mut self.sandboxes, results, &context.waker) {
                log(format_args!("new pods wait longer for their rules: {error:#}"));
            }
            rules::compile(&observe(context, &policies)?)
        };
        if self.applied.as_ref() != Some(&table) {
            if let Err(error) = nft::replace_table(TABLE, table.as_deref()) {
                self.warnings.forget_all_but(&policies);
                for policy in &policies {
                    let warning = (
                        "NotEnforced",
                        format!("nftables fails on {}; see the agent's log", context.spec.name),
                    );
                    self.warnings.say(
                        context.client,
                        ("networking.k8s.io/v1", "NetworkPolicy"),
                        policy,
                        [warning],
                    );
                }
                return Err(error.context("policies are not enforced"));
            }
            self.applied = Some(table);
        }
        Ok(())
    }
}

fn observe(context: &mut Context<'_>, policies: &[Arc<Value>]) -> Result<World> {
    let [pods, namespaces, nodes] = context.watch([LIVE_PODS, NAMESPACES, NODES])?;
    let own_name = &context.spec.name;
    let owners = sandboxes::owners();
    let networked = pods.into_iter().filter(|pod| pod["spec"]["hostNetwork"] != true);
    Ok(World {
        policies: policies.iter().map(|policy| read_policy(policy)).collect::<Result<_>>()?,
        pods: networked.map(|pod| read_pod(pod, own_name, &owners)).collect(),
        namespaces: namespaces.into_iter().map(|object| (name(&object).to_owned(), object)).collect(),
        pod_ranges: nodes::pod_ranges(nodes::own(&nodes, own_name)?),
        aliases: network::aliases(context.spec, &nodes),
    })
}

fn read_policy(policy: &Value) -> Result<Policy> {
    let spec = PolicySpec::deserialize(&policy["spec"])
        .with_context(|| format!("cannot read the NetworkPolicy {}/{}", namespace(policy), name(policy)))?;
    Ok(Policy { namespace: namespace(policy).to_owned(), spec })
}

fn read_pod(object: Arc<Value>, own_name: &str, owners: &HashMap<IpAddr, String>) -> Pod {
    // The runtime knows a static pod by the hash of its manifest.
    let uid = annotation(&object, "kubernetes.io/config.mirror").unwrap_or(uid(&object));
    let reported =
        array(&object, "/status/podIPs").iter().filter_map(|entry| text(entry, "/ip").parse().ok());
    let assigned = owners.iter().filter(|(_, owner)| *owner == uid).map(|(address, _)| *address);
    let addresses = reported.filter(|address| !owners.contains_key(address)).chain(assigned).collect();

    let containers = array(&object, "/spec/containers").iter().chain(array(&object, "/spec/initContainers"));
    let ports = containers.flat_map(|container| array(container, "/ports"));
    let ports = ports.filter_map(|port| ContainerPort::deserialize(port).ok()).collect();
    Pod { local: text(&object, "/spec/nodeName") == own_name, addresses, ports, object }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_runtime_knows_better_than_a_stale_status() {
        let pod = json!({"metadata": {"uid": "a"}, "status": {"podIPs": [{"ip": "10.0.0.2"}]}});
        let (old, new) = (IpAddr::from([10, 0, 0, 2]), IpAddr::from([10, 0, 0, 3]));
        let addresses = |owners| read_pod(pod.clone().into(), "node", &owners).addresses;
        assert_eq!(addresses(HashMap::new()), [old]);
        assert_eq!(addresses([(old, "b".to_owned()), (new, "a".to_owned())].into()), [new]);
    }
}
