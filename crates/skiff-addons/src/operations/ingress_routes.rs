//! Whether Traefik has each Ingress, and leads it to the pods that are behind it now. Pods get new addresses at a restart.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{Ingress, IngressRule};
use skiff_kube::blocking::Client;
use skiff_process::wait::Wait;

use crate::health::{Check, host_url, http_get};
use crate::objects::{ObjectRef, label};
use crate::record::Record;
use crate::target::Target;
use crate::wait::{Pending, until_nothing_pending};

/// Some Ingresses never lead to their pods' addresses, such as those of another controller.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub(super) fn wait_until_current(target: &Target<'_>, ingress: &Record, wait: &Wait<'_>) -> Result<()> {
    let dashboard = ingress.checks.iter().find_map(|check| match check {
        Check::Http { port, host: Some(host), .. } => Some((host_url(target, *port, "/api/rawdata"), host)),
        _ => None,
    });
    let Some((url, host)) = dashboard else { return Ok(()) };
    let began = Instant::now();
    until_nothing_pending(wait, || {
        let pending = first_unrouted(&target.client, &url, host)
            .unwrap_or_else(|error| Some(format!("{url}: {error:#}")));
        Ok(pending.filter(|_| began.elapsed() < LONGEST_WAIT))
    })
}

fn first_unrouted(client: &Client, url: &str, host: &str) -> Result<Pending> {
    let (slices, ingresses) = (client.all::<EndpointSlice>().list()?, client.all::<Ingress>().list()?);
    let routes = http_get(url, Some(host))?.text()?;
    let is_routed = |address: &str| {
        routes.contains(&format!("//{address}:")) || routes.contains(&format!("//[{address}]:"))
    };
    Ok(ingresses.iter().filter(|ingress| has_address(ingress)).find_map(|ingress| {
        // Each of Traefik's providers loads by itself, and names its routers after the Ingress.
        let ObjectRef { namespace, name, .. } = ObjectRef::of(ingress);
        let words: Vec<_> = [&namespace, &name]
            .iter()
            .flat_map(|it| it.split(['-', '.']))
            .filter(|it| !it.is_empty())
            .collect();
        if !rules(ingress).is_empty() && !routes.contains(&format!("\"{}-", words.join("-"))) {
            return Some(format!("Traefik to load the Ingress {name}"));
        }
        let own = slices.iter().filter(|slice| is_backend(slice, ingress));
        let endpoints = own.flat_map(|slice| slice.endpoints.as_deref().unwrap_or_default());
        let ready =
            endpoints.filter(|endpoint| endpoint.conditions.as_ref().and_then(|it| it.ready) != Some(false));
        let address =
            ready.filter_map(|endpoint| endpoint.addresses.first()).find(|address| !is_routed(address))?;
        Some(format!("Traefik to lead the Ingress {name} to {address}"))
    }))
}

fn has_address(ingress: &Ingress) -> bool {
    let addresses =
        ingress.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    addresses.is_some_and(|addresses| !addresses.is_empty())
}

fn rules(ingress: &Ingress) -> &[IngressRule] {
    ingress.spec.as_ref().and_then(|spec| spec.rules.as_deref()).unwrap_or_default()
}

fn is_backend(slice: &EndpointSlice, ingress: &Ingress) -> bool {
    let paths = rules(ingress).iter().filter_map(|rule| rule.http.as_ref()).flat_map(|http| &http.paths);
    let default = ingress.spec.as_ref().and_then(|spec| spec.default_backend.as_ref());
    let mut services =
        paths.map(|path| &path.backend).chain(default).filter_map(|backend| backend.service.as_ref());
    slice.metadata.namespace == ingress.metadata.namespace
        && services.any(|service| label(slice, "kubernetes.io/service-name") == Some(&service.name))
}
