//! Finds the API path of an object.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::object::{self, array, text};
use crate::url::{api_root, escape};
use crate::{ApiError, Client};

const NAMESPACED: bool = true;
const GLOBAL: bool = false;

/// Kinds that need no discovery request: `apiVersion`, kind, resource and scope.
const COMMON: &[(&str, &str, &str, bool)] = &[
    ("v1", "ConfigMap", "configmaps", NAMESPACED),
    ("v1", "Namespace", "namespaces", GLOBAL),
    ("v1", "Node", "nodes", GLOBAL),
    ("v1", "PersistentVolume", "persistentvolumes", GLOBAL),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", NAMESPACED),
    ("v1", "Pod", "pods", NAMESPACED),
    ("v1", "Secret", "secrets", NAMESPACED),
    ("v1", "Service", "services", NAMESPACED),
    ("v1", "ServiceAccount", "serviceaccounts", NAMESPACED),
    ("apps/v1", "DaemonSet", "daemonsets", NAMESPACED),
    ("apps/v1", "Deployment", "deployments", NAMESPACED),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", GLOBAL),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings", GLOBAL),
    ("rbac.authorization.k8s.io/v1", "Role", "roles", NAMESPACED),
    ("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings", NAMESPACED),
    ("storage.k8s.io/v1", "StorageClass", "storageclasses", GLOBAL),
];

impl Client {
    /// Where `object` lives; in the namespace `default` if it needs one and names none.
    ///
    /// A kind that the server does not serve is an [`ApiError`] with the code 404.
    pub fn path_of(&self, object: &Value) -> Result<String> {
        let (api_version, kind) = (text(object, "/apiVersion"), text(object, "/kind"));
        let name = object::name(object);
        ensure!(
            ![api_version, kind, name].contains(&""),
            "an object needs an apiVersion, a kind and a metadata.name, not {api_version:?}, {kind:?} and {name:?}"
        );
        let root = api_root(api_version);
        let common = COMMON.iter().find(|&&(version, known, ..)| (version, known) == (api_version, kind));
        let (resource, namespaced) = match common {
            Some(&(_, _, resource, namespaced)) => (resource.to_owned(), namespaced),
            None => {
                self.discover(&root, kind).with_context(|| format!("cannot find {api_version} {kind}"))?
            }
        };
        let scope = match object::namespace(object) {
            _ if !namespaced => String::new(),
            "" => "/namespaces/default".to_owned(),
            namespace => format!("/namespaces/{}", escape(namespace)),
        };
        Ok(format!("{root}{scope}/{resource}/{}", escape(name)))
    }

    fn discover(&self, root: &str, kind: &str) -> Result<(String, bool)> {
        let served = self.get(root)?;
        let resource = array(&served, "/resources")
            .iter()
            .find(|resource| resource["kind"] == kind && !text(resource, "/name").contains('/'))
            .ok_or_else(|| ApiError {
                code: ApiError::NOT_FOUND,
                reason: "NotFound".to_owned(),
                message: "the cluster does not serve this kind; install its definition first".to_owned(),
            })?;
        Ok((text(resource, "/name").to_owned(), resource["namespaced"] == true))
    }
}
