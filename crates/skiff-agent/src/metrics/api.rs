//! Answers requests to `metrics.k8s.io`, whose versions have the same fields. The API server has authorized them already.

use std::collections::BTreeMap;

use hyper::{Method, StatusCode, Uri};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListMeta, ObjectList, ObjectMeta, TypeMeta};
use serde::Serialize;
use serde_json::json;

use super::Store;
use super::filter::Filter;
use super::samples::{Rate, Sample, Subject};
use crate::http::{self, Response, parameter, refusal};
use crate::object::{Object, items, text};

const GROUP: &str = "metrics.k8s.io";
const NODE_METRICS: &str = "NodeMetrics";
const POD_METRICS: &str = "PodMetrics";

/// A NodeMetrics or a PodMetrics.
#[derive(Clone, Serialize)]
struct Metrics {
    #[serde(flatten)]
    types: TypeMeta,
    metadata: ObjectMeta,
    timestamp: Time,
    window: String,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "lowercase")]
enum Figures {
    Usage(Usage),
    Containers(Vec<ContainerMetrics>),
}

#[derive(Clone, Serialize)]
struct ContainerMetrics {
    name: String,
    usage: Usage,
}

type Usage = BTreeMap<&'static str, Quantity>;

pub fn answer(store: &Store, method: &Method, uri: &Uri) -> Response {
    if method != Method::GET || matches!(parameter(uri, "watch").as_str(), "true" | "1") {
        return refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "MethodNotAllowed",
            "metrics can only be got and listed",
        );
    }
    let segments: Vec<_> = uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
    let api_version = format!("{GROUP}/{}", segments.get(2).unwrap_or(&""));
    let (kind, namespace, name) = match segments[..] {
        // Without these, the API server would keep asking and logging errors.
        ["openapi", "v2"] => {
            return http::json(
                &json!({"swagger": "2.0", "info": {"title": GROUP, "version": "1"}, "paths": {}}),
            );
        }
        ["openapi", "v3"] => return http::json(&json!({"paths": {}})),
        ["apis", GROUP, "v1" | "v1beta1", ref rest @ ..] => match *rest {
            [] => return http::json(&discovery(api_version)),
            ["nodes"] => (NODE_METRICS, None, None),
            ["nodes", node] => (NODE_METRICS, None, Some(node)),
            ["pods"] => (POD_METRICS, None, None),
            ["namespaces", namespace, "pods"] => (POD_METRICS, Some(namespace), None),
            ["namespaces", namespace, "pods", pod] => (POD_METRICS, Some(namespace), Some(pod)),
            _ => return not_found(uri.path()),
        },
        _ => return not_found(uri.path()),
    };
    let filter = match Filter::from_query(uri) {
        Ok(filter) => filter,
        Err(error) => return refusal(StatusCode::BAD_REQUEST, "BadRequest", &error.to_string()),
    };
    let is_asked_for = |object: &ObjectMeta| {
        (namespace.is_none() || namespace == object.namespace.as_deref())
            && (name.is_none() || name == object.name.as_deref())
    };
    let types = TypeMeta { api_version, kind: kind.to_owned() };
    let items: Vec<_> = if kind == NODE_METRICS {
        let nodes = store.nodes.iter().filter(|node| is_asked_for(&node.metadata) && filter.picks_node(node));
        nodes.filter_map(|node| of_node(store, node, &types)).collect()
    } else {
        let pods = store.pods.iter().filter(|pod| is_asked_for(&pod.metadata) && filter.picks_pod(pod));
        pods.filter_map(|pod| of_pod(store, pod, &types)).collect()
    };
    match name {
        Some(name) => items.first().map_or_else(|| not_found(&format!("{kind} {name:?}")), http::json),
        None => {
            let types = TypeMeta { kind: format!("{kind}List"), ..types };
            http::json(&ObjectList { types, metadata: ListMeta::default(), items })
        }
    }
}

/// `None` until the node has been measured.
fn of_node(store: &Store, node: &Node, types: &TypeMeta) -> Option<Metrics> {
    let measured = measured(store, node.name(), &Subject::default())?;
    metrics(types, &node.metadata, measured, Figures::Usage(usage(measured)))
}

/// `None` until all of the pod's running containers have been measured.
fn of_pod(store: &Store, pod: &Pod, types: &TypeMeta) -> Option<Metrics> {
    let statuses = items(&pod.status, |status| &status.container_statuses).iter();
    let statuses = statuses.chain(items(&pod.status, |status| &status.init_container_statuses));
    let (mut containers, mut first) = (Vec::new(), None);
    for status in statuses.filter(|status| status.state.as_ref().is_some_and(|state| state.running.is_some()))
    {
        let subject = [pod.namespace_name(), pod.name(), &status.name].map(String::from);
        let measured = measured(store, text(&pod.spec, |spec| &spec.node_name), &subject)?;
        first.get_or_insert(measured);
        containers.push(ContainerMetrics { name: status.name.clone(), usage: usage(measured) });
    }
    metrics(types, &pod.metadata, first?, Figures::Containers(containers))
}

/// `None` if the sample's time is out of range.
fn metrics(
    types: &TypeMeta,
    of: &ObjectMeta,
    (sample, rate): (Sample, Rate),
    figures: Figures,
) -> Option<Metrics> {
    Some(Metrics {
        types: types.clone(),
        metadata: ObjectMeta {
            name: of.name.clone(),
            namespace: of.namespace.clone(),
            labels: of.labels.clone(),
            creation_timestamp: Some(Time(Timestamp::now())),
            ..ObjectMeta::default()
        },
        timestamp: Time(Timestamp::from_second(sample.time.as_secs().try_into().ok()?).ok()?),
        window: format!("{:.3}s", rate.window.as_secs_f64()),
        figures,
    })
}

fn measured(store: &Store, node: &str, subject: &Subject) -> Option<(Sample, Rate)> {
    let usage = store.usages.get(node)?.get(subject)?;
    Some((usage.sample, usage.rate?))
}

fn usage((sample, rate): (Sample, Rate)) -> Usage {
    let (cpu, memory) = (format!("{}n", rate.nanocores), format!("{}Ki", sample.memory_bytes / 1024));
    [("cpu", Quantity(cpu)), ("memory", Quantity(memory))].into()
}

fn discovery(group_version: String) -> APIResourceList {
    let resource = |name: &str, kind: &str, namespaced| APIResource {
        name: name.to_owned(),
        kind: kind.to_owned(),
        namespaced,
        verbs: vec!["get".to_owned(), "list".to_owned()],
        ..APIResource::default()
    };
    let resources = vec![resource("nodes", NODE_METRICS, false), resource("pods", POD_METRICS, true)];
    APIResourceList { group_version, resources }
}

fn not_found(what: &str) -> Response {
    refusal(StatusCode::NOT_FOUND, "NotFound", &format!("{what} not found"))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use http_body_util::BodyExt;
    use serde_json::Value;

    use super::super::samples::{Usages, advance};
    use super::*;
    use crate::informer::received;

    /// The answer for `path`, about a node and a container that used one core in the ten seconds from `second` on.
    fn get(path: &str, second: u64) -> Value {
        let series = [
            "node_cpu_usage_seconds_total",
            r#"container_cpu_usage_seconds_total{container="c",namespace="n",pod="p"}"#,
        ];
        let sample = |offset| series.map(|name| format!("{name} {offset} {}000\n", second + offset)).concat();
        let usages = advance(&advance(&Usages::new(), &sample(0)), &sample(10));
        let statuses = json!([{"name": "c", "state": {"running": {"startedAt": "1970-01-01T00:00:00Z"}}}, {"name": "done"}]);
        let pod = json!({
            "metadata": {"namespace": "n", "name": "p"}, "spec": {"nodeName": "a"}, "status": {"containerStatuses": statuses},
        });
        let nodes = vec![received(json!({"metadata": {"name": "a"}}))];
        let store = Store { nodes, pods: vec![received(pod)], usages: [("a".to_owned(), usages)].into() };
        let response =
            answer(&store, &Method::GET, &format!("/apis/metrics.k8s.io/v1beta1/{path}").parse().unwrap());
        serde_json::from_slice(&response.into_body().collect().now_or_never().unwrap().unwrap().to_bytes())
            .unwrap()
    }

    #[test]
    fn a_sample_is_served_unless_its_time_is_absurd() {
        let (node, usage) = (get("nodes/a", 50), json!({"cpu": "1000000000n", "memory": "0Ki"}));
        assert_eq!((&node["usage"], &node["timestamp"]), (&usage, &json!("1970-01-01T00:01:00Z")));
        assert_eq!(
            get("namespaces/n/pods", 50)["items"][0]["containers"],
            json!([{"name": "c", "usage": usage}])
        );
        assert_eq!(get("namespaces/other/pods", 50)["items"], json!([]));
        assert_eq!(get("nodes/a", 1 << 40)["code"], 404);
    }
}
