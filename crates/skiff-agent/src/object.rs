//! Borrowing accessors for Kubernetes objects, where kube's `ResourceExt` would copy.

use std::sync::Arc;

use kube::Resource;
use skiff_spec::plan::Protocol;

/// What is absent reads as empty.
pub trait Object: Resource {
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn namespace_name(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    /// Whether it has been deleted, and stays only for its finalizers or its grace period.
    fn is_terminating(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }
}

impl<K: Resource> Object for K {}

pub fn named<'a, K: Resource>(objects: &'a [Arc<K>], name: &str) -> Option<&'a K> {
    objects.iter().map(Arc::as_ref).find(|object| object.name() == name)
}

/// The items of a list in an optional part of an object, as in `items(&node.spec, |spec| &spec.taints)`.
pub fn items<'a, P, T>(part: &'a Option<P>, list: impl FnOnce(&'a P) -> &'a Option<Vec<T>>) -> &'a [T] {
    part.as_ref().and_then(|part| list(part).as_deref()).unwrap_or_default()
}

/// The text of a field in an optional part of an object, as in `text(&pod.spec, |spec| &spec.node_name)`.
pub fn text<'a, P>(part: &'a Option<P>, field: impl FnOnce(&'a P) -> &'a Option<String>) -> &'a str {
    part.as_ref().and_then(|part| field(part).as_deref()).unwrap_or_default()
}

/// A port's protocol, which is TCP unless it says otherwise. `None` for one that skiff does not know.
pub fn protocol(name: Option<&str>) -> Option<Protocol> {
    let name = name.unwrap_or("TCP");
    Protocol::ALL.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(name))
}
