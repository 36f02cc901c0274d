//! What Traefik is shown for each kind of Ingress.

use serde_json::{Map, Value, json};

use super::annotations::{NGINX, TRAEFIK};
use super::review;
use super::view::View;
use crate::informer::received;
use crate::object::Object;

/// An Ingress of no class for `shop.test`. Annotations get ingress-nginx's prefix unless they have one.
fn ingress(name: &str, path: &str, annotations: &[(&str, &str)]) -> Value {
    let prefixed = |(key, value): &(&str, &str)| {
        (format!("{}{key}", if key.contains('/') { "" } else { NGINX }), json!(value))
    };
    let annotations: Map<_, _> = annotations.iter().map(prefixed).collect();
    let paths = json!([{"path": path, "pathType": "Prefix", "backend": {"service": {"name": "web"}}}]);
    json!({
        "metadata": {"namespace": "shop", "name": name, "annotations": annotations},
        "spec": {"rules": [{"host": "shop.test", "http": {"paths": paths}}]},
    })
}

/// For each Ingress, what Traefik sees and all that the user is told.
fn filter(ingresses: &[Value]) -> Vec<(Value, String)> {
    let secret =
        |name, data| received(json!({"metadata": {"namespace": "shop", "name": name}, "data": data}));
    let secrets = [
        secret("ca", json!({"ca.crt": "eA=="})),
        secret("revoking", json!({"ca.crt": "eA==", "ca.crl": "eA=="})),
    ];
    let ingresses: Vec<_> = ingresses.iter().cloned().map(received).collect();
    let reviews = review::all(&ingresses, &[], &secrets);
    let view = View::of(&reviews);
    let outcome = |review: &review::Review<'_>| {
        let key = ("shop".to_owned(), review.ingress.name().to_owned());
        (view.ingresses[&key].clone(), [&review.refusals[..], &review.ignored].concat().join("\n"))
    };
    reviews.iter().map(outcome).collect()
}

fn is_served(shown: &Value) -> bool {
    first_path(shown)["backend"]["service"]["name"] == "web"
}

fn first_path(shown: &Value) -> &Value {
    &shown["spec"]["rules"][0]["http"]["paths"][0]
}

#[test]
fn fields_of_a_later_kubernetes_reach_traefik() {
    let mut later = ingress("a", "/a", &[("use-regex", "true")]);
    later["spec"]["new"] = 1.into();
    later["spec"]["rules"][0]["http"]["paths"][0]["new"] = 2.into();
    let (shown, _) = filter(&[later]).remove(0);
    assert_eq!([&shown["spec"]["new"], &first_path(&shown)["new"]], [1, 2]);
    assert_eq!(first_path(&shown)["path"], "/a.*");
}

#[test]
fn a_restriction_that_cannot_be_enforced_serves_nothing_and_is_named() {
    let middlewares = format!("{TRAEFIK}router.middlewares");
    for annotations in [
        &[("whitelist-source-range", "10.0.0.0/33")][..],
        &[("allowlist-source-range", "")],
        &[("denylist-source-range", "10.0.0.1,office")],
        &[("auth-secret", "absent"), ("auth-type", "basic")],
        &[("auth-secret", "ca"), ("auth-type", "basic")],
        &[("auth-secret", "other/ca"), ("auth-type", "basic")],
        &[("auth-type", "Basic")],
        &[("auth-url", "")],
        &[("auth-tls-secret", "shop/absent")],
        &[("auth-tls-secret", "shop/revoking")],
        &[("auth-tls-match-cn", "CN=a"), ("auth-tls-secret", "shop/ca")],
        &[("configuration-snippet", "deny all;")],
        &[("enable-modsecurity", "true")],
        &[("whitelist-source-range", "10.0.0.0/8"), ("ssl-passthrough", "true")],
        &[("whitelist-source-range", "10.0.0.0/8"), (&middlewares, "a@kubernetescrd")],
    ] {
        let (shown, told) = filter(&[ingress("a", "/", annotations)]).remove(0);
        assert!(!is_served(&shown) && told.contains(annotations[0].0), "{annotations:?}: {told}");
    }
}

#[test]
fn any_other_setting_that_has_no_effect_is_named_and_the_ingress_is_served() {
    for setting in
        [("mirror-target", "http://a"), ("proxy-read-timeout", "60s"), ("backend-protocol", "FCGI")]
    {
        let (shown, told) = filter(&[ingress("a", "/", &[setting])]).remove(0);
        assert!(is_served(&shown) && told.contains(setting.0), "{setting:?}: {told}");
    }
    let (shown, told) =
        filter(&[ingress("a", "/", &[("enable-modsecurity", "false"), ("use-regex", "1")])]).remove(0);
    assert_eq!(
        (shown["metadata"]["annotations"][format!("{NGINX}use-regex")].as_str(), told.as_str()),
        (Some("true"), "")
    );
}

#[test]
fn what_holds_for_a_host_closes_its_other_ingresses() {
    for setting in [("auth-tls-secret", "shop/ca"), ("server-snippet", "deny all;")] {
        let both = filter(&[ingress("a", "/a", &[setting]), ingress("b", "/b", &[])]);
        assert!(both.iter().all(|(shown, told)| !is_served(shown) && told.contains(setting.0)), "{both:?}");
    }
    assert!(is_served(&filter(&[ingress("a", "/", &[("auth-tls-secret", "shop/ca")])])[0].0));
}

#[test]
fn one_provider_serves_a_host_and_a_rewrite_takes_the_whole_path() {
    let plain = ingress("plain", "/api/v2", &[]);
    assert_eq!(filter(std::slice::from_ref(&plain))[0].0["spec"]["ingressClassName"], "traefik");
    let to_root = [("rewrite-target", "/")];
    let all = filter(&[plain, ingress("api", "/api", &to_root), ingress("root", "/", &to_root)]);
    let paths: Vec<_> = all.iter().map(|(shown, _)| &first_path(shown)["path"]).collect();
    assert_eq!(paths, ["/api/v2.*", "/api.*", "/"]);
    assert!(all.iter().all(|(shown, _)| shown["spec"]["ingressClassName"] == "nginx"));
}
