//! Where a claim's directory goes and what kind of volume it becomes, by the settings of the two provisioners that
//! the agent stands in for.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use serde::Deserialize;
use skiff_spec::layout::VOLUME_DIR;

use super::MICROK8S;
use super::claims::volume_name;
use crate::object::Object;

const LONGEST_FILE_NAME: usize = 255;
const HOSTNAME: &str = "kubernetes.io/hostname";

pub struct Layout {
    /// The directory that holds the class's volumes.
    pub root: PathBuf,
    pub path: PathBuf,
    /// Whether it is a `local` volume and not a `hostPath` one.
    pub is_local: bool,
    /// The label that ties the volume to its node.
    pub affinity_key: String,
    /// Settings that have no effect.
    pub ignored: Vec<String>,
}

impl Layout {
    /// `config` is local-path-provisioner's ConfigMap, or an empty one if the user has not made that.
    pub fn of(
        claim: &PersistentVolumeClaim,
        class: &StorageClass,
        node: &str,
        config: &ConfigMap,
    ) -> Result<Self> {
        let (mut layout, known) = if class.provisioner == MICROK8S {
            (Self::microk8s(claim, class), &["pvDir"][..])
        } else {
            let known = &["allowUnsafePathPattern", "nodeAffinityKey", "nodePath", "pathPattern"][..];
            (Self::local_path(claim, class, node, config)?, known)
        };
        ensure!(
            layout.root.is_absolute() && !layout.path.components().any(|part| part == Component::ParentDir),
            "{} is not an absolute path without `..`; correct the class {}",
            layout.path.display(),
            class.name()
        );
        ensure!(
            layout.path.starts_with(&layout.root) && layout.path != layout.root,
            "pathPattern must name a directory inside {}",
            layout.root.display()
        );
        let parameters = class.parameters.iter().flatten().map(|(key, _)| key.as_str());
        let unknown = parameters.filter(|key| !known.contains(key)).map(|key| format!("the parameter {key}"));
        let owners = ["groupPattern", "permPattern", "userPattern"]
            .into_iter()
            .filter(|key| class.annotations().contains_key(*key));
        let options = class.mount_options.is_some().then(|| "mountOptions".to_owned());
        for setting in unknown.chain(owners.map(|key| format!("the annotation {key}"))).chain(options) {
            layout
                .ignored
                .push(format!("{setting} of the class {} is not supported, and has no effect", class.name()));
        }
        Ok(layout)
    }

    fn new(root: &str, directory: &Path) -> Self {
        let (root, affinity_key) = (PathBuf::from(root), HOSTNAME.to_owned());
        Self { path: root.join(directory), root, is_local: false, affinity_key, ignored: Vec::new() }
    }

    fn microk8s(claim: &PersistentVolumeClaim, class: &StorageClass) -> Self {
        let (owner, volume) = (format!("{}-{}", claim.namespace_name(), claim.name()), volume_name(claim));
        let room = LONGEST_FILE_NAME.saturating_sub(volume.len() + 1);
        Self::new(
            parameter(class, "pvDir").unwrap_or(VOLUME_DIR),
            format!("{owner:.room$}-{volume}").as_ref(),
        )
    }

    fn local_path(
        claim: &PersistentVolumeClaim,
        class: &StorageClass,
        node: &str,
        config: &ConfigMap,
    ) -> Result<Self> {
        let directory = match parameter(class, "pathPattern") {
            Some(pattern) => {
                let directory = expand(pattern, claim)?;
                let key = "allowUnsafePathPattern";
                let is_free =
                    matches!(parameter(class, key).or(class.annotation(key)), Some("true" | "True" | "1"));
                ensure!(
                    is_free
                        || directory.starts_with(&format!("{}/{}/", claim.namespace_name(), claim.name())),
                    "pathPattern must start with {{{{ .PVC.Namespace }}}}/{{{{ .PVC.Name }}}}/, unless {key} is true"
                );
                directory
            }
            None => {
                let whole = format!("{}_{}_{}", volume_name(claim), claim.namespace_name(), claim.name());
                format!("{whole:.LONGEST_FILE_NAME$}")
            }
        };
        let setting = |key: &str| config.data.as_ref()?.get(key);
        let root = match parameter(class, "nodePath") {
            Some(root) => root.to_owned(),
            None => configured_root(setting("config.json"), class.name(), node)
                .context("cannot use the ConfigMap local-path-config")?,
        };
        let mut layout = Self::new(&root, directory.trim_matches('/').as_ref());
        let kind =
            claim.annotation("volumeType").or(class.annotation("defaultVolumeType")).unwrap_or("hostPath");
        layout.is_local = match kind.to_lowercase().as_str() {
            "local" => true,
            "hostpath" => false,
            _ => bail!("the volume type {kind:?} is not hostPath or local"),
        };
        layout.affinity_key = parameter(class, "nodeAffinityKey").unwrap_or(HOSTNAME).to_owned();
        for script in ["setup", "teardown", "helperPod.yaml"].into_iter().filter(|key| setting(key).is_some())
        {
            layout.ignored.push(format!("{script} of the ConfigMap local-path-config is not run"));
        }
        Ok(layout)
    }
}

fn parameter<'a>(class: &'a StorageClass, key: &str) -> Option<&'a str> {
    class.parameters.as_ref()?.get(key).map(String::as_str).filter(|value| !value.is_empty())
}

/// local-path-provisioner's `config.json`. Go reads null as absent.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LocalPathConfig {
    node_path_map: Option<Vec<NodePaths>>,
    shared_file_system_path: Option<String>,
    storage_class_configs: Option<BTreeMap<String, Self>>,
}

#[derive(Deserialize)]
struct NodePaths {
    node: Option<String>,
    paths: Option<Vec<String>>,
}

/// The first path that `config.json` gives for the node.
fn configured_root(json: Option<&String>, class: &str, node: &str) -> Result<String> {
    let Some(json) = json else { return Ok(VOLUME_DIR.to_owned()) };
    let config: LocalPathConfig = serde_json::from_str(json).context("cannot read config.json")?;
    let config =
        config.storage_class_configs.as_ref().and_then(|configs| configs.get(class)).unwrap_or(&config);
    ensure!(
        config.shared_file_system_path.as_ref().is_none_or(String::is_empty),
        "sharedFileSystemPath is not supported"
    );
    let entry =
        |node: &str| config.node_path_map.iter().flatten().find(|entry| entry.node.as_deref() == Some(node));
    let path = entry(node)
        .or(entry("DEFAULT_PATH_FOR_NON_LISTED_NODES"))
        .and_then(|entry| entry.paths.as_ref()?.first());
    path.cloned().with_context(|| format!("nodePathMap has no path for {node}"))
}

/// Fills in the fields of a Go template that a `pathPattern` commonly has.
fn expand(pattern: &str, claim: &PersistentVolumeClaim) -> Result<String> {
    let (mut expanded, mut rest) = (String::new(), pattern);
    while let Some((before, opened)) = rest.split_once("{{") {
        let (field, after) = opened.split_once("}}").context("pathPattern has a {{ without its }}")?;
        expanded += before;
        expanded += &match field.trim() {
            ".PVName" => volume_name(claim),
            ".PVC.Name" => claim.name().to_owned(),
            ".PVC.Namespace" => claim.namespace_name().to_owned(),
            other => {
                bail!("pathPattern: {other} is not supported, only .PVName, .PVC.Name and .PVC.Namespace")
            }
        };
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::informer::received;

    fn layout(provisioner: &str, parameters: Value, config: Value) -> Result<Layout> {
        let claim = json!({"metadata": {"namespace": "shop", "name": "db", "uid": "1"}});
        let class = json!({"provisioner": provisioner, "parameters": parameters});
        Layout::of(&received(claim), &received(class), "worker", &received(json!({"data": config})))
    }

    #[test]
    fn each_provisioners_settings_place_the_directory() {
        let path = |provisioner, parameters, config| layout(provisioner, parameters, config).unwrap().path;
        assert_eq!(path(MICROK8S, json!({"pvDir": "/data/"}), json!({})), Path::new("/data/shop-db-pvc-1"));
        assert_eq!(path("", json!({"nodePath": "/ssd"}), json!({})), Path::new("/ssd/pvc-1_shop_db"));
        let map = json!({"nodePathMap": [{"node": "worker", "paths": ["/disk"]}]}).to_string();
        let pattern = json!({"pathPattern": "{{ .PVC.Namespace }}/{{.PVC.Name}}/"});
        assert_eq!(path("", pattern, json!({"config.json": map})), Path::new("/disk/shop/db"));
        assert!(
            layout(MICROK8S, json!({"nodePath": "/a"}), json!({})).unwrap().ignored[0].contains("nodePath")
        );
        assert!(layout(MICROK8S, json!({"pvDir": "data"}), json!({})).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_pattern_leaves_the_root(pattern in r"(/|\.|\.\.|\{\{|\}\}|\.PVName|\PC){1,8}") {
            if let Ok(layout) = layout("", json!({"pathPattern": pattern, "allowUnsafePathPattern": "true"}), json!({})) {
                let inside: Vec<_> = layout.path.strip_prefix(VOLUME_DIR).unwrap().components().collect();
                prop_assert!(!inside.is_empty() && inside.iter().all(|part| matches!(part, Component::Normal(_))));
            }
        }
    }
}
