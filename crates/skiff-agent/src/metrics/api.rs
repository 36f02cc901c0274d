//! Answers requests to `metrics.k8s.io`, whose versions have the same fields. The API server has authorized them already.

use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use skiff_kube::object::{array, name, namespace, text};

use super::Store;
use super::filter::Filter;
use super::samples::{Rate, Sample, Subject};
use crate::http::{Answer, parameter, refusal};

const GROUP: &str = "metrics.k8s.io";

pub fn answer(store: &Store, method: &str, target: &str) -> Answer {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if method != "GET" || matches!(parameter(query, "watch").as_str(), "true" | "1") {
        return refusal(405, "MethodNotAllowed", "metrics can only be got and listed");
    }
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let version = format!("{GROUP}/{}", segments.get(2).unwrap_or(&""));
    let (kind, home, wanted) = match segments[..] {
        // Without these, the API server would keep asking and logging errors.
        ["openapi", "v2"] => {
            return (200, json!({"swagger": "2.0", "info": {"title": GROUP, "version": "1"}, "paths": {}}));
        }
        ["openapi", "v3"] => return (200, json!({"paths": {}})),
        ["apis", GROUP, "v1" | "v1beta1", ref rest @ ..] => match *rest {
            [] => return (200, discovery(&version)),
            ["nodes"] => (Kind::Node, None, None),
            ["nodes", node] => (Kind::Node, None, Some(node)),
            ["pods"] => (Kind::Pod, None, None),
            ["namespaces", home, "pods"] => (Kind::Pod, Some(home), None),
            ["namespaces", home, "pods", pod] => (Kind::Pod, Some(home), Some(pod)),
            _ => return not_found(path),
        },
        _ => return not_found(path),
    };
    let filter = match Filter::from_query(query) {
        Ok(filter) => filter,
        Err(error) => return refusal(400, "BadRequest", &error.to_string()),
    };
    let objects = kind.objects(store).iter().filter(|object| {
        home.is_none_or(|home| home == namespace(object))
            && wanted.is_none_or(|wanted| wanted == name(object))
            && filter.picks(object)
    });
    let mut items = objects.filter_map(|object| kind.metrics(store, object, &version));
    match wanted {
        Some(wanted) => {
            items.next().map_or_else(|| not_found(&format!("{} {wanted:?}", kind.name())), |item| (200, item))
        }
        None => {
            let (kind, items) = (format!("{}List", kind.name()), items.collect::<Value>());
            (200, json!({"kind": kind, "apiVersion": version, "metadata": {}, "items": items}))
        }
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Node,
    Pod,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Node => "NodeMetrics",
            Self::Pod => "PodMetrics",
        }
    }

    fn objects(self, store: &Store) -> &[Arc<Value>] {
        match self {
            Self::Node => &store.nodes,
            Self::Pod => &store.pods,
        }
    }

    /// `None` until all of `object` has been measured.
    fn metrics(self, store: &Store, object: &Value, version: &str) -> Option<Value> {
        let mut metadata = json!({"name": name(object), "creationTimestamp": timestamp(SystemTime::now())?});
        metadata["labels"] = object["metadata"]["labels"].clone();
        let (key, value, (sample, rate)) = match self {
            Self::Node => {
                let measured = measured(store, name(object), &Subject::default())?;
                ("usage", quantities(measured), measured)
            }
            Self::Pod => {
                metadata["namespace"] = namespace(object).into();
                let containers = containers(store, object)?;
                let entries = containers
                    .iter()
                    .map(|(name, measured)| json!({"name": name, "usage": quantities(*measured)}));
                ("containers", entries.collect(), containers.first()?.1)
            }
        };
        Some(json!({
            "kind": self.name(),
            "apiVersion": version,
            "metadata": metadata,
            "timestamp": timestamp(SystemTime::UNIX_EPOCH.checked_add(sample.time)?)?,
            "window": seconds(rate.window),
            key: value,
        }))
    }
}

/// The pod's running containers, if all have been measured.
fn containers<'a>(store: &Store, pod: &'a Value) -> Option<Vec<(&'a str, (Sample, Rate))>> {
    let statuses =
        array(pod, "/status/containerStatuses").iter().chain(array(pod, "/status/initContainerStatuses"));
    let running =
        statuses.filter(|status| status["state"]["running"].is_object()).map(|status| text(status, "/name"));
    let measure = |container| {
        let subject = [namespace(pod), name(pod), container].map(String::from);
        Some((container, measured(store, text(pod, "/spec/nodeName"), &subject)?))
    };
    running.map(measure).collect()
}

fn measured(store: &Store, node: &str, subject: &Subject) -> Option<(Sample, Rate)> {
    let usage = store.usages.get(node)?.get(subject)?;
    Some((usage.sample, usage.rate?))
}

fn quantities((sample, rate): (Sample, Rate)) -> Value {
    json!({"cpu": format!("{}n", rate.nanocores), "memory": format!("{}Ki", sample.memory_bytes / 1024)})
}

/// `None` after the year 9999, where `to_string` would panic.
fn timestamp(time: SystemTime) -> Option<String> {
    let mut text = String::new();
    write!(text, "{}", humantime::format_rfc3339_seconds(time)).ok()?;
    Some(text)
}

fn seconds(duration: Duration) -> String {
    format!("{:.3}s", duration.as_secs_f64())
}

fn discovery(version: &str) -> Value {
    let resource = |name, kind: Kind, namespaced| {
        json!({
            "name": name,
            "singularName": "",
            "kind": kind.name(),
            "namespaced": namespaced,
            "verbs": ["get", "list"],
        })
    };
    json!({
        "kind": "APIResourceList",
        "apiVersion": "v1",
        "groupVersion": version,
        "resources": [resource("nodes", Kind::Node, false), resource("pods", Kind::Pod, true)],
    })
}

fn not_found(what: &str) -> Answer {
    refusal(404, "NotFound", &format!("{what} not found"))
}

#[cfg(test)]
mod tests {
    use super::super::samples::{Usages, advance};
    use super::*;

    /// The answer about a node that used one core in the ten seconds from `second` on.
    fn node_metrics(second: u64) -> Answer {
        let sample = |offset| format!("node_cpu_usage_seconds_total {offset} {}000", second + offset);
        let usages = advance(&advance(&Usages::new(), &sample(0)), &sample(10));
        let nodes = vec![json!({"metadata": {"name": "a"}}).into()];
        let store = Store { nodes, pods: Vec::new(), usages: [("a".to_owned(), usages)].into() };
        answer(&store, "GET", "/apis/metrics.k8s.io/v1beta1/nodes/a")
    }

    #[test]
    fn a_sample_is_served_unless_its_time_is_absurd() {
        let (status, body) = node_metrics(50);
        assert_eq!((status, text(&body, "/usage/cpu")), (200, "1000000000n"));
        assert_eq!(body["timestamp"], "1970-01-01T00:01:00Z");
        assert_eq!(node_metrics(1 << 40).0, 404);
    }
}
