//! An Ingress as the filter reads it.

use std::collections::BTreeSet;
use std::ops::Deref;

use k8s_openapi::api::networking::v1 as networking;
use k8s_openapi::api::networking::v1::{HTTPIngressPath, IngressLoadBalancerIngress, IngressRule};
use kube::api::ApiResource;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::informer::Watched;
use crate::object::items;

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Ingress {
    typed: networking::Ingress,
    /// As the API server sent it, so that Traefik also gets the fields that `k8s-openapi` does not know.
    pub raw_spec: Value,
}

impl Ingress {
    pub fn rules(&self) -> &[IngressRule] {
        items(&self.spec, |spec| &spec.rules)
    }

    /// A rule for every host has the empty one.
    pub fn hosts(&self) -> BTreeSet<&str> {
        self.rules().iter().map(host).collect()
    }

    /// Each path with its host.
    pub fn paths(&self) -> impl Iterator<Item = (&str, &str)> {
        self.rules().iter().flat_map(|rule| entries(rule).iter().map(|entry| (host(rule), path(entry))))
    }

    /// The addresses in its status.
    pub fn addresses(&self) -> &[IngressLoadBalancerIngress] {
        self.status.as_ref().map_or(&[], |status| items(&status.load_balancer, |balancer| &balancer.ingress))
    }
}

pub fn host(rule: &IngressRule) -> &str {
    rule.host.as_deref().unwrap_or_default()
}

pub fn entries(rule: &IngressRule) -> &[HTTPIngressPath] {
    rule.http.as_ref().map_or(&[], |http| &http.paths)
}

pub fn path(entry: &HTTPIngressPath) -> &str {
    entry.path.as_deref().unwrap_or_default()
}

impl Deref for Ingress {
    type Target = networking::Ingress;

    fn deref(&self) -> &Self::Target {
        &self.typed
    }
}

impl TryFrom<Value> for Ingress {
    type Error = serde_json::Error;

    fn try_from(json: Value) -> serde_json::Result<Self> {
        Ok(Self { raw_spec: json["spec"].clone(), typed: serde_json::from_value(json)? })
    }
}

impl Watched for Ingress {
    fn resource() -> ApiResource {
        ApiResource::erase::<networking::Ingress>(&())
    }

    fn fields() -> Value {
        json!({"metadata": {"annotations": true, "creationTimestamp": true}, "spec": true, "status": true})
    }
}
