//! Which kinds the cluster serves, and which objects of them there are.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;
use skiff_kube::object::{array, is_terminating, text};
use skiff_kube::url::{api_root, escape};

use super::{Engine, Identity};

/// One version of an API group.
pub(super) struct Served {
    pub api_version: String,
    /// The entries of its `APIResourceList`.
    pub resources: Vec<Value>,
}

impl Engine<'_> {
    /// Every version of every group. One whose server is down is left out.
    pub(super) fn served(&self) -> Result<Vec<Served>> {
        let read = |api_version: &str| -> Result<Served> {
            let list = self.client.get(&api_root(api_version))?;
            Ok(Served { api_version: api_version.to_owned(), resources: array(&list, "/resources").to_vec() })
        };
        let mut served = vec![read("v1")?];
        for group in array(&self.client.get("/apis")?, "/groups") {
            let versions = array(group, "/versions").iter();
            served.extend(versions.filter_map(|version| read(text(version, "/groupVersion")).ok()));
        }
        Ok(served)
    }

    /// The objects in a namespace, but for those that Kubernetes makes by itself or that belong to another.
    pub(super) fn contents(&self, namespace: &str) -> Result<Vec<Identity>> {
        let mut contents = Vec::new();
        for (api_version, resource) in users_resources(&self.served()?) {
            let (root, name) = (api_root(api_version), text(resource, "/name"));
            for item in self.client.list(&format!("{root}/namespaces/{}/{name}", escape(namespace)))? {
                let identity = Identity::listed(api_version, text(resource, "/kind"), &item);
                let is_owned = !item["metadata"]["ownerReferences"].is_null();
                if !is_terminating(&item) && !is_owned && !is_automatic(&identity) {
                    contents.push(identity);
                }
            }
        }
        Ok(contents)
    }
}

/// The path that lists all objects of a custom resource definition.
pub(super) fn collection_of(definition: &Value) -> String {
    let served = array(definition, "/spec/versions").iter().find(|version| version["served"] == true);
    let version = served.map(|version| text(version, "/name")).unwrap_or_default();
    format!("/apis/{}/{version}/{}", text(definition, "/spec/group"), text(definition, "/spec/names/plural"))
}

/// Each resource in which a user may keep objects, at the first version that has it. A group's preferred version
/// need not have all of its resources.
fn users_resources(served: &[Served]) -> Vec<(&str, &Value)> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for Served { api_version, resources } in served {
        let group = api_version.split_once('/').map(|(group, _)| group);
        for resource in resources.iter().filter(|resource| is_users_kind(resource)) {
            if seen.insert((group, text(resource, "/name"))) {
                found.push((api_version.as_str(), resource));
            }
        }
    }
    found
}

fn is_users_kind(resource: &Value) -> bool {
    let can = |verb| array(resource, "/verbs").iter().any(|listed| listed == verb);
    resource["namespaced"] == true
        && can("list")
        && can("delete")
        && !["Event", "Endpoints", "Lease"].contains(&text(resource, "/kind"))
}

fn is_automatic(identity: &Identity) -> bool {
    match (identity.kind.as_str(), identity.name.as_str()) {
        ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt") => true,
        ("Service" | "EndpointSlice", "kubernetes") => identity.namespace == "default",
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_resource_is_listed_once_also_if_the_preferred_version_lacks_it() {
        let resource = |name: &&str| json!({"name": name, "namespaced": true, "verbs": ["list", "delete"]});
        let version = |api_version: &str, names: &[&str]| Served {
            api_version: api_version.to_owned(),
            resources: names.iter().map(resource).collect(),
        };
        let served = [
            version("a.test/v1", &["routes"]),
            version("a.test/v1beta1", &["routes", "grants"]),
            version("b.test/v1", &["routes"]),
        ];
        let found =
            users_resources(&served).into_iter().map(|(version, found)| (version, text(found, "/name")));
        assert_eq!(
            found.collect::<Vec<_>>(),
            [("a.test/v1", "routes"), ("a.test/v1beta1", "grants"), ("b.test/v1", "routes")]
        );
    }
}
