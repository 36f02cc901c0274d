//! The objects of an add-on that run pods, and those pods.

use anyhow::Result;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use skiff_kube::Conditions;
use skiff_kube::blocking::Client;

use super::ObjectRef;

pub(crate) enum Workload {
    DaemonSet(Box<DaemonSet>),
    Deployment(Box<Deployment>),
    Job(Box<Job>),
    Pod(Box<Pod>),
    ReplicaSet(Box<ReplicaSet>),
    StatefulSet(Box<StatefulSet>),
}

impl Workload {
    pub(crate) fn is_kind_of(id: &ObjectRef) -> bool {
        matches!(
            (id.group(), id.kind.as_str()),
            ("", "Pod")
                | ("batch", "Job")
                | ("apps", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet")
        )
    }

    /// `None` when there is no such object, or it is no workload.
    pub(crate) fn get(client: &Client, id: &ObjectRef) -> Result<Option<Self>> {
        let (namespace, name) = (id.namespace_or_default(), &id.name);
        Ok(match (id.group(), id.kind.as_str()) {
            ("", "Pod") => client.namespaced(namespace).get_opt(name)?.map(Box::new).map(Self::Pod),
            ("batch", "Job") => client.namespaced(namespace).get_opt(name)?.map(Box::new).map(Self::Job),
            ("apps", "DaemonSet") => {
                client.namespaced(namespace).get_opt(name)?.map(Box::new).map(Self::DaemonSet)
            }
            ("apps", "Deployment") => {
                client.namespaced(namespace).get_opt(name)?.map(Box::new).map(Self::Deployment)
            }
            ("apps", "ReplicaSet") => {
                client.namespaced(namespace).get_opt(name)?.map(Box::new).map(Self::ReplicaSet)
            }
            ("apps", "StatefulSet") => {
                client.namespaced(namespace).get_opt(name)?.map(Box::new).map(Self::StatefulSet)
            }
            _ => None,
        })
    }

    pub(crate) fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::DaemonSet(set) => &set.metadata,
            Self::Deployment(deployment) => &deployment.metadata,
            Self::Job(job) => &job.metadata,
            Self::Pod(pod) => &pod.metadata,
            Self::ReplicaSet(set) => &set.metadata,
            Self::StatefulSet(set) => &set.metadata,
        }
    }

    fn selector(&self) -> Option<&LabelSelector> {
        match self {
            Self::DaemonSet(set) => Some(&set.spec.selector),
            Self::Deployment(deployment) => Some(&deployment.spec.selector),
            Self::Job(job) => job.spec.as_ref()?.selector.as_ref(),
            Self::Pod(_) => None,
            Self::ReplicaSet(set) => Some(&set.spec.selector),
            Self::StatefulSet(set) => Some(&set.spec.selector),
        }
    }

    pub(crate) fn pods(&self, client: &Client) -> Result<Vec<Pod>> {
        if let Self::Pod(pod) = self {
            return Ok(vec![(**pod).clone()]);
        }
        let ObjectMeta { namespace: Some(namespace), name: Some(name), .. } = self.metadata() else {
            return Ok(Vec::new());
        };
        let selector = self.selector().cloned().unwrap_or_default().try_into()?;
        let mut pods: Vec<Pod> =
            client.namespaced(namespace).list_with(&ListParams::default().labels_from(&selector))?;
        // A user's pod may have the same labels.
        pods.retain(|pod| pod.owner_references().iter().any(|owner| owner.name.starts_with(name)));
        Ok(pods)
    }
}

/// The pods of the workloads among `objects`.
pub(crate) fn pods_of(client: &Client, objects: &[ObjectRef]) -> Result<Vec<Pod>> {
    let mut pods = Vec::new();
    for id in objects {
        if let Some(workload) = Workload::get(client, id)? {
            pods.extend(workload.pods(client)?);
        }
    }
    Ok(pods)
}

pub(crate) fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

/// Whether the pod is meant to keep running, not to finish.
pub(crate) fn restarts_always(pod: &Pod) -> bool {
    pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()) == Some("Always")
}

/// Deletes those of `pods` that are stuck and have an owner, so that they start afresh without their back-off.
pub(crate) fn restart_stuck(client: &Client, pods: &[Pod]) -> Result<()> {
    let is_stuck =
        |pod: &&Pod| !pod.is("Ready") && restarts_always(pod) && !pod.owner_references().is_empty();
    pods.iter().filter(is_stuck).try_for_each(|pod| ObjectRef::of(pod).delete(client))
}
