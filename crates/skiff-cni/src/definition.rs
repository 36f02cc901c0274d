//! The NetworkAttachmentDefinition, as the Network Plumbing Working Group defines it.

use k8s_openapi::NamespaceResourceScope;
use kube::api::ObjectMeta;
use serde::Deserialize;

#[derive(Clone, Deserialize)]
pub struct NetworkAttachmentDefinition {
    pub metadata: ObjectMeta,
    spec: Option<Spec>,
}

#[derive(Clone, Deserialize)]
struct Spec {
    config: Option<String>,
}

impl NetworkAttachmentDefinition {
    /// A CNI config as JSON. Empty: it is in a file on the node.
    pub fn config(&self) -> &str {
        self.spec.as_ref().and_then(|spec| spec.config.as_deref()).unwrap_or_default().trim()
    }
}

impl k8s_openapi::Resource for NetworkAttachmentDefinition {
    const API_VERSION: &str = "k8s.cni.cncf.io/v1";
    const GROUP: &str = "k8s.cni.cncf.io";
    const KIND: &str = "NetworkAttachmentDefinition";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "network-attachment-definitions";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for NetworkAttachmentDefinition {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
