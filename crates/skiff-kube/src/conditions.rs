//! The conditions in an object's status.

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// What the conditions of every kind have in common.
#[derive(Debug, Clone, Copy)]
pub struct Condition<'a> {
    pub is_true: bool,
    pub message: &'a str,
    pub changed: Option<&'a Time>,
}

pub trait Conditions {
    /// The condition of a type such as `Ready`.
    fn condition(&self, kind: &str) -> Option<Condition<'_>>;

    fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.is_true)
    }
}

macro_rules! have_conditions {
    ($($kind:ty),*) => {$(
        impl Conditions for $kind {
            fn condition(&self, kind: &str) -> Option<Condition<'_>> {
                let found = self.status.as_ref()?.conditions.as_ref()?.iter().find(|it| Option::<String>::from(it.type_.clone()).as_deref() == Some(kind))?;
                Some(Condition {
                    is_true: Option::<String>::from(found.status.clone()).as_deref() == Some("True"),
                    message: found.message.as_deref().unwrap_or_default(),
                    changed: found.last_transition_time.as_ref(),
                })
            }
        }
    )*};
}

have_conditions!(
    Node,
    Pod,
    k8s_openapi::api::apps::v1::Deployment,
    k8s_openapi::api::batch::v1::Job,
    k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService
);
