//! The engine as a whole: whether it answers, what it runs on and where it is.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use skiff_spec::plan::ProviderKind;
use skiff_spec::{Cause, Fault};

use super::client::Client;

const ANSWER_WITHIN: Duration = Duration::from_secs(30);

/// The architecture of the engine's machine, in Go's spelling. It need not be the client's.
pub fn architecture(kind: ProviderKind) -> Result<String> {
    let client = Client { kind };
    let json = client.call(["version", "--format={{json .}}"]).deadline(ANSWER_WITHIN).run()?;
    let version: Value = serde_json::from_str(&json)
        .with_context(|| format!("cannot understand the output of `{} version`", client.name()))?;
    let Some((system, architecture)) = platform(client, &version) else {
        let fault =
            Fault::new(Cause::RuntimeNotRunning, format!("`{0}` is not {0}'s own client", client.name()));
        return Err(fault.fix("If it stands for Podman, use --provider podman.").into());
    };
    ensure!(system == "linux", "{} runs {system} containers; switch it to Linux containers", client.name());
    Ok(architecture.to_owned())
}

fn platform(client: Client, version: &Value) -> Option<(&str, &str)> {
    let server = &version["Server"];
    if client.is_podman() {
        // A local Podman is its own server.
        server["OsArch"].as_str().or(version["Client"]["OsArch"].as_str())?.split_once('/')
    } else {
        server["Os"].as_str().zip(server["Arch"].as_str())
    }
}

/// The address of an engine on another machine, reached over TCP. Its loopback is not the caller's, so the API
/// server has to be published on this address instead.
pub fn remote_address(kind: ProviderKind) -> Option<IpAddr> {
    let endpoint = match kind {
        ProviderKind::Native => return None,
        ProviderKind::Podman => podman_endpoint()?.to_owned(),
        ProviderKind::Docker => docker_endpoint()?,
    };
    let authority = endpoint.strip_prefix("tcp://")?.split('/').next()?;
    let addresses = authority.to_socket_addrs().or_else(|_| (authority, 0).to_socket_addrs()).ok()?;
    let address = addresses.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6)?;
    (!address.is_loopback() && !address.is_unspecified()).then_some(address)
}

/// `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, as far as Docker's client config sets them for the selected engine.
pub fn client_proxies(kind: ProviderKind) -> BTreeMap<String, String> {
    let read = || {
        let default = || Some(std::env::home_dir()?.join(".docker"));
        let dir = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(default)?;
        let config: Value = serde_json::from_slice(&fs_err::read(dir.join("config.json")).ok()?).ok()?;
        Some(proxies_for(config.get("proxies")?, &docker_endpoint()?))
    };
    (kind == ProviderKind::Docker).then(read).flatten().unwrap_or_default()
}

fn proxies_for(proxies: &Value, endpoint: &str) -> BTreeMap<String, String> {
    let block = proxies.get(endpoint).unwrap_or(&proxies["default"]);
    [("HTTP_PROXY", "httpProxy"), ("HTTPS_PROXY", "httpsProxy"), ("NO_PROXY", "noProxy")]
        .into_iter()
        .filter_map(|(variable, key)| Some((variable.to_owned(), block[key].as_str()?.to_owned())))
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

/// Where `DOCKER_HOST` or the current context points.
fn docker_endpoint() -> Option<String> {
    let call = Client { kind: ProviderKind::Docker }.call([
        "context",
        "inspect",
        "--format={{.Endpoints.docker.Host}}",
    ]);
    Some(call.run().ok()?.trim().to_owned())
}

/// Where `CONTAINER_CONNECTION`, or else `CONTAINER_HOST`, points. With neither, Podman runs on this machine.
pub(super) fn podman_endpoint() -> Option<&'static str> {
    static ENDPOINT: LazyLock<Option<String>> = LazyLock::new(|| {
        let set = |variable| std::env::var(variable).ok().filter(|value| !value.is_empty());
        let Some(name) = set("CONTAINER_CONNECTION") else { return set("CONTAINER_HOST") };
        let call =
            Client { kind: ProviderKind::Podman }.call(["system", "connection", "list", "--format=json"]);
        let connections: Vec<Value> = serde_json::from_str(&call.run().ok()?).ok()?;
        connections.iter().find(|connection| connection["Name"] == *name)?["URI"].as_str().map(str::to_owned)
    });
    ENDPOINT.as_deref()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_endpoints_proxy_block_replaces_the_default_one() {
        let proxies =
            json!({"default": {"httpProxy": "a", "noProxy": "b"}, "tcp://far:2375": {"httpsProxy": "c"}});
        assert_eq!(Vec::from_iter(proxies_for(&proxies, "unix:///near").into_values()), ["a", "b"]);
        assert_eq!(Vec::from_iter(proxies_for(&proxies, "tcp://far:2375").into_keys()), ["HTTPS_PROXY"]);
    }

    #[test]
    fn the_platform_is_the_servers() {
        let [docker, podman] = [ProviderKind::Docker, ProviderKind::Podman].map(|kind| Client { kind });
        let version =
            json!({"Client": {"Os": "darwin", "Arch": "amd64"}, "Server": {"Os": "linux", "Arch": "arm64"}});
        assert_eq!(platform(docker, &version), Some(("linux", "arm64")));
        let version = json!({"Client": {"OsArch": "darwin/amd64"}, "Server": {"OsArch": "linux/arm64"}});
        assert_eq!(platform(podman, &version), Some(("linux", "arm64")));
        let version = json!({"Client": {"OsArch": "linux/amd64"}});
        assert_eq!(platform(podman, &version), Some(("linux", "amd64")));
        assert_eq!(platform(docker, &version), None);
    }
}
