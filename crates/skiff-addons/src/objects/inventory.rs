//! Which kinds the cluster serves, and which objects of them there are.

use std::collections::HashSet;

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, GroupVersionKind};
use kube::core::GroupVersion;
use kube::discovery::{ApiCapabilities, Scope, pinned_group, verbs};
use skiff_kube::ApiError;
use skiff_kube::blocking::Client;

use super::{ObjectRef, is_terminating};

/// The resources of every version of every group, a group's preferred version first. An extension whose server is
/// down is left out, where `kube`'s `Discovery` would fail.
pub(crate) fn served_resources(client: &Client) -> Result<Vec<(ApiResource, ApiCapabilities)>> {
    let read = |group: &str, version: &str| -> Result<_> {
        let wanted = GroupVersion::gv(group, version);
        Ok(client
            .run(|client| async move { pinned_group(&client, &wanted).await })?
            .versioned_resources(version))
    };
    let mut served = read("", "v1")?;
    for group in client.run(|client| async move { client.list_api_groups().await })?.groups {
        for version in &group.versions {
            match read(&group.name, &version.version) {
                Ok(resources) => served.extend(resources),
                Err(refusal) if ApiError::find(&refusal).is_some() => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(served)
}

/// The objects in a namespace, but for those that Kubernetes makes by itself or that belong to another.
pub(crate) fn contents(client: &Client, namespace: &str) -> Result<Vec<ObjectRef>> {
    let (mut contents, mut seen) = (Vec::new(), HashSet::new());
    for (resource, capabilities) in served_resources(client)? {
        let holds_users_objects = capabilities.scope == Scope::Namespaced
            && [verbs::LIST, verbs::DELETE].iter().all(|verb| capabilities.supports_operation(verb))
            && !["Event", "Endpoints", "Lease"].contains(&resource.kind.as_str());
        // Each at the first version that has it, which need not be the preferred one.
        if !holds_users_objects || !seen.insert((resource.group.clone(), resource.plural.clone())) {
            continue;
        }
        // Discovery lists a kind for a moment after its definition has gone.
        let items = ApiError::allow(ApiError::NOT_FOUND, client.dynamic(&resource, Some(namespace)).list())?;
        for item in items.unwrap_or_default() {
            let id = ObjectRef::with_metadata(&resource.api_version, &resource.kind, &item.metadata);
            if !is_terminating(&item) && item.metadata.owner_references.is_none() && !is_automatic(&id) {
                contents.push(id);
            }
        }
    }
    Ok(contents)
}

/// The objects of a definition's kind, each with whether it is terminating.
pub(crate) fn custom_resources(
    client: &Client,
    definition: &CustomResourceDefinition,
) -> Result<Vec<(ObjectRef, bool)>> {
    let spec = &definition.spec;
    let Some(version) = spec.versions.iter().find(|version| version.served) else { return Ok(Vec::new()) };
    let kind = GroupVersionKind::gvk(&spec.group, &version.name, &spec.names.kind);
    let resource = ApiResource::from_gvk_with_plural(&kind, &spec.names.plural);
    let items =
        ApiError::allow(ApiError::NOT_FOUND, client.dynamic(&resource, None).list())?.unwrap_or_default();
    let id = |metadata| ObjectRef::with_metadata(&resource.api_version, &resource.kind, metadata);
    Ok(items.iter().map(|item| (id(&item.metadata), is_terminating(item))).collect())
}

fn is_automatic(id: &ObjectRef) -> bool {
    match (id.kind.as_str(), id.name.as_str()) {
        ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt") => true,
        ("Service" | "EndpointSlice", "kubernetes") => id.namespace == "default",
        _ => false,
    }
}
