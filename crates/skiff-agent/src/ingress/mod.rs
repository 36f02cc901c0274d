//! The filter that runs beside Traefik, and is what Traefik takes for the API server.
//!
//! Traefik reads only some of ingress-nginx's annotations, and serves an Ingress whose others it skips. The filter
//! shows it each Ingress in a form that it serves as ingress-nginx would, or else in one that answers 503. Traefik
//! never sees the original, so there is no moment at which it serves that.

mod annotations;
mod basic_auth;
mod hosts;
mod ranges;
mod review;
mod server;
#[cfg(test)]
mod tests;
mod view;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::{env, iter};

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use skiff_kube::object::{array, name, namespace, text};
use skiff_kube::{ApiError, Client};

use self::review::Review;
use self::view::{History, View};
use crate::controller::{self, Objects, Watches, try_all};
use crate::events::Warnings;
use crate::mirrors::Mirrors;

const API_VERSION: &str = "networking.k8s.io/v1";
const INGRESSES: &str = "/apis/networking.k8s.io/v1/ingresses";
const CLASSES: &str = "/apis/networking.k8s.io/v1/ingressclasses";
/// Helm's records are large, and Traefik leaves them out too.
const SECRETS: &str = "/api/v1/secrets?labelSelector=owner!%3Dhelm";
const OWN_SERVICE: &str = "/api/v1/namespaces/ingress/services?fieldSelector=metadata.name%3Dtraefik";
const LOAD_BALANCER: &str =
    "/api/v1/namespaces/kube-system/configmaps?fieldSelector=metadata.name%3Dskiff-loadbalancer";

/// Returns only if it cannot start.
pub fn run() -> Result<()> {
    let variable = |name| env::var(name).with_context(|| format!("{name} is not set; this runs in a pod"));
    let address: IpAddr = variable("KUBERNETES_SERVICE_HOST")?.parse()?;
    let api_server =
        format!("https://{}", SocketAddr::new(address, variable("KUBERNETES_SERVICE_PORT")?.parse()?));
    let client = Client::in_pod(&api_server)?;
    let history = Arc::new(History::new());
    server::start(Arc::clone(&history), api_server)?;

    let mut warnings = Warnings::default();
    controller::repeat("ingress", Arc::new(Mirrors::new(client.clone())), |watches| {
        reconcile(watches, &client, &history, &mut warnings)
    })
}

fn reconcile(
    watches: &mut Watches,
    client: &Client,
    history: &History,
    warnings: &mut Warnings,
) -> Result<()> {
    let [ingresses, classes, secrets, services, load_balancer] =
        watches.watch([INGRESSES, CLASSES, SECRETS, OWN_SERVICE, LOAD_BALANCER])?;
    let reviews = review::all(&ingresses, &classes, &secrets);
    history.publish(View::of(&reviews));

    warnings.forget_all_but(&ingresses);
    let addresses = addresses(&services, &load_balancer);
    try_all(reviews.iter().map(|review| report(client, warnings, review, &addresses)))
}

/// The load balancer's addresses for Traefik, after the host's loopback unless the host can reach those.
fn addresses(services: &Objects, load_balancer: &Objects) -> Vec<Value> {
    let granted = services.iter().flat_map(|service| array(service, "/status/loadBalancer/ingress"));
    let granted: Vec<_> = granted.filter_map(|entry| entry.get("ip")).map(|ip| json!({"ip": ip})).collect();
    let has_relays = load_balancer.iter().any(|settings| !text(settings, "/data/ports").is_empty());
    if granted.is_empty() || has_relays {
        iter::once(json!({"ip": "127.0.0.1"})).chain(granted).collect()
    } else {
        granted
    }
}

fn report(client: &Client, warnings: &mut Warnings, review: &Review<'_>, addresses: &[Value]) -> Result<()> {
    let ingress = review.ingress;
    let refusals = review.refusals.iter().map(|why| ("Refused", format!("not served: {why}")));
    let ignored = review.ignored.iter().map(|why| ("SettingIgnored", why.clone()));
    warnings.say(client, (API_VERSION, "Ingress"), ingress, refusals.chain(ignored));

    let addresses = if review.refusals.is_empty() { addresses } else { &[] };
    if array(ingress, "/status/loadBalancer/ingress") == addresses {
        return Ok(());
    }
    let path =
        format!("/apis/{API_VERSION}/namespaces/{}/ingresses/{}/status", namespace(ingress), name(ingress));
    let patch = json!({"status": {"loadBalancer": {"ingress": addresses}}});
    ApiError::allow(ApiError::NOT_FOUND, client.merge_patch(&path, &patch)).map(drop)
}
