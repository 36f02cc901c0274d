//! `reset`: takes a cluster back to how it was when it was new.

use anyhow::Result;
use serde_json::{Value, json};
use skiff_kube::object::{self, array, text};
use skiff_spec::step;

use super::discovery::collection_of;
use super::identity::{DEFINITION, NAMESPACE};
use super::volumes::VOLUMES;
use super::{Engine, Identity};
use crate::Request;

const OWN_NAMESPACES: [&str; 5] =
    ["default", "kube-node-lease", "kube-public", "kube-system", "local-path-storage"];
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Kinds without a namespace whose objects go, unless the cluster was created with them. Those that can stand in
/// the way of deleting anything come first.
const GLOBAL: [(&str, &str, &str); 10] = [
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"),
    (
        "admissionregistration.k8s.io/v1",
        "ValidatingAdmissionPolicyBinding",
        "validatingadmissionpolicybindings",
    ),
    ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
    ("apiregistration.k8s.io/v1", "APIService", "apiservices"),
    ("networking.k8s.io/v1", "IngressClass", "ingressclasses"),
    ("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
    ("storage.k8s.io/v1", "StorageClass", "storageclasses"),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles"),
];

impl Engine<'_> {
    /// Disables every add-on, and deletes users' namespaces, workloads, definitions and volumes. What users put
    /// into `kube-system` stays, as it cannot be told from a pod network that the cluster depends on.
    pub fn reset(&self) -> Result<()> {
        let lock = self.lock()?;
        let records = self.records()?;
        let (initial, optional): (Vec<_>, Vec<_>) = records
            .iter()
            .map(|record| record.name.as_str())
            .partition(|name| self.catalog.initial(name).is_some());
        for name in self.disabling_order(&optional)? {
            self.disable_locked(&name, false)?;
        }
        step(self.reporter, "Deleting workloads, definitions and namespaces", || self.empty_cluster())?;
        optional.iter().try_for_each(|name| self.forget(name))?;
        drop(lock);
        for addon in initial.iter().filter_map(|name| self.catalog.initial(name)) {
            self.enable(&Request::with_defaults(addon.clone()))?;
        }
        Ok(())
    }

    fn empty_cluster(&self) -> Result<()> {
        let deadline = self.deadline();
        let in_system = self.system_roles_and_bindings()?;
        for (version, kind, resource) in GLOBAL {
            for item in self.client.list(&format!("/apis/{version}/{resource}"))? {
                if !is_the_clusters(kind, &item, &in_system) {
                    Identity::listed(version, kind, &item).delete(&self.client)?;
                }
            }
        }
        let definitions = self.client.list(DEFINITIONS)?;
        let mut doomed: Vec<_> = definitions
            .iter()
            .map(|item| Identity::listed("apiextensions.k8s.io/v1", DEFINITION, item))
            .collect();
        let namespaces = self.client.list("/api/v1/namespaces")?;
        let users = namespaces.iter().filter(|item| !OWN_NAMESPACES.contains(&object::name(item)));
        doomed.extend(users.map(|item| Identity::listed("v1", NAMESPACE, item)));
        doomed.extend(self.contents("default")?);
        doomed.iter().try_for_each(|identity| identity.delete(&self.client))?;

        self.end_pods()?;
        // The controllers that would have removed these finalizers are gone.
        for definition in &definitions {
            for instance in
                self.client.get_opt(&collection_of(definition))?.iter().flat_map(|list| array(list, "/items"))
            {
                Identity::of(instance).patch(&self.client, &json!({"metadata": {"finalizers": null}}))?;
            }
        }
        self.await_gone(&doomed, &deadline)?;
        deadline.until(|| self.end_pods())?;
        let mut volumes = self.client.list(VOLUMES)?;
        volumes.retain(|volume| text(volume, "/spec/claimRef/namespace") != "kube-system");
        self.reclaim(&volumes, &deadline)
    }

    /// Cuts short the grace period of users' pods, and returns one that is still there.
    fn end_pods(&self) -> Result<Option<String>> {
        let mut pods = self.client.list("/api/v1/pods?fieldSelector=metadata.namespace!=kube-system")?;
        pods.retain(|pod| object::annotation(pod, "kubernetes.io/config.mirror").is_none());
        for pod in &pods {
            let (namespace, name) = (object::namespace(pod), object::name(pod));
            self.client
                .delete(&format!("/api/v1/namespaces/{namespace}/pods/{name}?gracePeriodSeconds=1"))?;
        }
        Ok(pods.first().map(|pod| format!("{} to go", Identity::pod(pod))))
    }

    /// The roles and bindings that give rights to accounts in `kube-system`.
    fn system_roles_and_bindings(&self) -> Result<Vec<String>> {
        let bindings = self.client.list("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings")?;
        let in_use = bindings.iter().filter(|binding| {
            array(binding, "/subjects").iter().any(|subject| subject["namespace"] == "kube-system")
        });
        Ok(in_use
            .flat_map(|binding| [object::name(binding), text(binding, "/roleRef/name")])
            .map(str::to_owned)
            .collect())
    }
}

/// Whether Kubernetes, kubeadm or skiff made this object, or something in `kube-system` relies on it.
fn is_the_clusters(kind: &str, item: &Value, in_system: &[String]) -> bool {
    let name = object::name(item);
    match kind {
        "APIService" => item["spec"]["service"].is_null(),
        "StorageClass" => name == "standard",
        _ => {
            ["system:", "system-", "kubeadm:", "skiff:", "skiff-"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
                || object::label(item, "kubernetes.io/bootstrapping").is_some()
                || kind.starts_with("ClusterRole") && in_system.iter().any(|used| used == name)
        }
    }
}
