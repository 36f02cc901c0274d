//! What can be said of a plan's kubeadm patches before any node exists.

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde_json::Value;

use super::patch::{Selector, read_merge};
use super::{Documents, Target, Version, args, base};
use crate::node::Facts;
use crate::plan::{KubeadmPatches, NodePlan, Plan, ProviderKind, names};
use crate::problems::nearest;

/// Applies every node's patches to made-up facts. Returns a warning for each patch that has no effect.
pub fn check(plan: &Plan, kubernetes_version: &str) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for node in plan.kubernetes_nodes() {
        let facts = Facts {
            kubernetes_version: version_in_tag(node).unwrap_or(kubernetes_version).to_owned(),
            addresses: vec![plan.networking.api_server_address],
            ..Facts::default()
        };
        let target = Target::new(plan, node, ProviderKind::Native, &facts)?;
        let generated = base::documents(target)?;
        let (patched, undone) = target.documents()?;
        for warning in undone {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        if target.is_first() {
            check_pod_subnets(plan, &patched.cluster)?;
            for (name, selector) in selectors(&plan.kubeadm_patches)? {
                warnings.extend(mismatch(target, &selector, &generated).map(|why| format!("{name} {why}")));
            }
        }
        for (name, selector) in selectors(&node.kubeadm_patches)? {
            let why = mismatch(target, &selector, &generated).or_else(|| unused_on_node(target, &selector));
            warnings.extend(why.map(|why| format!("{name} of node {} {why}", node.name)));
        }
        let registration = &target.setup(&patched)["nodeRegistration"];
        check_labels(registration).with_context(|| format!("in the `node-labels` of node {}", node.name))?;
    }
    Ok(warnings)
}

/// The version of a node whose image is named as `kindest/node:v1.36.1` is, with or without a digest.
fn version_in_tag(node: &NodePlan) -> Option<&str> {
    let (_, tag) = node.image.as_deref()?.split('@').next()?.rsplit_once(':')?;
    (tag.starts_with('v') && tag.parse::<Version>().is_ok()).then_some(tag)
}

/// Each patch, by the name that messages call it.
fn selectors(patches: &KubeadmPatches) -> Result<Vec<(String, Selector)>> {
    let mut all = Vec::new();
    for (index, text) in patches.merge.iter().enumerate() {
        let name = format!("kubeadmConfigPatches[{index}]");
        all.extend(read_merge(text)?.iter().map(|patch| (name.clone(), Selector::of(patch))));
    }
    for (index, patch) in patches.json6902.iter().enumerate() {
        all.push((format!("kubeadmConfigPatchesJSON6902[{index}]"), Selector::of_json(patch)));
    }
    Ok(all)
}

fn mismatch(target: Target<'_>, selector: &Selector, generated: &Documents) -> Option<String> {
    if generated.all().any(|document| selector.matches(document)) {
        return None;
    }
    let Selector { kind, api_version } = selector;
    let present: Vec<Selector> = generated.all().map(Selector::of).collect();
    let kinds: Vec<&str> = present.iter().map(|document| document.kind.as_str()).collect();
    let why = match present.iter().find(|document| document.kind == *kind) {
        Some(document) => format!(
            "it is for {api_version}, and the {kind} of Kubernetes {} is {}; without `apiVersion` it matches both",
            target.facts.kubernetes_version, document.api_version
        ),
        None if kind.is_empty() => format!("it has no `kind`; add one of {}", kinds.join(", ")),
        None if kind == "KubeProxyConfiguration" => "`kubeProxyMode` is none".to_owned(),
        None => format!("no document has the kind {kind:?}; did you mean {}?", nearest(kind, &kinds)?),
    };
    Some(format!("matches nothing: {why}"))
}

/// The first control plane reads every document but the JoinConfiguration, and other nodes only that one.
fn unused_on_node(target: Target<'_>, Selector { kind, .. }: &Selector) -> Option<String> {
    let why = match (target.is_first(), kind.as_str()) {
        (true, "JoinConfiguration") => {
            "the first control plane does not join; patch InitConfiguration".to_owned()
        }
        (true, _) | (false, "JoinConfiguration") => return None,
        (false, "InitConfiguration") => "this node joins the cluster; patch JoinConfiguration".to_owned(),
        (false, _) => {
            format!("all nodes use the first control plane's {kind}; move the patch to the top level")
        }
    };
    Some(format!("has no effect: {why}"))
}

fn check_labels(registration: &Value) -> Result<()> {
    let labels = args::get(&registration["kubeletExtraArgs"], "node-labels").unwrap_or_default();
    labels.split(',').filter(|label| !label.is_empty()).try_for_each(|label| {
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        names::check_label(key.trim(), value.trim())
    })
}

/// Each node takes one slice of each pod subnet, and a node that gets none never becomes Ready.
fn check_pod_subnets(plan: &Plan, cluster: &Value) -> Result<()> {
    /// The controller manager splits a subnet into at most 2^16 slices.
    const MAX_SLICE_BITS: u8 = 16;
    let flag = |name: &str| args::get(&cluster["controllerManager"]["extraArgs"], name);
    if flag("allocate-node-cidrs").is_some_and(|value| value == "false") {
        return Ok(());
    }
    // Another network plugin may hand out addresses by itself; kubeadm then still wants room for one slice.
    let nodes = if plan.networking.disable_default_cni { 1 } else { plan.kubernetes_nodes().count() };
    let subnets = cluster["networking"]["podSubnet"].as_str().unwrap_or_default();
    for subnet in subnets.split(',').filter_map(|subnet| subnet.parse::<IpNet>().ok()) {
        let (family, default) = if subnet.addr().is_ipv4() { ("ipv4", 24) } else { ("ipv6", 64) };
        let slice = flag(&format!("node-cidr-mask-size-{family}")).or_else(|| flag("node-cidr-mask-size"));
        let slice: u8 = slice.and_then(|slice| slice.parse().ok()).unwrap_or(default);
        let shortest = slice.saturating_sub(MAX_SLICE_BITS);
        let longest = u32::from(slice).saturating_sub(nodes.next_power_of_two().ilog2());
        ensure!(
            (u32::from(shortest)..=longest).contains(&subnet.prefix_len().into()),
            "`podSubnet` {subnet} cannot be split into a /{slice} for each of {nodes} node(s); \
             use a prefix from /{shortest} to /{longest}"
        );
    }
    Ok(())
}
