//! The volumes whose data is on one node, and would go with it.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use skiff_kube::object::{array, name, text, uid};
use skiff_kube::{Client, selector};
use skiff_spec::plan::NodePlan;

use crate::Cluster;

const VOLUMES: &str = "/api/v1/persistentvolumes";

pub(crate) struct NodeVolume {
    name: String,
    /// The namespace and name of the claim that is bound to it.
    claim: Option<(String, String)>,
    /// Whether no other node can mount it.
    is_pinned: bool,
}

impl std::fmt::Display for NodeVolume {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.claim {
            Some((namespace, claim)) => write!(f, "claim {namespace}/{claim} (volume {})", self.name),
            None => write!(f, "volume {} (no claim)", self.name),
        }
    }
}

impl NodeVolume {
    /// Deletes the claim and the volume, which go once no pod uses them. One that other nodes have too stays.
    pub fn delete(&self, client: &Client) -> Result<()> {
        if !self.is_pinned {
            return Ok(());
        }
        if let Some((namespace, claim)) = &self.claim {
            client.delete(&format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{claim}"))?;
        }
        client.delete(&format!("{VOLUMES}/{}", self.name))
    }

    pub fn is_gone(&self, client: &Client) -> Result<bool> {
        let path = format!("{VOLUMES}/{}", self.name);
        let Some(volume) = client.get_opt(&path)?.filter(|_| self.is_pinned) else { return Ok(true) };
        // A provisioner's finalizer waits for it to remove the data, which has gone with the node.
        if volume["status"]["phase"] != "Bound" {
            client.merge_patch(&path, &json!({"metadata": {"finalizers": null}}))?;
        }
        Ok(false)
    }
}

impl Cluster {
    pub(crate) fn volumes_on(&self, node: &NodePlan, client: &Client) -> Result<Vec<NodeVolume>> {
        let mut others = client.list("/api/v1/nodes")?;
        let own = others.extract_if(.., |object| name(object) == node.name).next();
        // The Node may have been deleted with kubectl.
        let own = own.unwrap_or_else(
            || json!({"metadata": {"name": node.name, "labels": {"kubernetes.io/hostname": node.name}}}),
        );
        let claims = client.list("/api/v1/persistentvolumeclaims")?;
        let mut found = Vec::new();
        for volume in client.list(VOLUMES)? {
            let path =
                volume["spec"]["hostPath"]["path"].as_str().or(volume["spec"]["local"]["path"].as_str());
            // What is under a mount is on the host, and stays there.
            let is_on_host =
                |path| node.mounts.iter().any(|mount| Path::new(path).starts_with(&mount.container_path));
            if !can_mount(&own, &volume) || path.is_some_and(is_on_host) {
                continue;
            }
            let is_confined = volume["spec"]["nodeAffinity"].is_object();
            let is_pinned = is_confined && !others.iter().any(|other| can_mount(other, &volume));
            if is_pinned || path.is_some_and(|path| self.may_hold_files(&node.name, path)) {
                let bound = claims.iter().find(|claim| uid(claim) == text(&volume, "/spec/claimRef/uid"));
                let claim = bound
                    .map(|claim| (text(claim, "/metadata/namespace").to_owned(), name(claim).to_owned()));
                found.push(NodeVolume { name: name(&volume).to_owned(), claim, is_pinned });
            }
        }
        Ok(found)
    }

    /// A node that does not run cannot say that it has none.
    fn may_hold_files(&self, node: &str, path: &str) -> bool {
        let first = r#"[ ! -e "$1" ] || ls -A -- "$1" | head -n 1"#;
        !self.run(node, &["sh", "-c", first, "sh", path]).is_ok_and(|found| found.is_empty())
    }
}

fn can_mount(node: &Value, volume: &Value) -> bool {
    let fields = json!({"metadata": {"labels": {"metadata.name": name(node)}}});
    let holds = |term: &Value| {
        selector::matches(&json!({"matchExpressions": term["matchExpressions"]}), node)
            && selector::matches(&json!({"matchExpressions": term["matchFields"]}), &fields)
    };
    let terms = array(volume, "/spec/nodeAffinity/required/nodeSelectorTerms");
    terms.is_empty() || terms.iter().any(holds)
}
