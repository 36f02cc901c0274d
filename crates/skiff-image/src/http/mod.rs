//! HTTP that trusts the system's roots and honours the proxy variables.

mod proxy;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use skiff_process::deadline;
use ureq::Agent;
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

pub use self::proxy::is_on_loopback;
use self::proxy::proxy_for;

pub type Response = ureq::http::Response<ureq::Body>;

/// How long a server may send nothing in the middle of an answer.
const SILENCE: Duration = Duration::from_secs(60);

/// Whom to believe besides the system's authorities.
#[derive(Debug, Clone, Default)]
pub struct Trust {
    /// Files that need not exist.
    pub authorities: Vec<PathBuf>,
    /// The user has turned verification off.
    pub anybody: bool,
}

pub struct Client {
    agent: Agent,
    patience: Duration,
}

impl Client {
    /// A client that waits `patience` for a connection.
    pub fn new(patience: Duration, trust: &Trust) -> Self {
        let mut found = rustls_native_certs::load_native_certs().certs;
        for file in &trust.authorities {
            found.extend(rustls_native_certs::load_certs_from_paths(Some(file), None).certs);
        }
        let roots: Vec<_> = found.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
        #[expect(deprecated, reason = "ring, the one provider here, has no post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .root_certs(RootCerts::new_with_certs(&roots))
            .disable_verification(trust.anybody)
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .user_agent(concat!("skiff/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(patience))
            .timeout_connect(Some(patience))
            .timeout_per_read(Some(SILENCE))
            .build();
        Self { agent: config.new_agent(), patience }
    }

    pub fn for_downloads() -> Self {
        Self::new(Duration::from_secs(20), &Trust::default())
    }

    /// Sends a request without a body. Any status counts as an answer.
    pub fn send(&self, method: Method, url: &str, headers: &[(&str, &str)]) -> Result<Response> {
        let limit =
            (method == Method::HEAD).then(|| deadline::cap(self.patience)).or_else(deadline::remaining);
        let request = Request::builder().method(method).uri(url);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = self.agent.configure_request(request.body(())?);
        Ok(self.agent.run(request.proxy(proxy_for(url)?).timeout_global(limit).build())?)
    }

    /// Begins to download a file.
    pub fn get(&self, url: &str) -> Result<Response> {
        let response = self.send(Method::GET, url, &[])?;
        ensure!(response.status().is_success(), "the server answered {}", response.status());
        Ok(response)
    }

    /// Sends `fields` as the query.
    pub fn get_form(
        &self,
        url: &str,
        fields: &[(&str, &str)],
        authorization: Option<&str>,
    ) -> Result<Response> {
        let mut request = self.agent.get(url).query_pairs(fields.iter().copied());
        if let Some(authorization) = authorization {
            request = request.header("Authorization", authorization);
        }
        Ok(request.config().proxy(proxy_for(url)?).timeout_global(Some(self.patience)).build().call()?)
    }

    pub fn post_form(&self, url: &str, fields: &[(&str, &str)]) -> Result<Response> {
        let request =
            self.agent.post(url).config().proxy(proxy_for(url)?).timeout_global(Some(self.patience));
        Ok(request.build().send_form(fields.iter().copied())?)
    }
}

/// `url` without its user and password, for messages.
pub fn redacted(url: &str) -> String {
    match (url.split_once("://"), url.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
        _ => url.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_carry_no_password() {
        assert_eq!(redacted("https://me:p@ss@mirror.example/forge"), "https://mirror.example/forge");
    }
}
