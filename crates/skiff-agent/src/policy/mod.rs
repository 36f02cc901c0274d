//! Enforces NetworkPolicy for this node's pods.

mod model;
mod rules;
mod sandboxes;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::Resource;
use skiff_spec::node::NodeSpec;

use self::model::{Endpoint, World};
use crate::controller::{Context, Controller};
use crate::directory_watch::DirectoryWatch;
use crate::events::{Warnings, uids};
use crate::object::{Object, items, text};
use crate::task::blocking;
use crate::{network, nft, nodes};

const TABLE: &str = "inet skiff_policy";

pub struct Enforcer {
    spec: &'static NodeSpec,
    /// The table as last applied, absent ones included. Unknown at first: an earlier agent may have left one.
    applied: Option<Option<String>>,
    sandboxes: DirectoryWatch,
    warnings: Warnings,
}

impl Controller for Enforcer {
    const NAME: &str = "network policy";

    async fn reconcile(&mut self, context: &mut Context) -> Result<()> {
        let policies = context.list::<NetworkPolicy>().await?;
        self.warnings.retain(uids(&policies));
        let table = if policies.is_empty() {
            self.sandboxes.stop();
            None
        } else {
            if let Err(error) = self.sandboxes.start(Path::new(sandboxes::RESULT_DIR), &context.trigger) {
                tracing::warn!("new pods wait longer for their rules: {error:#}");
            }
            self.compile(context, policies.clone()).await?
        };
        if self.applied.as_ref() == Some(&table) {
            return Ok(());
        }
        if let Err(error) = nft::replace_table(TABLE, table.as_deref()).await {
            let message = format!("nftables fails on {}; see the agent's log", self.spec.name);
            for policy in &policies {
                self.warnings.record(&context.client, &policy.object_ref(&()), "NotEnforced", &message).await;
            }
            return Err(error).context("policies are not enforced");
        }
        self.applied = Some(table);
        Ok(())
    }
}

impl Enforcer {
    pub fn new(spec: &'static NodeSpec) -> Self {
        Self { spec, applied: None, sandboxes: DirectoryWatch::default(), warnings: Warnings::default() }
    }

    async fn compile(
        &self,
        context: &mut Context,
        policies: Vec<Arc<NetworkPolicy>>,
    ) -> Result<Option<String>> {
        let mut pods = context.list::<Pod>().await?;
        pods.retain(|pod| pod.spec.as_ref().and_then(|spec| spec.host_network) != Some(true));
        let namespaces = context.list::<Namespace>().await?;
        let nodes = context.list::<Node>().await?;
        let spec = self.spec;
        // With many pods and policies this takes long enough to hold up the other controllers.
        blocking(move || {
            let owners = sandboxes::owners()?;
            Ok(rules::compile(&World {
                policies,
                pods: pods.into_iter().map(|pod| endpoint(pod, &spec.name, &owners)).collect(),
                namespaces: namespaces.into_iter().map(|object| (object.name().to_owned(), object)).collect(),
                pod_ranges: nodes::pod_ranges(nodes::own(&nodes, spec)?),
                aliases: network::aliases(spec, &nodes),
            }))
        })
        .await
    }
}

fn endpoint(object: Arc<Pod>, own_name: &str, owners: &HashMap<IpAddr, String>) -> Endpoint {
    // The runtime knows a static pod by the hash of its manifest.
    let uid = object.annotation("kubernetes.io/config.mirror").or(object.metadata.uid.as_deref());
    let reported =
        items(&object.status, |status| &status.pod_ips).iter().filter_map(|entry| entry.ip.parse().ok());
    let assigned =
        owners.iter().filter(|(_, owner)| Some(owner.as_str()) == uid).map(|(address, _)| *address);
    let addresses = reported.filter(|address| !owners.contains_key(address)).chain(assigned).collect();
    Endpoint { local: text(&object.spec, |spec| &spec.node_name) == own_name, addresses, object }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::informer::received;

    #[test]
    fn the_runtime_knows_better_than_a_stale_status() {
        let pod = json!({"metadata": {"uid": "a"}, "status": {"podIPs": [{"ip": "10.0.0.2"}]}});
        let (old, new) = (IpAddr::from([10, 0, 0, 2]), IpAddr::from([10, 0, 0, 3]));
        let addresses = |owners| endpoint(received(pod.clone()), "node", &owners).addresses;
        assert_eq!(addresses(HashMap::new()), [old]);
        assert_eq!(addresses([(old, "b".to_owned()), (new, "a".to_owned())].into()), [new]);
    }
}
