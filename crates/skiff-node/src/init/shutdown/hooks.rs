//! Runs a container's preStop hook, from the annotations that the kubelet has put on the container.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{ContainerPort, HTTPGetAction, LifecycleHandler};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use skiff_containerd::cri::Container;

use super::pods::runtime;
use crate::init::system;

const PRE_STOP: &str = "io.kubernetes.container.preStopHandler";
const PORTS: &str = "io.kubernetes.container.ports";

pub fn has_pre_stop(container: &Container) -> bool {
    container.annotations.contains_key(PRE_STOP)
}

/// Returns when the hook has ended, or after `grace`.
pub fn pre_stop(container: &Container, grace: Duration) -> Result<()> {
    let Some(handler) = container.annotations.get(PRE_STOP).filter(|_| !grace.is_zero()) else {
        return Ok(());
    };
    let handler: LifecycleHandler = serde_json::from_str(handler)?;
    if let Some(sleep) = handler.sleep {
        std::thread::sleep(grace.min(Duration::from_secs(sleep.seconds.try_into()?)));
    } else if let Some(action) = handler.http_get {
        http_get(container, action, grace)?;
    } else if let Some(command) = handler.exec.and_then(|exec| exec.command) {
        let code =
            runtime(grace).exec(&container.id, command, grace.as_millis().div_ceil(1000).try_into()?)?;
        ensure!(code == 0, "it exited with code {code}");
    }
    Ok(())
}

fn http_get(container: &Container, action: HTTPGetAction, grace: Duration) -> Result<()> {
    let host = match action.host.filter(|host| !host.is_empty()) {
        Some(given) => given,
        // A pod on the node's network has no address of its own.
        None => {
            runtime(Duration::ZERO).pod_address(&container.pod_sandbox_id)?.unwrap_or_else(system::node_name)
        }
    };
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let (port, path) = (port(container, action.port)?, action.path.unwrap_or_default());
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if a provider is installed already.
    let _ = provider.install_default();
    // The kubelet does not check a hook's certificate either.
    let client =
        reqwest::blocking::Client::builder().tls_danger_accept_invalid_certs(true).no_proxy().timeout(grace);
    let scheme = if action.scheme.as_deref() == Some("HTTPS") { "https" } else { "http" };
    let url = format!("{scheme}://{host}:{port}/{}", path.trim_start_matches('/'));
    let mut request = client.build()?.get(url);
    for header in action.http_headers.unwrap_or_default() {
        request = request.header(header.name, header.value);
    }
    request.send()?.error_for_status()?;
    Ok(())
}

/// A port is a number, or the name of one of the container's ports.
fn port(container: &Container, given: IntOrString) -> Result<i32> {
    let name = match given {
        IntOrString::Int(number) => return Ok(number),
        IntOrString::String(name) => name,
    };
    let ports: Vec<ContainerPort> =
        serde_json::from_str(container.annotations.get(PORTS).map_or("[]", String::as_str))?;
    let named = ports.iter().find(|port| port.name.as_ref() == Some(&name)).map(|port| port.container_port);
    named.or(name.parse().ok()).with_context(|| format!("there is no port {name}"))
}
