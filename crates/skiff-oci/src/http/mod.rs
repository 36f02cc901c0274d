//! HTTP that trusts the system's roots and honours the proxy variables.

mod proxy;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
pub use reqwest::{Client, Response};
use skiff_process::{Reporter, deadline};
use url::Url;

use self::proxy::Proxies;
pub use self::proxy::{Route, is_on_loopback};

/// How long a server may send nothing.
const SILENCE: Duration = Duration::from_secs(60);
/// How often [`block_on`] looks for an interrupt.
const TICK: Duration = Duration::from_millis(50);
/// How long [`block_on`] waits for threads that still unpack a file or resolve a name.
const SHUTDOWN: Duration = Duration::from_secs(10);

/// Whom to believe besides the system's authorities.
#[derive(Debug, Clone, Default)]
pub struct Trust {
    /// Files that need not exist.
    pub authorities: Vec<PathBuf>,
    /// The user has turned verification off.
    pub skip_verify: bool,
}

/// The server answered, but not with success.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {0}")]
pub struct Status(pub StatusCode);

/// A client that waits `patience` for a connection.
pub fn client(patience: Duration, trust: &Trust, route: &Route) -> Result<Client> {
    #[expect(deprecated, reason = "ring, the one provider here, has no post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    let proxies = Proxies::new(route)?;
    let builder = Client::builder()
        .user_agent(concat!("skiff/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(patience)
        .read_timeout(SILENCE)
        .proxy(reqwest::Proxy::custom(move |url| proxies.for_url(url)));
    if trust.skip_verify {
        // reqwest makes this configuration itself, with the provider of the process.
        let _already_installed = provider.install_default();
        return Ok(builder.tls_danger_accept_invalid_certs(true).build()?);
    }
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    for file in &trust.authorities {
        roots.add_parsable_certificates(rustls_native_certs::load_certs_from_paths(Some(file), None).certs);
    }
    let tls =
        rustls::ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let tls = tls.with_root_certificates(roots).with_no_client_auth();
    Ok(builder.tls_backend_preconfigured(tls).build()?)
}

/// Runs `work` on this thread until it is done, the user interrupts, or the command's deadline passes.
pub fn block_on<T>(reporter: &dyn Reporter, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut work = std::pin::pin!(work);
        loop {
            let finished = tokio::time::timeout(TICK, &mut work).await;
            reporter.check_interrupt()?;
            if let Ok(outcome) = finished {
                return outcome;
            }
            deadline::check()?;
        }
    });
    runtime.shutdown_timeout(SHUTDOWN);
    outcome
}

/// Parses an `http` or `https` address. The error does not quote it, since it may hold a password.
pub fn parse_url(address: &str) -> Result<Url> {
    let url = Url::parse(address).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.context("it is not an address like https://mirror.example/path")
}

/// `url` without its user and password, for messages.
pub fn redacted(url: &Url) -> Url {
    let mut url = url.clone();
    // These fail only for an address that cannot have a user.
    let _ = (url.set_username(""), url.set_password(None));
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_carry_no_password() {
        let url = parse_url("https://me:p@ss@mirror.example/forge").unwrap();
        assert_eq!(redacted(&url).as_str(), "https://mirror.example/forge");
    }
}
