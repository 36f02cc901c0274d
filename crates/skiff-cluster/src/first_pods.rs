//! The first pods of the system's DaemonSets and of CoreDNS.
//!
//! The kubelets can run pods two seconds before the controller manager can make any. So these are made from their
//! workloads' templates, and are stored ahead of the workloads, whose controllers then adopt them.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skiff_image::Digest;
use skiff_kube::Client;
use skiff_kube::object::{name, namespace};
use skiff_spec::plan::{NodePlan, NodeSize};

use crate::bootstrap::FIELD_MANAGER;
use crate::readiness::{exists, is_ready};
use crate::wait::Waiter;

/// The API server stores this one last.
const PRIORITY_CLASS: &str = "/apis/scheduling.k8s.io/v1/priorityclasses/system-cluster-critical";

pub fn is_workload(object: &Value) -> bool {
    object["kind"] == "DaemonSet" || object["kind"] == "Deployment"
}

impl Waiter<'_> {
    /// Stores `workloads`. A first pod that is refused is left to its controller, which then says why.
    pub fn start_workloads(&mut self, client: &Client, workloads: Vec<Value>) -> Result<()> {
        let plan = &self.cluster.record.plan;
        let first = plan.control_planes().next().context("the cluster has no control plane")?;
        // On a node that the user has made small, only the scheduler knows whether CoreDNS fits.
        let takes_dns = !plan.networking.disable_default_cni && first.size == NodeSize::default();
        self.for_object("the system's priority classes", client, PRIORITY_CLASS, exists)?;
        let (daemons, deployments): (Vec<_>, _) =
            workloads.into_iter().partition(|workload| workload["kind"] == "DaemonSet");
        for daemon in &daemons {
            // The controller takes a pod with this label for one of the present template.
            let mut template = daemon["spec"]["template"].clone();
            template["metadata"]["labels"]["pod-template-generation"] = "1".into();
            plan.kubernetes_nodes().for_each(|node| self.make_pod(client, daemon, &template, node));
            self.store(client, daemon)?;
        }
        for deployment in &deployments {
            if takes_dns {
                // A kubelet that gets a pod before it has a network backs off.
                let path = format!("/api/v1/nodes/{}", first.name);
                self.for_object(&format!("{} to be Ready", first.name), client, &path, is_ready)?;
                let set = replica_set(deployment);
                self.make_pod(client, &set, &set["spec"]["template"], first);
                self.store(client, &set)?;
            }
            self.store(client, deployment)?;
        }
        Ok(())
    }

    fn make_pod(&self, client: &Client, owner: &Value, template: &Value, node: &NodePlan) {
        let mut pod = template.clone();
        pod["metadata"]["generateName"] = format!("{}-", name(owner)).into();
        pod["spec"]["nodeName"] = node.name.as_str().into();
        if let Err(error) = client.create(&format!("/api/v1/namespaces/{}/pods", namespace(owner)), &pod) {
            self.reporter.debug(1, &format!("{error:#}"));
        }
    }

    fn store(&mut self, client: &Client, object: &Value) -> Result<()> {
        self.until(&format!("{} to be accepted", name(object)), || {
            client.apply(object, FIELD_MANAGER).map(drop)
        })
    }
}

/// A Deployment takes any ReplicaSet with its template for its own, whatever the hash.
fn replica_set(deployment: &Value) -> Value {
    let mut spec = json!({});
    for field in ["replicas", "selector", "template"] {
        spec[field] = deployment["spec"][field].clone();
    }
    let hash: String = Digest::of(spec["template"].to_string().as_bytes()).hex().chars().take(10).collect();
    spec["selector"]["matchLabels"]["pod-template-hash"] = hash.as_str().into();
    spec["template"]["metadata"]["labels"]["pod-template-hash"] = hash.as_str().into();
    let metadata = json!({
        "name": format!("{}-{hash}", name(deployment)),
        "namespace": namespace(deployment),
        "labels": spec["template"]["metadata"]["labels"],
    });
    json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec})
}
