//! The built-in kinds that the controllers watch, and the fields that they read. Any other field reads as absent.

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::{
    ConfigMap, Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, Secret, Service,
};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{IngressClass, NetworkPolicy};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ApiResource;
use serde_json::{Value, json};

use super::Watched;

macro_rules! watched {
    ($kind:ty, $($selector:ident = $text:literal,)* {$($fields:tt)*}) => {
        impl Watched for $kind {
            $(const $selector: &str = $text;)*

            fn resource() -> ApiResource {
                ApiResource::erase::<Self>(&())
            }

            fn fields() -> Value {
                json!({$($fields)*})
            }
        }
    };
}

watched!(CertificateSigningRequest, FIELD_SELECTOR = "spec.signerName=kubernetes.io/kubelet-serving", {
    "spec": {"groups": true, "request": true, "username": true},
    "status": {"conditions": {"type": true}},
});

watched!(ConfigMap, {"data": true});

watched!(EndpointSlice, {
    "metadata": {"labels": {"kubernetes.io/service-name": true}},
    "endpoints": {"conditions": {"ready": true}, "nodeName": true},
});

watched!(IngressClass, {"spec": {"controller": true}});

watched!(Namespace, {"metadata": {"labels": true}});

watched!(NetworkPolicy, {"spec": true});

watched!(Node, {
    "metadata": {"annotations": true, "labels": true},
    "spec": {"podCIDRs": true, "taints": {"effect": true}},
    "status": {"addresses": true, "conditions": {"status": true, "type": true}, "daemonEndpoints": true},
});

watched!(PersistentVolume, {
    "metadata": {"annotations": true, "deletionTimestamp": true},
    "spec": {"claimRef": true, "hostPath": true, "local": true, "persistentVolumeReclaimPolicy": true},
    "status": {"phase": true},
});

watched!(PersistentVolumeClaim, {
    "metadata": {"annotations": true, "deletionTimestamp": true},
    "spec": true,
});

watched!(Pod, FIELD_SELECTOR = "status.phase!=Succeeded,status.phase!=Failed", {
    "metadata": {"annotations": {"kubernetes.io/config.mirror": true}, "labels": true},
    "spec": {"containers": {"ports": true}, "hostNetwork": true, "initContainers": {"ports": true}, "nodeName": true},
    "status": {
        "containerStatuses": {"name": true, "state": {"running": {}}},
        "initContainerStatuses": {"name": true, "state": {"running": {}}},
        "phase": true,
        "podIPs": true,
    },
});

// Helm's records are large, and Traefik leaves them out too.
watched!(Secret, LABEL_SELECTOR = "owner!=helm", {"data": true});

watched!(Service, {
    "metadata": {"annotations": true},
    "spec": true,
    "status": {"loadBalancer": true},
});

watched!(StorageClass, {
    "metadata": {"annotations": true},
    "allowedTopologies": true,
    "mountOptions": true,
    "parameters": true,
    "provisioner": true,
    "reclaimPolicy": true,
    "volumeBindingMode": true,
});
