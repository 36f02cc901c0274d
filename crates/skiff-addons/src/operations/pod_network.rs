//! Finds what a pod network that the user installed consists of, so that `reset` leaves it working.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, PodSpec};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Subject};
use kube::ResourceExt;
use serde_json::json;
use skiff_kube::blocking::Client;

use crate::objects::{OWNER_LABEL, ObjectRef, label};

/// What stays: `kube-system`, the pod network, and what those rely on.
pub(super) struct Infrastructure {
    /// Those that stay whole, which `default` never does.
    pub namespaces: BTreeSet<String>,
    /// The DaemonSets that install a network plugin.
    pub installers: Vec<DaemonSet>,
    /// The names of the ClusterRoles and bindings of their accounts.
    pub roles: BTreeSet<String>,
    /// The API groups that those roles name.
    groups: BTreeSet<String>,
}

impl Infrastructure {
    pub(super) fn find(client: &Client) -> Result<Self> {
        let mut installers = client.all::<DaemonSet>().list()?;
        installers.retain(installs_a_plugin);
        let (bindings, roles) =
            (client.all::<ClusterRoleBinding>().list()?, client.all::<ClusterRole>().list()?);
        let groups_of = |binding: &ClusterRoleBinding| -> Vec<String> {
            let role = roles.iter().find(|role| role.name_any() == binding.role_ref.name);
            let rules = role.and_then(|role| role.rules.as_deref()).unwrap_or_default();
            rules.iter().flat_map(|rule| rule.api_groups.clone().unwrap_or_default()).collect()
        };

        let mut namespaces: BTreeSet<_> = installers.iter().filter_map(ResourceExt::namespace).collect();
        // An operator, such as Calico's, owns the DaemonSet through a custom resource, and has rights to its group.
        let operated: BTreeSet<_> = installers.iter().flat_map(owners_groups).map(str::to_owned).collect();
        for binding in &bindings {
            if groups_of(binding).iter().any(|group| operated.contains(group)) {
                namespaces.extend(subjects(binding).iter().filter_map(|subject| subject.namespace.clone()));
            }
        }
        for namespace in client.all::<Namespace>().list()? {
            if owners_groups(&namespace).any(|group| operated.contains(group)) {
                namespaces.insert(namespace.name_any());
            }
        }
        namespaces.insert("kube-system".to_owned());
        namespaces.remove("default");

        let mut kept = Self { namespaces, installers, roles: BTreeSet::new(), groups: operated };
        for binding in &bindings {
            if subjects(binding).iter().any(|subject| kept.has_account(subject)) {
                kept.roles.extend([binding.name_any(), binding.role_ref.name.clone()]);
                // Kubernetes' own controllers have rights to every group.
                if label(binding, "kubernetes.io/bootstrapping").is_none() {
                    kept.groups.extend(groups_of(binding));
                }
            }
        }
        Ok(kept)
    }

    pub(super) fn uses_group(&self, group: &str) -> bool {
        self.groups.contains(group) || self.groups.contains("*") && !self.installers.is_empty()
    }

    pub(super) fn uses_priority_class(&self, name: &str) -> bool {
        self.installers
            .iter()
            .filter_map(pod_spec)
            .any(|spec| spec.priority_class_name.as_deref() == Some(name))
    }

    /// Whether it is an installer, or something in its namespace that its pods name.
    pub(super) fn includes(&self, id: &ObjectRef) -> bool {
        let mut neighbours =
            self.installers.iter().filter(|set| set.metadata.namespace.as_ref() == Some(&id.namespace));
        neighbours.any(|set| match id.kind.as_str() {
            "DaemonSet" => set.name_any() == id.name,
            // A pod has a dozen fields that can name one of these.
            "ConfigMap" | "Secret" | "ServiceAccount" => {
                json!(pod_spec(set)).to_string().contains(&json!(id.name).to_string())
            }
            _ => false,
        })
    }

    fn has_account(&self, subject: &Subject) -> bool {
        let Some(namespace) = &subject.namespace else { return false };
        self.namespaces.contains(namespace)
            || self.includes(&ObjectRef::new("v1", &subject.kind, namespace, &subject.name))
    }
}

fn pod_spec(set: &DaemonSet) -> Option<&PodSpec> {
    set.spec.template.spec.as_ref()
}

fn subjects(binding: &ClusterRoleBinding) -> &[Subject] {
    binding.subjects.as_deref().unwrap_or_default()
}

fn installs_a_plugin(set: &DaemonSet) -> bool {
    let volumes = pod_spec(set).and_then(|spec| spec.volumes.as_deref()).unwrap_or_default();
    let mut host_paths = volumes.iter().filter_map(|volume| volume.host_path.as_ref());
    label(set, OWNER_LABEL).is_none()
        && host_paths.any(|it| it.path.starts_with("/etc/cni") || it.path.starts_with("/opt/cni"))
}

/// The groups of the custom resources that own `object`.
fn owners_groups(object: &impl ResourceExt) -> impl Iterator<Item = &str> {
    let groups =
        object.owner_references().iter().filter_map(|owner| Some(owner.api_version.split_once('/')?.0));
    groups.filter(|group| group.contains('.'))
}
