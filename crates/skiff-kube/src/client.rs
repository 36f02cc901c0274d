//! Requests to one API server.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use ureq::http::{Method, Request};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, BodyReader};

use crate::url::with_query;
use crate::{ApiError, Credentials};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const JSON: &str = "application/json";

/// Clones share their connections. No request goes through a proxy.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    server: Arc<str>,
    timeout: Duration,
    /// Read for each request, since the kubelet replaces the token.
    token_file: Option<Arc<Path>>,
}

impl Client {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        let chain = certificates(&credentials.cert_pem).context("cannot read the client certificate")?;
        let key =
            PrivateKey::from_pem(credentials.key_pem.as_bytes()).context("cannot read the client key")?;
        let tls = tls_config(&credentials.ca_pem, Some(ClientCert::new_with_certs(&chain, key)))?;
        Ok(Self::with_tls(&credentials.server, tls))
    }

    /// A client for a program in a pod, with the rights of the pod's ServiceAccount.
    pub fn in_pod(server: &str) -> Result<Self> {
        let account = Path::new("/var/run/secrets/kubernetes.io/serviceaccount");
        let tls = tls_config(&fs_err::read_to_string(account.join("ca.crt"))?, None)?;
        Ok(Self { token_file: Some(account.join("token").into()), ..Self::with_tls(server, tls) })
    }

    fn with_tls(server: &str, tls: TlsConfig) -> Self {
        let config = Agent::config_builder()
            .tls_config(tls)
            .proxy(None)
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("skiff/", env!("CARGO_PKG_VERSION")))
            .input_buffer_size(32 * 1024)
            .output_buffer_size(16 * 1024)
            .build();
        let server = server.trim_end_matches('/').into();
        Self { agent: config.new_agent(), server, timeout: DEFAULT_TIMEOUT, token_file: None }
    }

    pub fn from_kubeconfig(path: &Path) -> Result<Self> {
        Self::new(&Credentials::from_kubeconfig(path)?)
    }

    /// A client that gives each request this long, in place of 30 seconds.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.json(Method::GET, path, JSON, None)
    }

    /// `None` when there is no such object.
    pub fn get_opt(&self, path: &str) -> Result<Option<Value>> {
        ApiError::allow(ApiError::NOT_FOUND, self.get(path))
    }

    /// For answers that are not JSON, such as logs and `/readyz`.
    pub fn get_text(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(Method::GET, path, JSON, None)?).into_owned())
    }

    /// The items of a collection.
    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(into_items(self.get(path)?))
    }

    pub fn create(&self, collection: &str, object: &Value) -> Result<Value> {
        self.json(Method::POST, collection, JSON, Some(object))
    }

    pub fn replace(&self, path: &str, object: &Value) -> Result<Value> {
        self.json(Method::PUT, path, JSON, Some(object))
    }

    pub fn merge_patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.json(Method::PATCH, path, "application/merge-patch+json", Some(patch))
    }

    /// Applies `object` on the server, taking over the fields that it sets from other managers.
    pub fn apply(&self, object: &Value, field_manager: &str) -> Result<Value> {
        let path = with_query(&self.path_of(object)?, &[("fieldManager", field_manager), ("force", "true")]);
        self.json(Method::PATCH, &path, "application/apply-patch+yaml", Some(object))
    }

    /// What applying `object` would give. Without `force`, changing another manager's field is a conflict.
    pub fn apply_dry_run(&self, object: &Value, field_manager: &str, force: bool) -> Result<Value> {
        let query = [("fieldManager", field_manager), ("force", &force.to_string()), ("dryRun", "All")];
        let path = with_query(&self.path_of(object)?, &query);
        self.json(Method::PATCH, &path, "application/apply-patch+yaml", Some(object))
    }

    /// Deletes an object, and what it owns in the background. It need not exist.
    pub fn delete(&self, path: &str) -> Result<()> {
        let path = with_query(path, &[("propagationPolicy", "Background")]);
        ApiError::allow(ApiError::NOT_FOUND, self.bytes(Method::DELETE, &path, JSON, None)).map(drop)
    }

    fn json(&self, method: Method, path: &str, content_type: &str, body: Option<&Value>) -> Result<Value> {
        let answer = self.bytes(method, path, content_type, body)?;
        serde_json::from_slice(&answer).with_context(|| format!("the answer for {path} is not JSON"))
    }

    fn bytes(&self, method: Method, path: &str, content_type: &str, body: Option<&Value>) -> Result<Vec<u8>> {
        self.send(&method, path, content_type, body)
            .and_then(read_all)
            .with_context(|| format!("{method} {path}"))
    }

    /// Sends a request, and returns the body of a successful answer.
    pub(crate) fn send(
        &self,
        method: &Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<BodyReader<'static>> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.server));
        if let Some(file) = &self.token_file {
            request =
                request.header("Authorization", format!("Bearer {}", fs_err::read_to_string(file)?.trim()));
        }
        let response = match body {
            Some(body) => self.run(request.header("Content-Type", content_type).body(body.to_string())?),
            None => self.run(request.body(())?),
        };
        let response = response.with_context(|| format!("no answer from {}", self.server))?;
        let status = response.status();
        let reader = response.into_body().into_reader();
        if status.is_success() {
            return Ok(reader);
        }
        Err(ApiError::from_response(status.as_u16(), &read_all(reader)?).into())
    }

    fn run(
        &self,
        request: Request<impl ureq::AsSendBody>,
    ) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        let timeout = skiff_process::deadline::cap(self.timeout);
        self.agent.run(self.agent.configure_request(request).timeout_global(Some(timeout)).build())
    }
}

/// Moves the items out of a list object.
pub(crate) fn into_items(mut list: Value) -> Vec<Value> {
    match list.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => Vec::new(),
    }
}

fn read_all(mut reader: BodyReader<'_>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn tls_config(ca_pem: &str, identity: Option<ClientCert>) -> Result<TlsConfig> {
    let roots = certificates(ca_pem).context("cannot read the cluster's CA certificate")?;
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, which a local cluster does not need"
    )]
    let provider = rustls::crypto::ring::default_provider();
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(provider))
        .root_certs(RootCerts::new_with_certs(&roots))
        .client_cert(identity)
        .build())
}

fn certificates(pem: &str) -> Result<Vec<Certificate<'static>>> {
    let mut found = Vec::new();
    for item in ureq::tls::parse_pem(pem.as_bytes()) {
        if let PemItem::Certificate(certificate) = item? {
            found.push(certificate);
        }
    }
    ensure!(!found.is_empty(), "the PEM data holds no certificate");
    Ok(found)
}
