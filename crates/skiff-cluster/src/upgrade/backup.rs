//! The snapshot that an upgrade takes first, while the cluster goes on serving: etcd, and what kubeadm will rewrite.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skiff_kube::ApiError;
use skiff_kube::blocking::Client;
use skiff_process::Reporter;
use skiff_process::parallel::map_in_parallel;
use skiff_provider::NodeFile;
use skiff_provider::stored::Stored;
use skiff_spec::layout;
use skiff_spec::plan::{NodePlan, Role};
use skiff_spec::protocol::{ReadFile, SaveEtcdSnapshot};

use crate::objects::KUBE_SYSTEM;
use crate::reconcile::Reconcile;
use crate::{Cluster, Grace, shutdown};

const MANIFEST: &str = "backup.json";
const ETCD_SNAPSHOT: &str = "etcd.db";
const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
/// The files that kubeadm rewrites, and those that must have the same addresses in them.
const FILES: [&str; 14] = [
    ETCD_MANIFEST,
    "/etc/kubernetes/manifests/kube-apiserver.yaml",
    "/etc/kubernetes/manifests/kube-controller-manager.yaml",
    "/etc/kubernetes/manifests/kube-scheduler.yaml",
    "/etc/kubernetes/admin.conf",
    "/etc/kubernetes/super-admin.conf",
    "/etc/kubernetes/controller-manager.conf",
    "/etc/kubernetes/scheduler.conf",
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/kubelet/config.yaml",
    "/var/lib/kubelet/instance-config.yaml",
    "/var/lib/kubelet/kubeadm-flags.env",
    layout::KUBEADM_CONFIG,
    layout::ADDRESSES,
];

#[derive(Serialize, Deserialize)]
struct Backup {
    /// The text of each node's files, by path.
    files: BTreeMap<String, BTreeMap<String, String>>,
    /// The parts of objects that kubeadm rewrites, as merge patches.
    objects: Vec<DynamicObject>,
}

impl Stored for Backup {}

fn path(cluster: &Cluster, file: &str) -> PathBuf {
    cluster.dir().join("upgrade").join(file)
}

pub fn save(cluster: &Cluster, reporter: &dyn Reporter) -> Result<()> {
    remove(cluster)?;
    fs_err::create_dir(path(cluster, ""))?;
    let member = cluster.running_control_plane(None)?;
    // With an external etcd there is no member to ask.
    if cluster.node(&member).call(ReadFile { path: ETCD_MANIFEST.into() })?.is_some() {
        let snapshot = tempfile::NamedTempFile::new_in(path(cluster, ""))?;
        cluster.node(&member).reporting_to(reporter).download(SaveEtcdSnapshot, snapshot.as_file())?;
        snapshot.persist(path(cluster, ETCD_SNAPSHOT))?.sync_all()?;
    }
    let files = map_in_parallel(cluster.record.plan.kubernetes_nodes(), |node| {
        Ok((node.name.clone(), read_files(cluster, node)?))
    })?;
    Backup { files: files.into_iter().collect(), objects: read_objects(&cluster.kube()?)? }
        .store(&path(cluster, MANIFEST))
}

pub fn remove(cluster: &Cluster) -> Result<()> {
    let dir = path(cluster, "");
    if dir.exists() { Ok(fs_err::remove_dir_all(dir)?) } else { Ok(()) }
}

fn read_files(cluster: &Cluster, node: &NodePlan) -> Result<BTreeMap<String, String>> {
    let is_writable = |path: &&str| {
        !node.mounts.iter().any(|it| it.read_only && Path::new(path).starts_with(&it.container_path))
    };
    let mut files = BTreeMap::new();
    for path in FILES.into_iter().filter(is_writable) {
        if let Some(text) = cluster.node(&node.name).call(ReadFile { path: path.into() })? {
            files.insert(path.to_owned(), text);
        }
    }
    Ok(files)
}

fn read_objects(client: &Client) -> Result<Vec<DynamicObject>> {
    let kinds: [(_, &[&str]); 3] = [
        (
            ApiResource::erase::<ConfigMap>(&()),
            &["kubeadm-config", "kubelet-config", "kube-proxy", "coredns"],
        ),
        (ApiResource::erase::<DaemonSet>(&()), &["kube-proxy", "kindnet"]),
        (ApiResource::erase::<Deployment>(&()), &["coredns"]),
    ];
    let mut patches = Vec::new();
    for (kind, names) in kinds {
        for name in names {
            let Some(object) = client.dynamic(&kind, Some(KUBE_SYSTEM)).get_opt(name)? else { continue };
            let part = match &object.data["spec"]["template"] {
                Value::Null => json!({"data": object.data["data"]}),
                template => json!({"spec": {"template": template}}),
            };
            patches.push(DynamicObject::new(name, &kind).within(KUBE_SYSTEM).data(part));
        }
    }
    // Since 1.34 kubeadm removes the annotation in which an earlier one looks for the runtime's socket.
    for node in client.all::<Node>().list()? {
        let mut patch =
            DynamicObject::new(&node.name_any(), &ApiResource::erase::<Node>(&())).data(json!({}));
        let own = node.annotations().iter().filter(|(key, _)| key.starts_with("kubeadm."));
        patch.annotations_mut().extend(own.map(|(key, value)| (key.clone(), value.clone())));
        patches.push(patch);
    }
    Ok(patches)
}

/// The nodes that the upgrade may have changed.
fn changed_nodes(cluster: &Cluster) -> Vec<&NodePlan> {
    let names: BTreeSet<_> =
        cluster.record.upgrade.iter().flat_map(|it| it.begun()).map(|step| &step.node).collect();
    cluster.record.plan.nodes.iter().filter(|node| names.contains(&node.name)).collect()
}

/// Stops the nodes that were changed, and gives them their earlier files.
pub fn restore_files(cluster: &Cluster, reporter: &dyn Reporter) -> Result<()> {
    let backup = Backup::require(&path(cluster, MANIFEST))?;
    // Workers go first, while the control plane can still hear of their pods.
    for node in changed_nodes(cluster).into_iter().rev().filter(|node| node.role != Role::LoadBalancer) {
        shutdown::stop_node(cluster, node, reporter)?;
        let saved =
            backup.files.get(&node.name).with_context(|| format!("the snapshot lacks {}", node.name))?;
        // No file can be removed from a stopped node, so an empty one stands for none.
        let files = saved
            .iter()
            .map(|(path, text)| (path.as_str(), text.as_str()))
            .chain([(layout::PREVIOUS_KUBELET, "")]);
        let files: Vec<_> = files
            .map(|(path, text)| NodeFile { path: path.into(), mode: 0o600, contents: text.into() })
            .collect();
        cluster.provider().write_files(&node.name, &files)?;
    }
    Ok(())
}

pub(crate) fn restore_objects(run: &mut Reconcile<'_>) -> Result<()> {
    let (op, client) = (&run.op, run.op.client()?);
    if changed_nodes(op.cluster).is_empty() {
        return Ok(());
    }
    for object in Backup::require(&path(op.cluster, MANIFEST))?.objects {
        op.until(&format!("{} to be put back", object.name_any()), || {
            let patched =
                client.api_of(&object)?.merge_patch(&object.name_any(), serde_json::to_value(&object)?);
            ApiError::allow(ApiError::NOT_FOUND, patched)
        })?;
    }
    Ok(())
}

/// Whether a cluster that does not start would gain from the snapshot. An etcd that serves its data is left alone.
pub fn needs_etcd_snapshot(cluster: &Cluster) -> Result<bool> {
    let has_changed = changed_nodes(cluster).iter().any(|node| node.role == Role::ControlPlane);
    let maps = cluster.kube()?.with_timeout(Duration::from_secs(10)).namespaced::<ConfigMap>(KUBE_SYSTEM);
    let serves = maps.get("kubeadm-config").is_ok();
    Ok(has_changed && !serves && path(cluster, ETCD_SNAPSHOT).exists())
}

/// Stops the cluster, and has every control plane start from the snapshot of etcd.
pub fn restore_etcd(cluster: &Cluster, reporter: &dyn Reporter) -> Result<()> {
    shutdown::stop_cluster(cluster, Grace::default(), reporter)?;
    let contents = fs_err::read(path(cluster, ETCD_SNAPSHOT))?;
    let file = [NodeFile { path: layout::ETCD_SNAPSHOT_TO_RESTORE.into(), mode: 0o600, contents }];
    cluster
        .record
        .plan
        .control_planes()
        .try_for_each(|node| cluster.provider().write_files(&node.name, &file))
}
