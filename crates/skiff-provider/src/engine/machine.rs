//! The engine as a whole: whether it answers, what it runs on and where it is.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use skiff_engine::Client;
use skiff_spec::layout;
use skiff_spec::plan::ProviderKind;

use super::container::Container;
use super::spec::{PRIVILEGES, engine_options, with_modules_if_there};
use super::state::ENGINE_STATE;
use super::{Engine, spare};
use crate::{Capabilities, ClusterRef, Machine, NodeBinary, Provider};

/// For a call that only looks at the engine.
pub(super) const PROBE_LIMIT: Duration = Duration::from_secs(30);

pub struct EngineMachine(pub Client);

impl Machine for EngineMachine {
    fn kind(&self) -> ProviderKind {
        match self.0 {
            Client::Docker => ProviderKind::Docker,
            Client::Podman => ProviderKind::Podman,
        }
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            engine: true,
            shared_network: true,
            privileged_daemon: !self.0.is_podman(),
            // Docker's rule spares what stays on the bridge, and netavark's does not.
            masquerading_bridge: self.0.is_podman(),
            ..Capabilities::default()
        }
    }

    fn open(&self, cluster: ClusterRef) -> Result<Box<dyn Provider>> {
        Ok(Box::new(Engine {
            client: self.0,
            cluster,
            architecture: OnceLock::new(),
            host_address: Mutex::default(),
            listed: Mutex::default(),
        }))
    }

    fn is_installed(&self) -> bool {
        self.0.is_installed()
    }

    fn answers(&self) -> Result<()> {
        self.0.architecture()?;
        Ok(())
    }

    fn architecture(&self) -> Result<String> {
        self.0.architecture()
    }

    fn has_files_in(&self, cluster_dir: &Path) -> bool {
        cluster_dir.join(ENGINE_STATE).exists()
    }

    fn clusters(&self, label: &str) -> Result<Vec<String>> {
        let mut containers = Container::with_label(self.0, label)?;
        containers.retain(|container| !container.name().contains(spare::MARK));
        let names: BTreeSet<_> = containers.iter().filter_map(|container| container.label(label)).collect();
        Ok(names.into_iter().map(str::to_owned).collect())
    }

    /// The address of an engine on another machine, reached over TCP.
    fn remote_address(&self) -> Option<IpAddr> {
        let endpoint = match self.0 {
            Client::Podman => podman_endpoint()?.to_owned(),
            Client::Docker => docker_endpoint()?,
        };
        let authority = endpoint.strip_prefix("tcp://")?.split('/').next()?;
        let addresses = authority.to_socket_addrs().or_else(|_| (authority, 0).to_socket_addrs()).ok()?;
        let address = addresses.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6)?;
        (!address.is_loopback() && !address.is_unspecified()).then_some(address)
    }

    fn reachable(&self, address: IpAddr) -> IpAddr {
        if !address.is_loopback() {
            return address;
        }
        // Podman publishes by address translation, and the kernel lets only IPv4's loopback be translated.
        let is_dead_end = self.0.is_podman() && address.is_ipv6();
        self.remote_address().unwrap_or(if is_dead_end { Ipv4Addr::LOCALHOST.into() } else { address })
    }

    /// `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, as far as Docker's client config sets them for the selected engine.
    fn proxies(&self) -> BTreeMap<String, String> {
        let read = || {
            let default = || Some(std::env::home_dir()?.join(".docker"));
            let dir = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(default)?;
            // The client reports a damaged config itself.
            let config: Value = serde_json::from_slice(&fs_err::read(dir.join("config.json")).ok()?).ok()?;
            Some(proxies_for(config.get("proxies")?, &docker_endpoint()?))
        };
        if self.0.is_podman() { BTreeMap::new() } else { read().unwrap_or_default() }
    }

    fn default_platform(&self) -> Option<String> {
        let platform = std::env::var("DOCKER_DEFAULT_PLATFORM").ok();
        platform.filter(|platform| !self.0.is_podman() && !platform.is_empty())
    }

    fn storage(&self, _: &Path) -> PathBuf {
        "/var".into()
    }

    /// Runs it in a throw-away container that has a node's privileges, but no network and no image besides skiff.
    fn run_skiff(&self, cache: &Path, args: &[&str]) -> Result<String> {
        let client = self.0;
        let binary = NodeBinary::for_architecture(&client.architecture()?, cache)?;
        let name = format!("skiff-probe-{:016x}", fastrand::u64(..));
        let (image, options) = (format!("localhost/{name}"), engine_options(client, None)?);
        client.call(["import", "-", &image]).deadline(PROBE_LIMIT).feed(&|to| {
            let mut archive = tar::Builder::new(to);
            binary.append_to(&mut archive)?;
            Ok(archive.finish()?)
        })?;
        let output = with_modules_if_there(|modules| {
            let call = client.call(["run", "--rm", "--network=none", "--name", &name]).args(PRIVILEGES);
            let call = call.args(&options).args(modules).args([&image, layout::BINARY]);
            call.args(args).deadline(PROBE_LIMIT).output()
        });
        if output.is_err() {
            client.remove(&[&name])?;
        }
        let removed = client.call(["rmi", &image]).run();
        output.and_then(|output| removed.map(|()| output))
    }

    fn describe(&self) -> Option<Result<String>> {
        Some(self.0.call(["info"]).deadline(PROBE_LIMIT).output())
    }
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
    let call = Client::Docker.call(["context", "inspect", "--format={{.Endpoints.docker.Host}}"]);
    Some(call.output().ok()?.trim().to_owned())
}

/// Where `CONTAINER_CONNECTION`, or else `CONTAINER_HOST`, points. With neither, Podman runs on this machine.
pub(super) fn podman_endpoint() -> Option<&'static str> {
    static ENDPOINT: LazyLock<Option<String>> = LazyLock::new(|| {
        let set = |variable| std::env::var(variable).ok().filter(|value| !value.is_empty());
        let Some(name) = set("CONTAINER_CONNECTION") else { return set("CONTAINER_HOST") };
        let call = Client::Podman.call(["system", "connection", "list", "--format=json"]);
        let connections: Vec<Value> = call.json().ok()?;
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
}
