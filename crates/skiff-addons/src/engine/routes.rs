//! Whether Traefik has each Ingress, and leads it to the pods that are behind it now. Pods get new addresses at a restart.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;
use skiff_kube::object::{self, array, label, text};

use super::Engine;
use super::health::{Check, http_get};
use super::record::Record;
use super::wait::{Deadline, Pending};

/// Some Ingresses never lead to their pods' addresses, such as those of another controller.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

impl Engine<'_> {
    pub(super) fn await_routes(&self, ingress: &Record, deadline: &Deadline<'_>) -> Result<()> {
        let dashboard = ingress.checks.iter().find_map(|check| match check {
            Check::Http { port, host: Some(host), .. } => Some((self.host_url(*port, "/api/rawdata"), host)),
            _ => None,
        });
        let Some((url, host)) = dashboard else { return Ok(()) };
        let began = Instant::now();
        deadline.until(|| {
            let pending =
                self.unrouted_pod(&url, host).unwrap_or_else(|error| Some(format!("{url}: {error:#}")));
            Ok(pending.filter(|_| began.elapsed() < LONGEST_WAIT))
        })
    }

    fn unrouted_pod(&self, url: &str, host: &str) -> Result<Pending> {
        let slices = self.client.list("/apis/discovery.k8s.io/v1/endpointslices")?;
        let mut ingresses = self.client.list("/apis/networking.k8s.io/v1/ingresses")?;
        ingresses.retain(|ingress| !array(ingress, "/status/loadBalancer/ingress").is_empty());
        let routes = http_get(url, Some(host))?.body_mut().read_to_string()?;
        let is_routed = |address: &str| {
            routes.contains(&format!("//{address}:")) || routes.contains(&format!("//[{address}]:"))
        };
        Ok(ingresses.iter().find_map(|ingress| {
            // Each of Traefik's providers loads by itself, and names its routers after the Ingress.
            let name = format!("{}-{}", object::namespace(ingress), object::name(ingress));
            let words: Vec<_> = name.split(['-', '.']).filter(|word| !word.is_empty()).collect();
            if !array(ingress, "/spec/rules").is_empty()
                && !routes.contains(&format!("\"{}-", words.join("-")))
            {
                return Some(format!("Traefik to load the Ingress {}", object::name(ingress)));
            }
            let own = slices.iter().filter(|slice| is_backend(slice, ingress));
            let endpoints = own.flat_map(|slice| array(slice, "/endpoints"));
            let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] != false);
            let address = ready.map(|endpoint| text(endpoint, "/addresses/0")).find(|one| !is_routed(one))?;
            Some(format!("Traefik to lead the Ingress {} to {address}", object::name(ingress)))
        }))
    }
}

fn is_backend(slice: &Value, ingress: &Value) -> bool {
    let paths = array(ingress, "/spec/rules").iter().flat_map(|rule| array(rule, "/http/paths"));
    let mut backends = paths.map(|path| &path["backend"]).chain(ingress.pointer("/spec/defaultBackend"));
    object::namespace(slice) == object::namespace(ingress)
        && backends
            .any(|backend| label(slice, "kubernetes.io/service-name") == Some(text(backend, "/service/name")))
}
