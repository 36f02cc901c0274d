//! What Traefik is shown, and the recent versions of that, from which a watch's events are worked out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value, json};
use skiff_kube::object::{name, namespace, text};

use super::annotations::{NGINX, TRAEFIK};
use super::review::{Provider, Review, with_prefix};
use super::{API_VERSION, hosts};
use crate::mirrors::lock;

/// No Service can have this name, and the nginx provider answers 503 for one that does not exist.
const NO_SERVICE: &str = "refused.invalid";
const VERSIONS_KEPT: usize = 16;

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
        let keyed = |object: Value| ((namespace(&object).to_owned(), name(&object).to_owned()), object);
        let class = |(name, controller)| {
            let spec = json!({"controller": controller});
            json!({"apiVersion": API_VERSION, "kind": "IngressClass", "metadata": {"name": name}, "spec": spec})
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
            hosts::paths(review.ingress).filter(|(_, path)| review.get("rewrite-target") == Some(path))
        });
        Self { regex_hosts: hosts::with_regexes(reviews), not_rewritten: not_rewritten.collect() }
    }

    /// nginx replaces the whole path with the `rewrite-target`, and Traefik only the part that matches. All paths of
    /// the host are made to match to the end, so that the longest still wins.
    fn adapt(&self, host: &str, entry: &mut Value) {
        let path = text(entry, "/path");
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
    let mut spec = ingress["spec"].clone();
    spec["ingressClassName"] = if is_traefiks { "traefik" } else { "nginx" }.into();
    let annotations: Map<_, _> = if is_traefiks {
        with_prefix(ingress, TRAEFIK)
            .iter()
            .map(|(name, value)| (format!("{TRAEFIK}{name}"), json!(value)))
            .collect()
    } else {
        let shapes_routes =
            |name: &str| ["canary", "rewrite-target", "server-alias", "use-regex"].contains(&name);
        let settings = review.settings.iter().filter(|(name, _)| !is_refused || shapes_routes(name));
        settings.map(|(name, value)| (format!("{NGINX}{name}"), json!(value))).collect()
    };
    let nowhere = json!({"service": {"name": NO_SERVICE, "port": {"number": 80}}});
    if let Some(backend) = spec.get_mut("defaultBackend").filter(|_| is_refused) {
        *backend = nowhere.clone();
    }
    for rule in spec.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten() {
        let host = text(rule, "/host").to_owned();
        for entry in rule.pointer_mut("/http/paths").and_then(Value::as_array_mut).into_iter().flatten() {
            if is_refused {
                entry["backend"] = nowhere.clone();
            }
            if !is_traefiks && !review.is_on("ssl-passthrough") {
                paths.adapt(&host, entry);
            }
        }
    }
    let metadata = json!({
        "namespace": namespace(ingress),
        "name": name(ingress),
        "creationTimestamp": ingress["metadata"]["creationTimestamp"],
        "annotations": annotations,
    });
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

/// A view, and its `resourceVersion`.
pub type Version = (u64, Arc<View>);

pub struct History {
    /// Oldest first.
    versions: Mutex<VecDeque<Version>>,
    changed: Condvar,
}

impl History {
    pub fn new() -> Self {
        Self { versions: Mutex::default(), changed: Condvar::new() }
    }

    pub fn publish(&self, view: View) {
        let mut versions = lock(&self.versions);
        let number = match versions.back() {
            Some((_, latest)) if **latest == view => return,
            Some((number, _)) => number + 1,
            // Numbers of an earlier run, which Traefik may ask for, are not used again.
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
        };
        versions.push_back((number, Arc::new(view)));
        if versions.len() > VERSIONS_KEPT {
            versions.pop_front();
        }
        self.changed.notify_all();
    }

    pub fn get(&self, wanted: u64) -> Option<Version> {
        lock(&self.versions).iter().find(|(number, _)| *number == wanted).cloned()
    }

    /// The latest version, once there is one after `known`.
    pub fn after(&self, known: u64, patience: Duration) -> Option<Version> {
        let newer =
            |versions: &VecDeque<Version>| versions.back().filter(|(number, _)| *number > known).cloned();
        let waited = self
            .changed
            .wait_timeout_while(lock(&self.versions), patience, |versions| newer(versions).is_none());
        newer(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }
}
