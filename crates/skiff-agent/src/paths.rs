//! The collections that controllers watch. Those that name the same path share one mirror.

pub const CLAIMS: &str = "/api/v1/persistentvolumeclaims";
pub const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
pub const ENDPOINT_SLICES: &str = "/apis/discovery.k8s.io/v1/endpointslices";
pub const LIVE_PODS: &str = "/api/v1/pods?fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed";
pub const NAMESPACES: &str = "/api/v1/namespaces";
pub const NODES: &str = "/api/v1/nodes";
pub const POLICIES: &str = "/apis/networking.k8s.io/v1/networkpolicies";
pub const SERVICES: &str = "/api/v1/services";
pub const VOLUMES: &str = "/api/v1/persistentvolumes";
