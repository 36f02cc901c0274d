//! What Traefik is shown. The objects are JSON, because they carry fields that the filter does not know.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::networking::v1::{IngressClass, IngressClassSpec};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::annotations::{NGINX, TRAEFIK};
use super::review::{Provider, Review, with_prefix};
use super::{API_VERSION, hosts, object};

/// No Service can have this name, and the nginx provider answers 503 for one that does not exist.
const NO_SERVICE: &str = "refused.invalid";

/// By namespace and name.
pub type Collection = BTreeMap<(String, String), Value>;

#[derive(PartialEq)]
pub struct View {
    pub ingresses: Collection,
    pub classes: Collection,
    /// For Traefik's HTTP provider.
    pub configuration: Value,
}

impl View {
    pub fn of(reviews: &[Review<'_>]) -> Self {
        let keyed = |object: Value| {
            let part = |key| object["metadata"][key].as_str().unwrap_or_default().to_owned();
            ((part("namespace"), part("name")), object)
        };
        let class = |(name, controller): (&str, &str)| {
            let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
            let spec = IngressClassSpec { controller: Some(controller.to_owned()), parameters: None };
            json!(IngressClass { metadata, spec: Some(spec) })
        };
        let classes = [("traefik", "traefik.io/ingress-controller"), ("nginx", "k8s.io/ingress-nginx")];
        let paths = Paths::of(reviews);
        let ingresses = reviews.iter().map(|review| shown(review, &paths)).chain([readiness_ingress()]);
        Self {
            ingresses: ingresses.map(keyed).collect(),
            classes: classes.into_iter().map(class).map(keyed).collect(),
            configuration: configuration(reviews),
        }
    }
}

/// What all Ingresses together say about each path.
struct Paths<'a> {
    regex_hosts: BTreeSet<&'a str>,
    /// Hosts and paths that are their own `rewrite-target`, which both controllers then leave alone.
    not_rewritten: BTreeSet<(&'a str, &'a str)>,
}

impl<'a> Paths<'a> {
    fn of(reviews: &[Review<'a>]) -> Self {
        let not_rewritten = reviews.iter().flat_map(|review| {
            review.ingress.paths().filter(|(_, path)| review.get("rewrite-target") == Some(path))
        });
        Self { regex_hosts: hosts::with_regexes(reviews), not_rewritten: not_rewritten.collect() }
    }

    /// nginx replaces the whole path with the `rewrite-target`, and Traefik only the part that matches. All paths of
    /// the host are made to match to the end, so that the longest still wins.
    fn adapt(&self, host: &str, path: &str, entry: &mut Value) {
        if !self.regex_hosts.contains(host) || path.is_empty() {
            return;
        }
        let path = if hosts::needs_pcre(path) {
            // Its Ingress is refused, for everything that the path could match.
            format!("{}.*", path.split(['(', '[', '\\']).next().unwrap_or_default())
        } else if self.not_rewritten.contains(&(host, path)) {
            path.to_owned()
        } else {
            format!("{path}.*")
        };
        (entry["path"], entry["pathType"]) = (path.into(), "ImplementationSpecific".into());
    }
}

/// A refused Ingress keeps its routes, or its requests would go to an Ingress with a shorter path.
fn shown(review: &Review<'_>, paths: &Paths<'_>) -> Value {
    let (ingress, is_refused) = (review.ingress, !review.refusals.is_empty());
    let is_traefiks = review.provider == Provider::Traefik && !is_refused;
    let mut spec = ingress.raw_spec.clone();
    spec["ingressClassName"] = if is_traefiks { "traefik" } else { "nginx" }.into();
    let annotations: BTreeMap<_, _> = if is_traefiks {
        with_prefix(ingress, TRAEFIK)
            .iter()
            .map(|(name, value)| (format!("{TRAEFIK}{name}"), (*value).to_owned()))
            .collect()
    } else {
        let shapes_routes =
            |name: &str| ["canary", "rewrite-target", "server-alias", "use-regex"].contains(&name);
        let settings = review.settings.iter().filter(|(name, _)| !is_refused || shapes_routes(name));
        settings.map(|(name, value)| (format!("{NGINX}{name}"), value.clone())).collect()
    };
    let nowhere = json!({"service": {"name": NO_SERVICE, "port": {"number": 80}}});
    if let Some(backend) = spec.get_mut("defaultBackend").filter(|_| is_refused) {
        *backend = nowhere.clone();
    }
    for (rule_index, rule) in ingress.rules().iter().enumerate() {
        for (index, entry) in object::entries(rule).iter().enumerate() {
            let raw_entry = &mut spec["rules"][rule_index]["http"]["paths"][index];
            if is_refused {
                raw_entry["backend"] = nowhere.clone();
            }
            if !is_traefiks && !review.is_on("ssl-passthrough") {
                paths.adapt(object::host(rule), object::path(entry), raw_entry);
            }
        }
    }
    let metadata = ObjectMeta {
        namespace: ingress.metadata.namespace.clone(),
        name: ingress.metadata.name.clone(),
        creation_timestamp: ingress.metadata.creation_timestamp.clone(),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    };
    json!({"apiVersion": API_VERSION, "kind": "Ingress", "metadata": metadata, "spec": spec})
}

/// Makes Traefik's own Ingress provider define a service, which [`configuration`] refers to.
fn readiness_ingress() -> Value {
    let backend = json!({"service": {"name": "traefik", "port": {"name": "web"}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    let annotations = json!({format!("{TRAEFIK}router.entrypoints"): "internal"});
    json!({
        "apiVersion": API_VERSION,
        "kind": "Ingress",
        "metadata": {"namespace": "ingress", "name": "skiff-readiness", "annotations": annotations},
        "spec": {"ingressClassName": "traefik", "rules": [{"host": "readiness.invalid", "http": {"paths": paths}}]},
    })
}

/// The routes that check passwords, and `/ready`. Traefik builds a route only once all that it refers to exists, and
/// that one refers to something from each provider.
fn configuration(reviews: &[Review<'_>]) -> Value {
    let route = |entry_point: &str, path: &str, middlewares: &[&str]| {
        let rule = format!("Path(`/{path}`)");
        json!({"entryPoints": [entry_point], "rule": rule, "middlewares": middlewares, "service": "ping@internal"})
    };
    let refer_to = |service: &str| json!({"errors": {"status": ["599"], "service": service}});
    let mut middlewares = json!({
        "after-ingresses": refer_to("ingress-traefik-web@kubernetes"),
        "after-nginx": refer_to("unavailable-service@kubernetesingressnginx"),
    });
    let each_provider = ["after-ingresses", "after-nginx", "ingress-loaded@kubernetescrd"];
    let mut routers = json!({"ready": route("traefik", "ready", &each_provider)});
    for auth in reviews.iter().filter_map(|review| review.basic_auth.as_ref()) {
        let name = auth.name();
        routers[&name] = route("internal", &name, &[&name]);
        middlewares[&name] = auth.middleware.clone();
    }
    json!({"http": {"routers": routers, "middlewares": middlewares}})
}
