//! The ingress add-on, as a stand-in for ingress-nginx and for MicroK8s's.

use serde_json::{Map, Value, json};
use skiff_testkit::*;

use super::{curl, fetch};
use crate::network::{expect_event, list};

const NGINX: &str = "nginx.ingress.kubernetes.io/";
/// The password is `secret`.
const HTPASSWD: &str = "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=";

/// An Ingress for `NAME.test` that leads to `web`. Annotations get ingress-nginx's prefix unless they have one.
fn ingress(name: &str, class: Option<&str>, path: &str, annotations: &[(&str, &str)]) -> Value {
    let prefixed = |(key, value): &(&str, &str)| {
        (format!("{}{key}", if key.contains('/') { "" } else { NGINX }), json!(value))
    };
    let backend = json!({"service": {"name": "web", "port": {"number": 8080}}});
    let paths = json!([{"path": path, "pathType": "ImplementationSpecific", "backend": backend}]);
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress",
        "metadata": {"name": name, "annotations": annotations.iter().map(prefixed).collect::<Map<_, _>>()},
        "spec": {"ingressClassName": class, "rules": [{"host": format!("{name}.test"), "http": {"paths": paths}}]},
    })
}

/// The HTTP status for `NAME.test`.
fn status(cluster: &Cluster, name: &str, path: &str, more: &[&str]) -> String {
    let request =
        ["--output", "/dev/null", "--write-out", "%{http_code}", "--header", &format!("Host: {name}.test")];
    curl(cluster.host, &request).args(more).arg(format!("http://127.0.0.1{path}")).run().stdout
}

/// Waits for a status that keeps the request out, and fails if it gets in meanwhile.
#[track_caller]
fn expect_closed(cluster: &Cluster, name: &str, more: &[&str], expected: &str) {
    eventually(seconds(30), &format!("{expected} from {name}.test"), || {
        let status = status(cluster, name, "/", more);
        assert_ne!(status, "200", "{name}.test was served");
        if status == expected { Ok(()) } else { Err(status) }
    });
}

#[track_caller]
fn expect_status(cluster: &Cluster, name: &str, path: &str, more: &[&str], expected: &str) {
    eventually(seconds(30), &format!("{expected} from {name}.test{path}"), || {
        let status = status(cluster, name, path, more);
        if status == expected { Ok(()) } else { Err(status) }
    });
}

pub fn source_ranges(cluster: &Cluster) {
    let elsewhere = [("whitelist-source-range", "192.0.2.0/24")];
    cluster.apply(list([
        ingress("allowed", Some("nginx"), "/", &[("allowlist-source-range", "0.0.0.0/0")]),
        ingress("not-allowed", Some("nginx"), "/", &elsewhere),
        ingress("not-allowed-public", None, "/", &elsewhere),
        ingress("denied", Some("public"), "/", &[("denylist-source-range", "0.0.0.0/0")]),
        ingress("not-denied", Some("public"), "/", &[("denylist-source-range", "192.0.2.1")]),
    ]));
    for name in ["not-allowed", "not-allowed-public", "denied"] {
        expect_closed(cluster, name, &[], "403");
    }
    for name in ["allowed", "not-denied"] {
        expect_status(cluster, name, "/", &[], "200");
    }
}

pub fn rewrites_and_classes(cluster: &Cluster) {
    let strip = [("use-regex", "true"), ("rewrite-target", "/$2"), ("kubernetes.io/ingress.class", "public")];
    cluster.apply(list([
        ingress("stripped", Some("nginx"), "/api(/|$)(.*)", &strip[..2]),
        ingress("annotated", None, "/", &strip[2..]),
        ingress("annotated-stripped", None, "/api(/|$)(.*)", &strip),
        ingress("replaced", Some("nginx"), "/app", &[("rewrite-target", "/index.html")]),
        ingress("foreign", Some("haproxy"), "/", &[]),
        ingress(
            "mirrored",
            Some("nginx"),
            "/",
            &[("mirror-target", "http://copy.test"), ("proxy-body-size", "1k")],
        ),
    ]));
    for (name, path) in [
        ("stripped", "/api/index.html"),
        ("annotated", "/"),
        ("annotated-stripped", "/api/index.html"),
        ("replaced", "/app/any/thing"),
        ("mirrored", "/"),
    ] {
        expect_status(cluster, name, path, &[], "200");
    }
    assert_eq!(status(cluster, "foreign", "/", &[]), "404");
    assert_eq!(status(cluster, "mirrored", "/", &["--data", &"x".repeat(2000)]), "413");
    expect_event(cluster, "mirrored", &format!("SettingIgnored {NGINX}mirror-target"));
}

pub fn passwords(cluster: &Cluster) {
    cluster.apply(ingress("staff", Some("nginx"), "/", &[("auth-type", "basic"), ("auth-secret", "staff")]));
    expect_closed(cluster, "staff", &[], "503");
    expect_event(cluster, "staff", "there is no Secret default/staff");

    cluster
        .kubectl(&["create", "secret", "generic", "staff", &format!("--from-literal=auth={HTPASSWD}")])
        .ok();
    expect_closed(cluster, "staff", &[], "401");
    expect_closed(cluster, "staff", &["--user", "ann:guess"], "401");
    assert_eq!(status(cluster, "staff", "/", &["--user", "ann:secret"]), "200");

    cluster.kubectl(&["delete", "secret/staff"]).ok();
    expect_closed(cluster, "staff", &[], "503");
}

pub fn what_cannot_be_enforced_is_not_served(cluster: &Cluster) {
    let settings = [
        ("configuration-snippet", "deny all;"),
        ("whitelist-source-range", "192.0.2.0/33"),
        ("auth-tls-secret", "default/absent"),
        ("enable-modsecurity", "true"),
    ];
    let mut admin = ingress("admin", Some("public"), "/index.html", &settings[..1]);
    admin["spec"]["rules"][0]["host"] = "site.test".into();
    let each = settings.map(|setting| ingress(setting.0, Some("nginx"), "/", &[setting]));
    cluster.apply(list(each.into_iter().chain([admin, ingress("site", Some("public"), "/", &[])])));
    for (name, _) in settings {
        expect_closed(cluster, name, &[], "503");
        expect_event(cluster, name, &format!("Refused not served: {NGINX}{name}"));
    }
    expect_status(cluster, "site", "/", &[], "200");
    assert_eq!(status(cluster, "site", "/index.html", &[]), "503");
}

pub fn client_certificates(cluster: &Cluster) {
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout client.key \
        -out client.crt -subj /CN=client";
    cluster.host.sh(make).ok();
    cluster.kubectl(&["create", "secret", "generic", "clients", "--from-file=ca.crt=client.crt"]).ok();
    cluster.apply(ingress("mutual", Some("nginx"), "/", &[("auth-tls-secret", "default/clients")]));
    let anonymous = ["--insecure", "--resolve", "mutual.test:443:127.0.0.1", "https://mutual.test/"];
    let known = [&["--cert", "client.crt", "--key", "client.key"], &anonymous[..]].concat();
    assert_eq!(fetch(cluster.host, &known), "served");
    curl(cluster.host, &anonymous).fails();
    assert_eq!(status(cluster, "mutual", "/", &[]), "308");
    let other_name = ["--insecure", "--header", "Host: mutual.test", "https://127.0.0.1/"];
    curl(cluster.host, &other_name).fails();
}

pub fn traefiks_own_annotations(cluster: &Cluster) {
    cluster.apply(json!({
        "apiVersion": "traefik.io/v1alpha1", "kind": "Middleware", "metadata": {"name": "office"},
        "spec": {"ipAllowList": {"sourceRange": ["192.0.2.0/24"]}},
    }));
    let middleware = ("traefik.ingress.kubernetes.io/router.middlewares", "default-office@kubernetescrd");
    cluster.apply(ingress("office", Some("public"), "/", &[middleware, ("ssl-redirect", "false")]));
    expect_closed(cluster, "office", &[], "403");
    cluster.kubectl(&["delete", "ingress/office", "middleware/office"]).ok();
}
