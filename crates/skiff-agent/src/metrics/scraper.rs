//! Asks every kubelet for its counters, at intervals.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use hyper::Request;
use k8s_openapi::api::core::v1::Node;
use skiff_kube::{Conditions, Credentials};
use skiff_spec::layout;
use tokio::time::{sleep, timeout};

use super::Store;
use super::samples::{self, Subject, Usages};
use crate::object::{Object, named};
use crate::{api, nodes};

/// The kubelet refreshes its containers' counters about this often.
const INTERVAL: Duration = Duration::from_secs(10);
/// While a node has only one sample, and so no rate.
const FIRST_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(8);

pub async fn run(store: Rc<RefCell<Store>>) {
    loop {
        let mut nodes = store.borrow().nodes.clone();
        nodes.retain(|node| node.is("Ready"));
        store.borrow_mut().usages.retain(|known, _| named(&nodes, known).is_some());
        join_all(nodes.iter().map(|node| refresh(&store, node))).await;
        let lacks_rate =
            |usages: &Usages| usages.get(&Subject::default()).is_some_and(|usage| usage.rate.is_none());
        let is_early = store.borrow().usages.values().any(lacks_rate);
        sleep(if is_early { FIRST_INTERVAL } else { INTERVAL }).await;
    }
}

async fn refresh(store: &RefCell<Store>, node: &Node) {
    let text = fetch(node).await.unwrap_or_else(|error| {
        tracing::warn!("no metrics from {}: {error:#}", node.name());
        String::new()
    });
    let mut store = store.borrow_mut();
    let usages = store.usages.entry(node.name().to_owned()).or_default();
    *usages = samples::advance(usages, &text);
}

async fn fetch(node: &Node) -> Result<String> {
    let address = *nodes::internal_addresses(node).first().context("it has no address")?;
    let endpoint =
        node.status.as_ref().and_then(|status| status.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref());
    let port = endpoint.context("it names no port for its kubelet")?.port.try_into()?;
    let server = format!("https://{}", SocketAddr::new(address, port));
    let credentials =
        Credentials { server, ..Credentials::from_kubeconfig(Path::new(layout::AGENT_KUBECONFIG))? };
    let kubelet = api::connect(credentials.to_config()?)?;
    let answer =
        timeout(TIMEOUT, kubelet.request_text(Request::get("/metrics/resource").body(Vec::new())?)).await;
    answer.context("its kubelet does not answer")?.map_err(api::plain)
}
