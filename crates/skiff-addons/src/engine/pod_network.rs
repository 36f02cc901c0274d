//! Finds what a pod network that the user installed consists of, so that `reset` leaves it working.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;
use skiff_kube::object::{self, array, label, text};

use super::{Engine, Identity, OWNER_LABEL};

const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

/// What stays: `kube-system`, the pod network, and what those rely on.
pub(super) struct Infrastructure {
    /// Those that stay whole, which `default` never does.
    pub namespaces: BTreeSet<String>,
    /// The DaemonSets that install a network plugin.
    pub installers: Vec<Value>,
    /// The names of the ClusterRoles and bindings of their accounts.
    pub roles: BTreeSet<String>,
    /// The API groups that those roles name.
    groups: BTreeSet<String>,
}

impl Infrastructure {
    pub(super) fn uses_group(&self, group: &str) -> bool {
        self.groups.contains(group) || self.groups.contains("*") && !self.installers.is_empty()
    }

    /// Whether it is an installer, or something in its namespace that its pods name.
    pub(super) fn includes(&self, identity: &Identity) -> bool {
        let quoted = Value::from(identity.name.as_str()).to_string();
        self.installers.iter().filter(|set| object::namespace(set) == identity.namespace).any(|set| {
            match identity.kind.as_str() {
                "DaemonSet" => object::name(set) == identity.name,
                "ConfigMap" | "Secret" | "ServiceAccount" => {
                    set["spec"]["template"]["spec"].to_string().contains(&quoted)
                }
                _ => false,
            }
        })
    }

    fn has_account(&self, subject: &Value) -> bool {
        let account = Identity {
            api_version: "v1".to_owned(),
            kind: text(subject, "/kind").to_owned(),
            namespace: text(subject, "/namespace").to_owned(),
            name: text(subject, "/name").to_owned(),
        };
        self.namespaces.contains(&account.namespace) || self.includes(&account)
    }
}

impl Engine<'_> {
    pub(super) fn infrastructure(&self) -> Result<Infrastructure> {
        let mut installers = self.client.list("/apis/apps/v1/daemonsets")?;
        installers.retain(installs_a_plugin);
        let (bindings, roles) = (self.client.list(BINDINGS)?, self.client.list(ROLES)?);
        let groups_of = |binding: &Value| -> Vec<String> {
            let role = roles.iter().find(|role| object::name(role) == text(binding, "/roleRef/name"));
            let rules = role.into_iter().flat_map(|role| array(role, "/rules"));
            rules
                .flat_map(|rule| array(rule, "/apiGroups"))
                .filter_map(Value::as_str)
                .map(str::to_owned)
                .collect()
        };

        let mut namespaces: BTreeSet<_> =
            installers.iter().map(|set| object::namespace(set).to_owned()).collect();
        // An operator, such as Calico's, owns the DaemonSet through a custom resource, and has rights to its group.
        let operated: Vec<_> = installers.iter().flat_map(owners_groups).collect();
        for binding in &bindings {
            if groups_of(binding).iter().any(|group| operated.contains(&group.as_str())) {
                let subjects = array(binding, "/subjects").iter();
                namespaces
                    .extend(subjects.filter_map(|subject| subject["namespace"].as_str()).map(str::to_owned));
            }
        }
        for namespace in self.client.list("/api/v1/namespaces")? {
            if owners_groups(&namespace).any(|group| operated.contains(&group)) {
                namespaces.insert(object::name(&namespace).to_owned());
            }
        }
        let groups = operated.into_iter().map(str::to_owned).collect();
        namespaces.insert("kube-system".to_owned());
        namespaces.remove("default");

        let mut kept = Infrastructure { namespaces, installers, roles: BTreeSet::new(), groups };
        for binding in &bindings {
            if array(binding, "/subjects").iter().any(|subject| kept.has_account(subject)) {
                kept.roles.extend([object::name(binding), text(binding, "/roleRef/name")].map(str::to_owned));
                // Kubernetes' own controllers have rights to every group.
                if label(binding, "kubernetes.io/bootstrapping").is_none() {
                    kept.groups.extend(groups_of(binding));
                }
            }
        }
        Ok(kept)
    }
}

fn installs_a_plugin(daemon_set: &Value) -> bool {
    let is_for_plugins = |volume: &Value| {
        let path = text(volume, "/hostPath/path");
        path.starts_with("/etc/cni") || path.starts_with("/opt/cni")
    };
    label(daemon_set, OWNER_LABEL).is_none()
        && array(daemon_set, "/spec/template/spec/volumes").iter().any(is_for_plugins)
}

fn owners_groups(object: &Value) -> impl Iterator<Item = &str> {
    let owners = array(object, "/metadata/ownerReferences").iter();
    owners
        .filter_map(|owner| Some(text(owner, "/apiVersion").split_once('/')?.0))
        .filter(|group| group.contains('.'))
}
