//! HTTPS on loopback, for the API server's aggregator alone.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use hyper::StatusCode;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection};
use skiff_spec::layout::{self, METRICS_PORT};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::{Store, api};
use crate::http;
use crate::task::Task;

/// The name in the certificate that kubeadm makes for the aggregator.
const AGGREGATOR: &str = "front-proxy-client";
/// Longer than Go clients keep an idle connection, so that they are the ones to close it.
const IDLE_TIME: Duration = Duration::from_secs(120);

pub async fn start(store: Rc<RefCell<Store>>) -> Result<Task> {
    tls_config().context("cannot load the certificates for the metrics API")?;
    let listener = http::listen(METRICS_PORT).await?;
    Ok(http::accept(listener, IDLE_TIME, move |client| serve(client, Rc::clone(&store)).boxed_local()))
}

async fn serve(client: TcpStream, store: Rc<RefCell<Store>>) -> Result<()> {
    // The aggregator seldom connects, so each connection reads the certificates, which may have been renewed.
    let stream = timeout(IDLE_TIME, TlsAcceptor::from(Arc::new(tls_config()?)).accept(client)).await??;
    let is_allowed = is_aggregator(stream.get_ref().1);
    http::serve(stream, IDLE_TIME, async |request| {
        if is_allowed {
            api::answer(&store.borrow(), request.method(), request.uri())
        } else {
            http::refusal(StatusCode::FORBIDDEN, "Forbidden", "ask the API server for metrics")
        }
    })
    .await
}

fn tls_config() -> Result<ServerConfig> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, which loopback does not need")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(Path::new(layout::PKI_DIR).join("front-proxy-ca.crt"))?)?;
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build()?;
    let certificate = CertificateDer::from_pem_file(layout::AGENT_SERVING_CERT)?;
    Ok(ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certificate], PrivateKeyDer::from_pem_file(layout::AGENT_SERVING_KEY)?)?)
}

fn is_aggregator(connection: &ServerConnection) -> bool {
    let certificate = connection.peer_certificates().and_then(<[_]>::first);
    certificate.and_then(|der| x509_parser::parse_x509_certificate(der).ok()).is_some_and(
        |(_, certificate)| {
            certificate.subject().iter_common_name().any(|name| name.as_str() == Ok(AGGREGATOR))
        },
    )
}
