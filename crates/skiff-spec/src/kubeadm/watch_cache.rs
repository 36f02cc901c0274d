//! Which resources the API server reads straight from etcd, as it does events.
//!
//! Each resource's watch cache has a timer and a stream of progress reports, which make up much of an idle API
//! server's CPU time. The cache pays where objects are many or every node watches them,
//! so pods, nodes, namespaces, ConfigMaps, Secrets, Services, EndpointSlices and all custom resources keep it.

/// By API group. A server ignores those that it does not have.
const UNCACHED: [(&str, &str); 16] = [
    (
        "",
        "endpoints limitranges persistentvolumeclaims persistentvolumes podtemplates replicationcontrollers \
         resourcequotas serviceaccounts",
    ),
    (
        ".admissionregistration.k8s.io",
        "mutatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings \
         validatingwebhookconfigurations",
    ),
    (".apiregistration.k8s.io", "apiservices"),
    (".apps", "controllerrevisions daemonsets deployments replicasets statefulsets"),
    (".autoscaling", "horizontalpodautoscalers"),
    (".batch", "cronjobs jobs"),
    (".certificates.k8s.io", "certificatesigningrequests"),
    (".coordination.k8s.io", "leases"),
    (".flowcontrol.apiserver.k8s.io", "flowschemas prioritylevelconfigurations"),
    (".networking.k8s.io", "ingressclasses ingresses ipaddresses networkpolicies servicecidrs"),
    (".node.k8s.io", "runtimeclasses"),
    (".policy", "poddisruptionbudgets"),
    (".rbac.authorization.k8s.io", "clusterrolebindings clusterroles rolebindings roles"),
    (".resource.k8s.io", "deviceclasses resourceclaims resourceclaimtemplates resourceslices"),
    (".scheduling.k8s.io", "priorityclasses"),
    (
        ".storage.k8s.io",
        "csidrivers csinodes csistoragecapacities storageclasses volumeattachments volumeattributesclasses",
    ),
];

/// The value of `--watch-cache-sizes`.
pub(super) fn sizes() -> String {
    super::base::joined(UNCACHED.iter().flat_map(|(group, resources)| {
        resources.split_whitespace().map(move |resource| format!("{resource}{group}#0"))
    }))
}
