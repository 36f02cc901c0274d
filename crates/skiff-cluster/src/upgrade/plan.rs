//! Which node goes to which version, in which order, within Kubernetes' version skew policy.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use skiff_process::Reporter;
use skiff_process::parallel::map_in_parallel;
use skiff_provider::{ImageRequest, NodeImage};
use skiff_spec::plan::Role;
use skiff_spec::stack::{self, Stack};

use crate::Cluster;

/// How many minor versions a kubelet may be behind the newest API server.
const KUBELET_SKEW: u32 = 3;

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Else the version in the tag of `image`, else the one that the cluster has.
    pub kubernetes_version: Option<String>,
    /// The image for that version, in place of the one that skiff would choose.
    pub image: Option<String>,
    /// The nodes to upgrade; all if it is empty.
    pub nodes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    pub node: String,
    pub role: Role,
    pub from: String,
    pub to: String,
    /// Whether the node runs `kubeadm upgrade apply`, and not `kubeadm upgrade node`.
    pub applies: bool,
}

/// A node as it is now.
#[derive(Debug, Clone)]
struct Present {
    name: String,
    role: Role,
    version: String,
    is_chosen: bool,
    /// It has the very image that the upgrade ends with.
    is_current: bool,
}

/// Changes nothing in the cluster. It gets an image only to tell whether a node of the same version already has it.
pub fn plan(cluster: &Cluster, options: &Options, reporter: &dyn Reporter) -> Result<Vec<Step>> {
    let images = super::present_images(cluster)?;
    options.nodes.iter().try_for_each(|name| cluster.planned_node(name).map(|_| ()))?;
    let mut nodes = map_in_parallel(&cluster.record.plan.nodes, |node| {
        Ok(Present {
            name: node.name.clone(),
            role: node.role,
            version: version_of(cluster, &node.name)?,
            is_chosen: options.nodes.is_empty() || options.nodes.contains(&node.name),
            is_current: false,
        })
    })?;
    let target = target(cluster, options, &nodes)?;
    // A refusal comes before any download.
    steps(&nodes, &target)?;
    if nodes.iter().any(|node| node.version == target) {
        let image = image(cluster, options.image.as_ref(), &target, reporter)?;
        for node in &mut nodes {
            node.is_current = images.get(&node.name).is_some_and(|present| present.id == image.id);
        }
    }
    steps(&nodes, &target)
}

pub(super) fn image(
    cluster: &Cluster,
    reference: Option<&String>,
    version: &str,
    reporter: &dyn Reporter,
) -> Result<NodeImage> {
    let request =
        ImageRequest { reference: reference.cloned(), kubernetes_version: Some(version.to_owned()) };
    cluster.provider().ensure_image(&request, reporter)
}

fn target(cluster: &Cluster, options: &Options, nodes: &[Present]) -> Result<String> {
    if let Some(version) = &options.kubernetes_version {
        return stack::exact_version(Some(version));
    }
    if let Some(image) = &options.image {
        let tag = image.parse::<skiff_image::Reference>()?.tag.filter(|tag| stack::minor_of(tag).is_some());
        let tag =
            tag.with_context(|| format!("the tag of {image} is no version; add --kubernetes-version"))?;
        return stack::exact_version(Some(&tag));
    }
    if let Some(image) = cluster.record.plan.nodes.iter().find_map(|node| node.image.as_ref()) {
        bail!(
            "the cluster runs on {image}, which you named; say what it goes to with --kubernetes-version or --image"
        );
    }
    let control_planes = nodes.iter().filter(|node| node.role == Role::ControlPlane);
    let newest =
        control_planes.max_by_key(|node| order(&node.version)).context("the cluster has no control plane")?;
    Ok(newest.version.clone())
}

/// The version of the node's image, whether or not the node runs.
fn version_of(cluster: &Cluster, node: &str) -> Result<String> {
    let (mut archive, mut version) = (Vec::new(), String::new());
    cluster.provider().copy_out(node, "/kind/version", &mut archive)?;
    let mut archive = tar::Archive::new(archive.as_slice());
    archive.entries()?.next().context("its image has no /kind/version")??.read_to_string(&mut version)?;
    stack::supported_minor(version.trim()).with_context(|| format!("cannot tell the version of {node}"))?;
    Ok(version.trim().to_owned())
}

pub(super) fn oldest_control_plane(cluster: &Cluster) -> Result<String> {
    let versions = map_in_parallel(cluster.record.plan.control_planes(), |node| {
        Ok((order(&version_of(cluster, &node.name)?), node.name.clone()))
    })?;
    Ok(versions.into_iter().min().context("the cluster has no control plane")?.1)
}

fn minor(version: &str) -> u32 {
    stack::minor_of(version).unwrap_or_default()
}

/// Sorts as versions do: by minor, by patch, and a release after its candidates.
fn order(version: &str) -> (u32, u32, bool) {
    let patch = version.splitn(3, '.').nth(2).unwrap_or_default();
    let number = patch.split(['-', '+']).next().and_then(|number| number.parse().ok());
    (minor(version), number.unwrap_or_default(), !patch.contains('-'))
}

/// `nodes` are in the order of a cluster's plan, which has the control planes first.
fn steps(nodes: &[Present], target: &str) -> Result<Vec<Step>> {
    let chosen = || nodes.iter().filter(|node| node.is_chosen && node.role != Role::LoadBalancer);
    if let Some(Present { name, version, .. }) = chosen().find(|node| order(&node.version) > order(target)) {
        bail!(
            "{name} runs {version}, so {target} would be a downgrade. kubeadm has none, because an older control plane may not read what a newer one has stored; restore a snapshot from before the upgrade, or create a new cluster"
        );
    }
    let moving = chosen().filter(|node| node.role == Role::ControlPlane).map(|node| minor(&node.version) + 1);
    let first = moving.min().unwrap_or(u32::MAX).min(minor(target));
    let oldest = Stack::all().iter().map(Stack::minor).min().unwrap_or_default();
    ensure!(
        first >= oldest,
        "skiff upgrades to 1.{oldest} or later, one minor version at a time, and the next is 1.{first}"
    );

    let (mut nodes, mut steps) = (nodes.to_vec(), Vec::new());
    for round in first..=minor(target) {
        let is_last = round == minor(target);
        let to = if is_last { target.to_owned() } else { stack::exact_version(Some(&format!("1.{round}")))? };
        let moves = |node: &Present| {
            let is_due = if is_last { !node.is_current } else { minor(&node.version) < round };
            // The load balancer has no version that matters, so it moves only once.
            node.is_chosen && is_due && (is_last || node.role != Role::LoadBalancer)
        };
        let has_it = |node: &Present| {
            node.role == Role::ControlPlane && !moves(node) && order(&node.version) >= order(&to)
        };
        let mut is_applied = nodes.iter().any(has_it);
        for node in nodes.iter_mut().filter(|node| moves(node)) {
            let applies = node.role == Role::ControlPlane && !std::mem::replace(&mut is_applied, true);
            let from = std::mem::replace(&mut node.version, to.clone());
            steps.push(Step { node: node.name.clone(), role: node.role, from, to: to.clone(), applies });
        }
        check_skew(&nodes)?;
    }
    Ok(steps)
}

fn check_skew(nodes: &[Present]) -> Result<()> {
    for server in nodes.iter().filter(|node| node.role == Role::ControlPlane) {
        for other in nodes.iter().filter(|node| node.role != Role::LoadBalancer) {
            let both = format!(
                "{} would run {} while {} runs {}",
                other.name, other.version, server.name, server.version
            );
            let (own, theirs) = (minor(&other.version), minor(&server.version));
            if other.role == Role::ControlPlane {
                ensure!(
                    own <= theirs + 1,
                    "{both}, and control planes may differ by one minor version; add {} to --nodes",
                    server.name
                );
            } else {
                ensure!(
                    own <= theirs,
                    "{both}, and a kubelet may not be newer than an API server; add {} to --nodes",
                    server.name
                );
                ensure!(
                    own + KUBELET_SKEW >= theirs,
                    "{both}, and a kubelet may be {KUBELET_SKEW} minor versions behind at most; add {} to --nodes",
                    other.name
                );
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Nodes such as `c1=v1.31.4`: `c` is a control plane and `l` the load balancer. A leading `-` leaves one out.
    fn nodes(text: &str) -> Vec<Present> {
        let node = |word: &str| {
            let (name, version) = word.trim_start_matches('-').split_once('=').unwrap();
            let role = match &name[..1] {
                "c" => Role::ControlPlane,
                "l" => Role::LoadBalancer,
                _ => Role::Worker,
            };
            let is_chosen = !word.starts_with('-');
            Present { name: name.into(), role, version: version.into(), is_chosen, is_current: false }
        };
        text.split(' ').map(node).collect()
    }

    fn shown(nodes: &[Present], target: &str) -> String {
        let show =
            |step: Step| format!("{}{}:{}", step.node, if step.applies { "!" } else { "" }, minor(&step.to));
        steps(nodes, target)
            .map_or_else(|error| error.to_string(), |it| Vec::from_iter(it.into_iter().map(show)).join(" "))
    }

    #[test]
    fn control_planes_go_first_and_one_minor_at_a_time() {
        let all = nodes("c1=v1.31.4 c2=v1.31.4 w=v1.31.4 l=v1.31.4");
        assert_eq!(shown(&all, "v1.33.4"), "c1!:32 c2:32 w:32 c1!:33 c2:33 w:33 l:33");
    }

    #[test]
    fn a_mixed_cluster_catches_up() {
        assert_eq!(shown(&nodes("c=v1.31.4 -w=v1.31.4"), "v1.34.3"), "c!:32 c!:33 c!:34");
        let mut mixed = nodes("c1=v1.34.3 c2=v1.33.4 w=v1.31.4");
        mixed[0].is_current = true;
        assert_eq!(shown(&mixed, "v1.34.3"), "c2:34 w:34");
        assert_eq!(shown(&nodes("-c=v1.34.3 w=v1.31.4"), "v1.33.4"), "w:33");
    }

    #[test]
    fn the_same_version_moves_only_nodes_with_another_image() {
        let mut all = nodes("c=v1.34.3 w=v1.34.3");
        assert_eq!(shown(&all, "v1.34.3"), "c!:34 w:34");
        all.iter_mut().for_each(|node| node.is_current = true);
        assert_eq!(shown(&all, "v1.34.3"), "");
    }

    #[test]
    fn what_breaks_the_skew_policy_is_refused_with_the_reason() {
        for (present, target, reason) in [
            ("c=v1.34.3", "v1.33.4", "would be a downgrade"),
            ("c=v1.34.11", "v1.34.3", "would be a downgrade"),
            ("c=v1.34.0", "v1.34.0-rc.1", "would be a downgrade"),
            ("-c=v1.33.4 w=v1.33.4", "v1.34.3", "newer than an API server; add c to --nodes"),
            ("c1=v1.31.4 -c2=v1.31.4", "v1.33.4", "differ by one minor version; add c2"),
            ("c=v1.31.4 -w=v1.31.4", "v1.35.8", "behind at most; add w"),
            ("c=v1.29.2", "v1.34.3", "the next is 1.30"),
        ] {
            let said = shown(&nodes(present), target);
            assert!(said.contains(reason), "{present} to {target}: {said}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_plan_skips_a_minor_of_a_control_plane(
            minors in [31..35u32, 31..35, 31..35],
            chosen: [bool; 3],
            target in 31..38u32,
        ) {
            let mut all = nodes(&format!("c1=v1.{}.1 c2=v1.{}.1 w=v1.{}.1", minors[0], minors[1], minors[2]));
            all.iter_mut().zip(chosen).for_each(|(node, is_chosen)| node.is_chosen = is_chosen);
            for step in steps(&all, &format!("v1.{target}.2")).unwrap_or_default() {
                prop_assert!(order(&step.to) > order(&step.from));
                prop_assert!(step.role == Role::Worker || minor(&step.to) <= minor(&step.from) + 1);
            }
        }
    }
}
