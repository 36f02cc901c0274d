//! HTTPS on loopback, for the API server's aggregator alone.

use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use skiff_spec::layout::{self, METRICS_PORT};

use crate::http::{Answer, read_request, refusal};

/// The name in the certificate that kubeadm makes for the aggregator.
const AGGREGATOR: &str = "front-proxy-client";
/// Longer than Go clients keep an idle connection, so that they are the ones to close it.
const IDLE_TIME: Duration = Duration::from_secs(120);

/// Gets a request's method and target. `None` closes the connection.
type Handler = dyn Fn(&str, &str) -> Option<Answer> + Send + Sync;

/// Listens until it is dropped.
pub struct Server {
    listener: Arc<TcpListener>,
}

impl Server {
    pub fn start(handler: Arc<Handler>) -> Result<Self> {
        let tls = Arc::new(tls_config().context("cannot load the certificates for the metrics API")?);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, METRICS_PORT)).with_context(|| {
            format!("cannot listen on port {METRICS_PORT} of the node; stop what uses it")
        })?;
        let listener = Arc::new(listener);
        let accepting = Arc::clone(&listener);
        thread::spawn(move || {
            // A client that misbehaves or goes away concerns nobody else.
            skiff_net::relay::accept_each(&accepting, move |client| drop(converse(client, &tls, &*handler)));
        });
        Ok(Self { listener })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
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

fn converse(client: TcpStream, tls: &Arc<ServerConfig>, handler: &Handler) -> Result<()> {
    client.set_nodelay(true)?;
    client.set_read_timeout(Some(IDLE_TIME))?;
    client.set_write_timeout(Some(IDLE_TIME))?;
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(Arc::clone(tls))?, client));
    loop {
        let (method, target) = read_request(&mut stream)?;
        let (status, body) = if is_aggregator(&stream.get_ref().conn) {
            handler(&method, &target).context("the server has stopped")?
        } else {
            refusal(403, "Forbidden", "ask the API server for metrics")
        };
        // Another method may have a body, which is not read.
        let connection = if method == "GET" { "keep-alive" } else { "close" };
        let body = body.to_string();
        let head = format!(
            "Content-Type: application/json\r\nContent-Length: {}\r\nConnection: {connection}",
            body.len()
        );
        stream.get_mut().write_all(format!("HTTP/1.1 {status} \r\n{head}\r\n\r\n{body}").as_bytes())?;
        stream.get_mut().flush()?;
        if method != "GET" {
            return Ok(());
        }
    }
}

fn is_aggregator(connection: &ServerConnection) -> bool {
    let certificate = connection.peer_certificates().and_then(<[_]>::first);
    certificate.and_then(|der| x509_parser::parse_x509_certificate(der).ok()).is_some_and(
        |(_, certificate)| {
            certificate.subject().iter_common_name().any(|name| name.as_str() == Ok(AGGREGATOR))
        },
    )
}
