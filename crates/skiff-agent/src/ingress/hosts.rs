//! What one Ingress means for the others of the same host, which nginx puts into one server block.

use std::collections::BTreeSet;

use super::annotations::{NGINX, TRAEFIK};
use super::review::{Provider, Review, is_unsafe, with_prefix};
use crate::object::Object;

/// PCRE has these, and Go's regular expressions do not.
const PCRE_ONLY: [&str; 5] = ["(?=", "(?!", "(?<=", "(?<!", "(?>"];

pub fn settle(reviews: &mut [Review<'_>]) {
    refuse_for_whole_hosts(reviews);
    let for_nginx = |review: &&Review<'_>| review.provider == Provider::Nginx || !review.refusals.is_empty();
    let nginx_hosts: BTreeSet<_> =
        reviews.iter().filter(for_nginx).flat_map(|review| review.ingress.hosts()).collect();
    // The providers' rules differ in length, by which Traefik ranks them. So one provider serves all of a host.
    for review in
        reviews.iter_mut().filter(|review| review.class.is_none() && review.provider == Provider::Traefik)
    {
        if with_prefix(review.ingress, TRAEFIK).is_empty()
            && !nginx_hosts.is_disjoint(&review.ingress.hosts())
        {
            review.provider = Provider::Nginx;
            review.settings.insert("ssl-redirect", "false".to_owned());
        }
    }
    let regex_hosts = with_regexes(reviews);
    for review in reviews.iter_mut().filter(|review| review.provider == Provider::Nginx) {
        for (_, path) in
            review.ingress.paths().filter(|(host, path)| regex_hosts.contains(host) && needs_pcre(path))
        {
            review.refusals.push(format!("the path {path:?} looks ahead or behind, which Traefik cannot"));
        }
    }
}

/// A snippet for the server, or a demand for client certificates, holds for every Ingress of the host.
fn refuse_for_whole_hosts(reviews: &mut [Review<'_>]) {
    let mut refusals = Vec::new();
    for (index, review) in
        reviews.iter().enumerate().filter(|(_, review)| review.class != Some(Provider::Traefik))
    {
        let own = review.ingress.hosts();
        let sharers =
            || (0..reviews.len()).filter(|other| !own.is_disjoint(&reviews[*other].ingress.hosts()));
        let source = format!("{}/{}", review.ingress.namespace_name(), review.ingress.name());
        let nginx = with_prefix(review.ingress, NGINX);
        if nginx.get("server-snippet").is_some_and(|value| is_unsafe("server-snippet", value)) {
            let why = format!("{NGINX}server-snippet of {source} is not supported, and holds for this host");
            refusals.extend(sharers().filter(|other| *other != index).map(|other| (other, why.clone())));
        }
        if !nginx.contains_key("auth-tls-secret") || nginx.get("auth-tls-verify-client") == Some(&"off") {
            continue;
        }
        // Traefik asks for no certificate if a host's routes differ in their TLS options, as two Ingresses' do.
        let why = format!("{NGINX}auth-tls-secret of {source} needs a named host that no other Ingress has");
        let is_named = |host: &&str| !host.is_empty() && !host.starts_with('*');
        let is_unnamed = own.is_empty() || !own.iter().all(is_named);
        if sharers().count() > 1 || is_unnamed {
            refusals.extend(sharers().chain([index]).map(|other| (other, why.clone())));
        }
    }
    for (index, why) in refusals {
        let review = &mut reviews[index];
        if review.class != Some(Provider::Traefik) && !review.refusals.contains(&why) {
            review.refusals.push(why);
        }
    }
}

/// The hosts on which ingress-nginx takes every path for a regular expression.
pub fn with_regexes<'a>(reviews: &[Review<'a>]) -> BTreeSet<&'a str> {
    let uses_regexes = |review: &&Review<'_>| {
        review.is_on("use-regex") || review.get("rewrite-target").is_some_and(|target| !target.is_empty())
    };
    reviews.iter().filter(uses_regexes).flat_map(|review| review.ingress.hosts()).collect()
}

pub fn needs_pcre(path: &str) -> bool {
    PCRE_ONLY.iter().any(|construct| path.contains(construct))
}
