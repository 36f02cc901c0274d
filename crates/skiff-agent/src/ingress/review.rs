//! Decides which of Traefik's providers serves an Ingress, with which annotations, or why none may.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::IngressClass;
use kube::ResourceExt;

use super::annotations::{self, ACCESS, NGINX, Support, TRAEFIK, TRAEFIK_ACCESS};
use super::basic_auth::BasicAuth;
use super::object::Ingress;
use super::{hosts, ranges};
use crate::object::{Object, named, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    Traefik,
    Nginx,
}

pub struct Review<'a> {
    pub ingress: &'a Ingress,
    /// The provider that its class asks for. `public` asks for none.
    pub class: Option<Provider>,
    pub provider: Provider,
    /// What the nginx provider is shown, without the prefix.
    pub settings: BTreeMap<&'a str, String>,
    pub basic_auth: Option<BasicAuth>,
    /// Why it must not be served.
    pub refusals: Vec<String>,
    pub ignored: Vec<String>,
}

/// Leaves out the Ingresses of other controllers.
pub fn all<'a>(
    ingresses: &'a [Arc<Ingress>],
    classes: &[Arc<IngressClass>],
    secrets: &[Arc<Secret>],
) -> Vec<Review<'a>> {
    let mut reviews: Vec<_> =
        ingresses.iter().filter_map(|ingress| Review::new(ingress, classes, secrets)).collect();
    hosts::settle(&mut reviews);
    reviews
}

/// The annotations that start with `prefix`, without it.
pub fn with_prefix<'a>(ingress: &'a Ingress, prefix: &str) -> BTreeMap<&'a str, &'a str> {
    ingress
        .annotations()
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value.as_str())))
        .collect()
}

impl<'a> Review<'a> {
    fn new(ingress: &'a Ingress, classes: &[Arc<IngressClass>], secrets: &[Arc<Secret>]) -> Option<Self> {
        let class_name = ingress
            .spec
            .as_ref()
            .and_then(|spec| spec.ingress_class_name.as_deref())
            .or(ingress.annotation("kubernetes.io/ingress.class"));
        let class = match class_name.filter(|name| !name.is_empty()) {
            None => None,
            Some(name) => match text(&named(classes, name)?.spec, |spec| &spec.controller) {
                "k8s.io/ingress-nginx" => Some(Provider::Nginx),
                "traefik.io/ingress-controller" => (name == "traefik").then_some(Provider::Traefik),
                _ => return None,
            },
        };
        let (nginx, traefik) = (with_prefix(ingress, NGINX), with_prefix(ingress, TRAEFIK));
        let needs_traefik = nginx.is_empty() || TRAEFIK_ACCESS.iter().any(|name| traefik.contains_key(name));
        let provider = class.unwrap_or(if needs_traefik { Provider::Traefik } else { Provider::Nginx });
        let mut review = Self {
            ingress,
            class,
            provider,
            settings: BTreeMap::new(),
            basic_auth: None,
            refusals: Vec::new(),
            ignored: Vec::new(),
        };
        match provider {
            Provider::Traefik => review.pass_over(&nginx),
            Provider::Nginx => {
                let unread = traefik.keys().map(|name| {
                    format!("{TRAEFIK}{name} has no effect: this Ingress is served as ingress-nginx would serve it")
                });
                review.ignored.extend(unread);
                nginx.iter().for_each(|(name, value)| review.read(name, value));
                review.check_combinations();
                if let Err(why) = review.translate_access(secrets) {
                    review.refusals.push(format!("{why:#}"));
                }
            }
        }
        Some(review)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name) == Some("true")
    }

    /// For ingress-nginx's annotations on an Ingress that Traefik's own provider serves.
    fn pass_over(&mut self, nginx: &BTreeMap<&str, &str>) {
        for (name, value) in nginx {
            if self.class.is_some() {
                self.ignored
                    .push(format!("{NGINX}{name} has no effect in the class traefik; use public or nginx"));
                continue;
            }
            let why = format!("{NGINX}{name} cannot be combined with {TRAEFIK}{}", TRAEFIK_ACCESS.join(", "));
            let is_guard = ACCESS.contains(name) || is_unsafe(name, value);
            if is_guard { &mut self.refusals } else { &mut self.ignored }.push(why);
        }
    }

    fn read(&mut self, name: &'a str, value: &str) {
        let value = value.trim();
        let understood = match annotations::support(name) {
            Support::Text => Ok(value.to_owned()),
            Support::Boolean => {
                annotations::boolean(value).map(|on| on.to_string()).ok_or("is not true or false")
            }
            Support::Integer => {
                value.parse::<i64>().map(|number| number.to_string()).or(Err("is not a whole number"))
            }
            _ if is_unsafe(name, value) => {
                return self
                    .refusals
                    .push(format!("{NGINX}{name} is not supported, and may keep requests out"));
            }
            Support::Unsafe => return,
            Support::Missing => Err("is not supported"),
        };
        match understood {
            Ok(value) => {
                self.settings.insert(name, value);
            }
            Err(why) => self.ignore(name, why),
        }
    }

    fn ignore(&mut self, name: &str, why: &str) {
        self.settings.remove(name);
        self.ignored.push(format!("{NGINX}{name} {why}, and has no effect"));
    }

    /// Finds the settings that Traefik honours only with certain values, or only together with another.
    fn check_combinations(&mut self) {
        for (name, needed) in [
            ("auth-secret", "auth-type"),
            ("auth-tls-verify-client", "auth-tls-secret"),
            ("custom-http-errors", "default-backend"),
            ("x-forwarded-prefix", "rewrite-target"),
        ] {
            if self.get(name).is_some() && self.get(needed).is_none() {
                self.ignore(name, &format!("comes without {needed}"));
            }
        }
        for (name, known) in [
            ("affinity", &["cookie"][..]),
            ("backend-protocol", &["HTTP", "HTTPS", "GRPC", "GRPCS"]),
            ("proxy-http-version", &["1.1"]),
        ] {
            if self
                .get(name)
                .is_some_and(|value| !known.iter().any(|known| known.eq_ignore_ascii_case(value)))
            {
                self.ignore(name, &format!("is not {}", known.join(" or ")));
            }
        }
        // Traefik limits only bodies that it buffers, and unlike ingress-nginx it buffers none by default.
        if self.get("proxy-body-size").is_some_and(|size| size != "0") {
            let is_grpc =
                self.get("backend-protocol").is_some_and(|name| name.to_uppercase().starts_with("GRPC"));
            if is_grpc || self.get("proxy-request-buffering") == Some("off") {
                self.ignore("proxy-body-size", "is not supported for requests that are streamed");
            } else {
                self.settings.insert("proxy-request-buffering", "on".to_owned());
            }
        }
        // Traefik's route for the other name leads to the backend with none of the checks.
        if self.is_on("from-to-www-redirect") && self.guard().is_some() {
            self.ignore("from-to-www-redirect", "is not supported where access is restricted");
        }
    }

    fn guard(&self) -> Option<&'static str> {
        ACCESS.into_iter().find(|name| self.get(name).is_some())
    }

    /// Puts what decides who is let in into a form that Traefik enforces.
    fn translate_access(&mut self, secrets: &[Arc<Secret>]) -> Result<()> {
        if let Some(guard) = self.guard() {
            ensure!(!self.is_on("ssl-passthrough"), "{NGINX}{guard} cannot be enforced with ssl-passthrough");
        }
        if let Some(url) = self.get("auth-url") {
            let is_url = url.starts_with("http://") || url.starts_with("https://");
            ensure!(is_url, "{NGINX}auth-url: {url:?} is not an HTTP or HTTPS URL");
        }
        if self.get("proxy-ssl-secret").is_some() {
            self.certificate_authority("proxy-ssl-secret", secrets)?;
        }
        self.translate_ranges()?;
        self.translate_passwords(secrets)?;
        self.translate_certificates(secrets)
    }

    fn translate_ranges(&mut self) -> Result<()> {
        let mut take = |name: &str| {
            let list = self.settings.remove(name);
            list.map(|list| ranges::parse(&list).with_context(|| format!("{NGINX}{name}"))).transpose()
        };
        let allowed = take("allowlist-source-range")?.or(take("whitelist-source-range")?);
        let denied = take("denylist-source-range")?;
        if allowed.is_some() || denied.is_some() {
            let allowed = allowed.map_or_else(|| ranges::parse(ranges::EVERYONE), Ok)?;
            self.settings
                .insert("allowlist-source-range", ranges::difference(allowed, &denied.unwrap_or_default()));
        }
        Ok(())
    }

    fn translate_passwords(&mut self, secrets: &[Arc<Secret>]) -> Result<()> {
        let Some(kind) = self.get("auth-type") else { return Ok(()) };
        ensure!(kind == "basic", "{NGINX}auth-type: only basic is supported, not {kind:?}");
        ensure!(self.get("auth-url").is_none(), "{NGINX}auth-type cannot be combined with auth-url");
        let secret = self.secret("auth-secret", secrets)?;
        let (format, realm) = (self.get("auth-secret-type"), self.get("auth-realm"));
        let auth = BasicAuth::read(data(secret), format.unwrap_or("auth-file"), realm.unwrap_or_default())
            .with_context(|| format!("{NGINX}auth-secret: cannot use the Secret {}", secret.name()))?;
        self.settings.retain(|name, _| !name.starts_with("auth-") || name.starts_with("auth-tls-"));
        self.settings.insert("auth-url", auth.url());
        self.basic_auth = Some(auth);
        Ok(())
    }

    fn translate_certificates(&mut self, secrets: &[Arc<Secret>]) -> Result<()> {
        if self.get("auth-tls-secret").is_none() {
            return Ok(());
        }
        let secret = self.certificate_authority("auth-tls-secret", secrets)?;
        ensure!(
            !data(secret).contains_key("ca.crl"),
            "{NGINX}auth-tls-secret: its revocation list cannot be enforced"
        );
        let is_required =
            !matches!(self.get("auth-tls-verify-client"), Some("off" | "optional" | "optional_no_ca"));
        // Traefik 3.7.1 passes on a client's own Ssl-Client-* headers if it sent no certificate (commit a669522eca).
        ensure!(
            is_required || !self.is_on("auth-tls-pass-certificate-to-upstream"),
            "{NGINX}auth-tls-pass-certificate-to-upstream is supported only with auth-tls-verify-client: on"
        );
        if is_required {
            self.settings.insert("force-ssl-redirect", "true".to_owned());
        }
        Ok(())
    }

    /// The Secret with a `ca.crt` that `setting` names, whose value becomes `NAMESPACE/NAME`.
    fn certificate_authority<'s>(
        &mut self,
        setting: &'static str,
        secrets: &'s [Arc<Secret>],
    ) -> Result<&'s Secret> {
        let secret = self.secret(setting, secrets)?;
        ensure!(
            data(secret).get("ca.crt").is_some_and(|pem| !pem.0.is_empty()),
            "{NGINX}{setting}: the Secret has no ca.crt"
        );
        self.settings.insert(setting, format!("{}/{}", secret.namespace_name(), secret.name()));
        Ok(secret)
    }

    fn secret<'s>(&self, setting: &str, secrets: &'s [Arc<Secret>]) -> Result<&'s Secret> {
        let reference = self.get(setting).with_context(|| format!("{NGINX}{setting} is missing"))?;
        let home = self.ingress.namespace_name();
        let (wanted_home, wanted) = reference.split_once('/').unwrap_or((home, reference));
        ensure!(wanted_home == home, "{NGINX}{setting}: {reference} is not in the Ingress's namespace");
        let found = secrets.iter().find(|secret| secret.namespace_name() == home && secret.name() == wanted);
        Ok(found.with_context(|| format!("{NGINX}{setting}: there is no Secret {home}/{wanted}"))?)
    }
}

fn data(secret: &Secret) -> &BTreeMap<String, ByteString> {
    static NONE: BTreeMap<String, ByteString> = BTreeMap::new();
    secret.data.as_ref().unwrap_or(&NONE)
}

/// Whether leaving out this annotation would let in what ingress-nginx keeps out.
pub fn is_unsafe(name: &str, value: &str) -> bool {
    let value = value.trim();
    match annotations::support(name) {
        Support::Unsafe => !value.is_empty() && annotations::boolean(value) != Some(false),
        // A larger depth allows at least what the default does.
        _ => name == "auth-tls-verify-depth" && value == "0",
    }
}
