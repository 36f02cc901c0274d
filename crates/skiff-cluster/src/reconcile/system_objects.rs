//! What skiff adds to the cluster that kubeadm made: its agents' rights, the default storage and the pod network.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};
use skiff_kube::ApiError;
use skiff_kube::blocking::Client;
use skiff_spec::yaml;

use super::{Reconcile, released};
use crate::dns;
use crate::objects::KUBE_SYSTEM;
use crate::operation::Operation;

const FIELD_MANAGER: &str = "skiff";
const AGENT: &str = include_str!("../../manifests/agent.yaml");
const FIRST_PODS: &str = include_str!("../../manifests/first-pods.yaml");
const KINDNET: &str = include_str!("../../manifests/kindnet.yaml");
const NOT_FOR_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The kinds in [`AGENT`] that are the user's to change or delete once the cluster is made.
const USERS_KINDS: [&str; 2] = ["Namespace", "StorageClass"];

/// Gives a cluster that an earlier skiff may have made what this one's nodes need.
pub fn update(run: &mut Reconcile<'_>) -> Result<()> {
    if run.is_founding() {
        return Ok(());
    }
    let op = &run.op;
    grant_agents(op)?;
    op.until("kubeadm's objects to be complete", || released::complete_objects(op.cluster, op.client()?))
}

pub fn grant_agents(op: &Operation<'_>) -> Result<()> {
    let mut objects = yaml::parse_all(AGENT)?;
    objects.retain(|object| !USERS_KINDS.iter().any(|kind| object["kind"] == *kind));
    apply(op, objects)
}

pub fn install(run: &mut Reconcile<'_>) -> Result<()> {
    let (op, client) = (&run.op, run.op.client()?);
    let plan = &op.cluster.record.plan;
    apply(op, yaml::parse_all(FIRST_PODS)?)?;
    // CoreDNS cannot start before the pod network is there, so it never reads the earlier Corefile.
    op.until("CoreDNS's configuration", || dns::fit_corefile(client))?;
    let mut objects = yaml::parse_all(AGENT)?;
    if plan.networking.in_daemon_set && !plan.networking.disable_default_cni {
        let status = op.for_boot(&op.cluster.first_control_plane()?.name)?;
        let facts = status.facts.context("the control plane reported nothing")?;
        let mut kindnet = yaml::parse(KINDNET)?;
        kindnet["spec"]["template"]["spec"]["containers"][0]["image"] = facts.images.pause.into();
        objects.push(kindnet);
    }
    apply(op, objects)?;
    // As in kind, a lone node is where load balancers send their traffic.
    if let [lone] = plan.nodes.as_slice() {
        let patch = json!({"metadata": {"labels": {NOT_FOR_LOAD_BALANCERS: null}}});
        op.until("the node's labels", || client.all::<Node>().merge_patch(&lone.name, patch.clone()))?;
    }
    run.op.cluster.record.dns = op.until("the DNS Service", || dns::probe(op.cluster, client))?;
    Ok(())
}

/// Deletes what [`install`] has made for the first pods' sake.
pub fn remove_scaffolding(run: &mut Reconcile<'_>) -> Result<()> {
    if !run.is_founding() {
        return Ok(());
    }
    for object in yaml::parse_all(FIRST_PODS)? {
        let object: DynamicObject = serde_json::from_value(object)?;
        let name = object.name_any();
        run.op.until(&format!("{name} to be gone"), || run.op.client()?.api_of(&object)?.delete(&name))?;
    }
    Ok(())
}

/// Has the pod network's DaemonSet, unless the user has deleted it, run on the image `pause`.
pub fn set_network_image(client: &Client, pause: &str) -> Result<()> {
    let pod = json!({"containers": [{"name": "kindnet-cni", "image": pause}]});
    let patch = Patch::Strategic(json!({"spec": {"template": {"spec": pod}}}));
    let patched =
        client.namespaced::<DaemonSet>(KUBE_SYSTEM).patch("kindnet", &PatchParams::default(), &patch);
    ApiError::allow(ApiError::NOT_FOUND, patched)?;
    Ok(())
}

fn apply(op: &Operation<'_>, objects: Vec<Value>) -> Result<()> {
    for object in objects {
        let object: DynamicObject = serde_json::from_value(object)?;
        op.until(&format!("{} to be accepted", object.name_any()), || {
            op.client()?.apply(&object, FIELD_MANAGER)
        })?;
    }
    Ok(())
}
