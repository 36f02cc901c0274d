//! Runs a container's preStop hook, from the annotations that the kubelet has put on the container.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use skiff_kube::object::{array, text};
use ureq::tls::TlsConfig;

use super::pods::runtime;
use crate::shims::crictl::cri::Container;

const PRE_STOP: &str = "io.kubernetes.container.preStopHandler";
const PORTS: &str = "io.kubernetes.container.ports";

pub fn node_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn has_pre_stop(container: &Container) -> bool {
    container.annotations.contains_key(PRE_STOP)
}

/// Returns when the hook has ended, or after `grace`.
pub fn pre_stop(container: &Container, grace: Duration) -> Result<()> {
    let Some(handler) = container.annotations.get(PRE_STOP).filter(|_| !grace.is_zero()) else {
        return Ok(());
    };
    let handler: Value = serde_json::from_str(handler)?;
    if let Some(seconds) = handler["sleep"]["seconds"].as_u64() {
        std::thread::sleep(grace.min(Duration::from_secs(seconds)));
    } else if handler["httpGet"].is_object() {
        http_get(container, &handler["httpGet"], grace)?;
    } else if handler["exec"].is_object() {
        let command = serde_json::from_value(handler["exec"]["command"].clone())?;
        let code =
            runtime(grace).exec(&container.id, command, grace.as_millis().div_ceil(1000).try_into()?)?;
        ensure!(code == 0, "it exited with code {code}");
    }
    Ok(())
}

fn http_get(container: &Container, action: &Value, grace: Duration) -> Result<()> {
    let host = match text(action, "/host") {
        // A pod on the node's network has no address of its own.
        "" => runtime(Duration::ZERO).pod_address(&container.pod_sandbox_id)?.unwrap_or_else(node_name),
        given => given.to_owned(),
    };
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let (port, path) = (port(container, &action["port"])?, text(action, "/path").trim_start_matches('/'));
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    // The kubelet does not check a hook's certificate either.
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider).disable_verification(true);
    let config =
        ureq::Agent::config_builder().tls_config(tls.build()).proxy(None).timeout_global(Some(grace));
    let scheme = if action["scheme"] == "HTTPS" { "https" } else { "http" };
    let mut request = config.build().new_agent().get(format!("{scheme}://{host}:{port}/{path}"));
    for header in array(action, "/httpHeaders") {
        request = request.header(text(header, "/name"), text(header, "/value"));
    }
    request.call()?;
    Ok(())
}

/// A port is a number, or the name of one of the container's ports.
fn port(container: &Container, given: &Value) -> Result<u64> {
    if let Some(number) = given.as_u64().or_else(|| given.as_str()?.parse().ok()) {
        return Ok(number);
    }
    let ports: Vec<Value> =
        serde_json::from_str(container.annotations.get(PORTS).map_or("[]", String::as_str))?;
    let named = ports.iter().find(|port| port["name"] == *given);
    named.and_then(|port| port["containerPort"].as_u64()).with_context(|| format!("there is no port {given}"))
}
