//! `reset`: takes a cluster back to how it was when it was new.

use anyhow::Result;
use serde_json::{Value, json};
use skiff_kube::object::{self, array, text};
use skiff_process::step;

use super::discovery::collection_of;
use super::identity::{DEFINITION, NAMESPACE, VOLUME};
use super::pod_network::Infrastructure;
use super::volumes::VOLUMES;
use super::{Engine, Identity};
use crate::Request;

const OWN_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "local-path-storage"];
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

/// What `reset` does to a cluster as it is now.
pub struct ResetPlan {
    /// Add-ons, each before those that it requires.
    disable: Vec<String>,
    /// Add-ons that a new cluster has, and that are off or have arguments.
    restore: Vec<String>,
    delete: Vec<Identity>,
    /// The definitions among `delete`.
    definitions: Vec<Value>,
    /// The volumes that go with their data.
    volumes: Vec<Value>,
    /// What stays although a new cluster lacks it, and why.
    keep: Vec<(Identity, &'static str)>,
}

impl ResetPlan {
    /// A line for each thing that goes or changes.
    pub fn changes(&self) -> Vec<String> {
        let disable = self.disable.iter().map(|name| format!("disable the add-on {name}"));
        let restore = self.restore.iter().map(|name| format!("enable the add-on {name} with its defaults"));
        let delete = self.delete.iter().map(|identity| format!("delete {identity}"));
        let volumes = self.volumes.iter().map(|volume| format!("delete {VOLUME} {}", object::name(volume)));
        disable.chain(delete).chain(volumes).chain(restore).collect()
    }

    /// For each thing that stays, its name and the reason.
    pub fn kept(&self) -> impl Iterator<Item = String> {
        self.keep.iter().map(|(identity, why)| format!("{identity}: {why}"))
    }
}

impl Engine<'_> {
    /// Disables every add-on, and deletes users' namespaces, workloads, definitions and volumes. What users put into
    /// `kube-system`, a pod network of their own, and volumes that they asked to retain stay.
    pub fn reset(&self) -> Result<ResetPlan> {
        let lock = self.lock()?;
        let disable = self.plan_reset()?.disable;
        for name in &disable {
            self.disable_locked(name, false)?;
        }
        // Planned again, since an add-on's hook may have changed anything.
        let plan = ResetPlan { disable, ..self.plan_reset()? };
        step(self.reporter, "Deleting workloads, definitions and namespaces", || self.empty_cluster(&plan))?;
        for record in self.records()?.iter().filter(|record| self.catalog.initial(&record.name).is_none()) {
            self.forget(&record.name)?;
        }
        drop(lock);
        for addon in plan.restore.iter().filter_map(|name| self.catalog.initial(name)) {
            self.enable(&Request::with_defaults(addon.clone()))?;
        }
        Ok(plan)
    }

    /// Changes nothing.
    pub fn plan_reset(&self) -> Result<ResetPlan> {
        let records = self.records()?;
        let (initial, optional): (Vec<_>, Vec<_>) =
            records.iter().partition(|record| self.catalog.initial(&record.name).is_some());
        let enabled = optional.iter().filter(|record| record.is_on()).map(|record| record.name.as_str());
        let changed = initial.iter().filter(|record| !record.is_on() || !record.arguments.is_empty());
        let kept = self.infrastructure()?;
        let installers = kept.installers.iter().map(|set| Identity::listed("apps/v1", "DaemonSet", set));
        let mut plan = ResetPlan {
            disable: self.disabling_order(&enabled.collect::<Vec<_>>())?,
            restore: changed.map(|record| record.name.clone()).collect(),
            delete: Vec::new(),
            definitions: self.client.list(DEFINITIONS)?,
            volumes: Vec::new(),
            keep: installers.map(|set| (set, "it is a pod network, and so is what it relies on")).collect(),
        };
        for (version, kind, resource) in GLOBAL {
            let items = self.client.list(&format!("/apis/{version}/{resource}"))?;
            let users = items.iter().filter(|item| !is_the_clusters(kind, item, &kept));
            plan.delete.extend(users.map(|item| Identity::listed(version, kind, item)));
        }
        plan.definitions.retain(|definition| !kept.uses_group(text(definition, "/spec/group")));
        let definitions = plan.definitions.iter();
        plan.delete
            .extend(definitions.map(|item| Identity::listed("apiextensions.k8s.io/v1", DEFINITION, item)));
        for namespace in self.client.list("/api/v1/namespaces")? {
            let name = object::name(&namespace);
            if !OWN_NAMESPACES.contains(&name) && !kept.namespaces.contains(name) {
                plan.delete.push(Identity::listed("v1", NAMESPACE, &namespace));
            }
        }
        plan.delete.extend(self.contents("default")?.into_iter().filter(|identity| !kept.includes(identity)));
        for volume in self.client.list(VOLUMES)? {
            let home = text(&volume, "/spec/claimRef/namespace");
            let has_claim =
                kept.namespaces.contains(home) || home != "default" && OWN_NAMESPACES.contains(&home);
            if volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain" {
                plan.keep.push((Identity::listed("v1", VOLUME, &volume), "its reclaim policy is Retain"));
            } else if !has_claim {
                plan.volumes.push(volume);
            }
        }
        Ok(plan)
    }

    fn empty_cluster(&self, plan: &ResetPlan) -> Result<()> {
        let (deadline, kept) = (self.deadline(), self.infrastructure()?);
        plan.delete.iter().try_for_each(|identity| identity.delete(&self.client))?;
        self.end_pods(&kept)?;
        // The controllers that would have removed these finalizers are gone.
        let no_finalizers = json!({"metadata": {"finalizers": null}});
        for definition in &plan.definitions {
            for instance in
                self.client.get_opt(&collection_of(definition))?.iter().flat_map(|list| array(list, "/items"))
            {
                Identity::of(instance).patch(&self.client, &no_finalizers)?;
            }
        }
        self.await_gone(&plan.delete, &deadline)?;
        deadline.until(|| self.end_pods(&kept))?;
        self.reclaim(&plan.volumes, &deadline)
    }

    /// Cuts short the grace period of users' pods, and returns one that is still there.
    fn end_pods(&self, kept: &Infrastructure) -> Result<Option<String>> {
        let mut pods = self.client.list("/api/v1/pods")?;
        pods.retain(|pod| {
            let home = object::namespace(pod);
            let is_installers =
                |set: &Value| object::uid(set) == text(pod, "/metadata/ownerReferences/0/uid");
            !kept.namespaces.contains(home)
                && (home == "default" || !OWN_NAMESPACES.contains(&home))
                && !kept.installers.iter().any(is_installers)
                && object::annotation(pod, "kubernetes.io/config.mirror").is_none()
        });
        for pod in &pods {
            let (namespace, name) = (object::namespace(pod), object::name(pod));
            self.client
                .delete(&format!("/api/v1/namespaces/{namespace}/pods/{name}?gracePeriodSeconds=1"))?;
        }
        Ok(pods.first().map(|pod| format!("{} to go", Identity::pod(pod))))
    }
}

/// Whether Kubernetes, kubeadm or skiff made this object, or the infrastructure relies on it.
fn is_the_clusters(kind: &str, item: &Value, kept: &Infrastructure) -> bool {
    let name = object::name(item);
    let stays = |service: &Value| kept.namespaces.contains(text(service, "/namespace"));
    let is_built_in =
        ["system:", "system-", "kubeadm:", "skiff:", "skiff-"].iter().any(|prefix| name.starts_with(prefix))
            || object::label(item, "kubernetes.io/bootstrapping").is_some();
    match kind {
        "APIService" => item["spec"]["service"].is_null() || stays(&item["spec"]["service"]),
        "StorageClass" => name == "standard",
        "ClusterRole" | "ClusterRoleBinding" => is_built_in || kept.roles.contains(name),
        "PriorityClass" => {
            is_built_in
                || kept
                    .installers
                    .iter()
                    .any(|set| set["spec"]["template"]["spec"]["priorityClassName"] == name)
        }
        _ => {
            is_built_in || array(item, "/webhooks").iter().any(|hook| stays(&hook["clientConfig"]["service"]))
        }
    }
}
