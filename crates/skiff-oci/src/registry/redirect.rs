//! Sends containerd on to the host that it would have asked first, had the node no registry of its own.
//!
//! Of all its hosts' errors, containerd 2 reports a 404 in preference to a failed connection, a bad certificate or a
//! refused login (`firstErrPriority` in its resolver). A plain 404 from here would so turn each of those into
//! "not found". After a redirect, the error is the real one.

use skiff_containerd::Config;
use skiff_spec::layout;

use super::hosts::Hosts;
use super::request::{Kind, Request};
use crate::http::is_on_loopback;
use crate::remote::{Endpoint, Repository};

/// Where `request` is to be repeated; none where a 404 is the better answer.
pub async fn location(hosts: &Hosts, request: &Request) -> Option<String> {
    let reference = &request.reference;
    // containerd resolves a name with HEAD. No registry but the node's has the names under `localhost`.
    if request.wants_body || reference.registry == "localhost" {
        return None;
    }
    let endpoint = hosts
        .endpoints(&reference.registry)
        .into_iter()
        .next()
        .or_else(|| first_mirror(&Config::read().ok()?, &reference.registry))?;
    // A redirect is followed without that host's own authorities, so one that answers would seem untrusted.
    let has_own_trust = endpoint.trust.skip_verify || !endpoint.trust.authorities.is_empty();
    if has_own_trust && Repository::anonymous(&endpoint, &reference.repository).ok()?.is_up().await {
        return None;
    }
    let Endpoint { mut api, mirror_of, .. } = endpoint;
    // containerd falls back to plain HTTP for a registry on loopback, and does not after a redirect.
    if mirror_of.is_none() && is_on_loopback(&api) {
        api = api.replacen("https:", "http:", 1);
    }
    let kind = if request.kind == Kind::Manifest { "manifests" } else { "blobs" };
    let query = mirror_of.map(|registry| format!("?ns={registry}")).unwrap_or_default();
    let location = format!("{api}/{}/{kind}/{}{query}", reference.repository, reference.selector());
    Some(location).filter(|location| location.chars().all(|c| c.is_ascii_graphic()))
}

/// The first host for `registry` after the node's own, in a config with `registry.mirrors`.
fn first_mirror(config: &Config, registry: &str) -> Option<Endpoint> {
    let listed = config.mirrors_of(registry)?;
    let own = format!("http://127.0.0.1:{}", layout::REGISTRY_PORT);
    let Some(address) = listed.into_iter().find(|address| *address != own) else {
        return Some(Endpoint::of(registry));
    };
    let (scheme, rest) = address.trim_end_matches('/').split_once("://")?;
    let api = format!("{scheme}://{rest}{}", if rest.contains('/') { "" } else { "/v2" });
    Some(Endpoint { api, mirror_of: Some(registry.to_owned()), ..Endpoint::of(registry) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_mirror_is_the_one_after_the_nodes_registry() {
        let config = r#"[plugins."io.containerd.grpc.v1.cri".registry.mirrors]
            "*".endpoint = ["http://127.0.0.1:6446"]
            "a.test".endpoint = ["http://127.0.0.1:6446", "http://mirror:5000/", "http://later"]
            "b.test".endpoint = ["http://127.0.0.1:6446", "https://mirror/v2/b"]"#;
        let api = |registry| first_mirror(&config.parse().unwrap(), registry).unwrap().api;
        assert_eq!(api("a.test"), "http://mirror:5000/v2");
        assert_eq!(api("b.test"), "https://mirror/v2/b");
        assert_eq!(api("c.test"), "https://c.test/v2");
        assert!(first_mirror(&Config::default(), "a.test").is_none());
    }
}
