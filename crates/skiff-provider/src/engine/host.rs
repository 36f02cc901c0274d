//! How an engine's containers reach the caller's machine.

use std::sync::PoisonError;

use anyhow::Result;
use skiff_engine::Client;
use skiff_spec::layout;

use super::Engine;
use super::machine::{PROBE_LIMIT, podman_endpoint};
use super::network::Network;

/// Both engines replace this word in `--add-host` with the host's address, at each start.
const HOST_GATEWAY: &str = "host-gateway";
const PODMAN_HOST_NAME: &str = "host.containers.internal";

impl Engine {
    /// What [`layout::HOST_NAME`] stands for in a container of `image` on `network`.
    pub(super) fn host_address(&self, network: &str, image: &str) -> Result<String> {
        if !self.client.is_podman() {
            return Ok(HOST_GATEWAY.into());
        }
        let mut known = self.host_address.lock().unwrap_or_else(PoisonError::into_inner);
        if known.is_none() {
            *known = Some(self.podman_host_address(network, image)?);
        }
        Ok(known.clone().unwrap_or_default())
    }

    /// Podman accepts `host-gateway` and then refuses to start the container if it has no address for it: in every
    /// machine before Podman 5.6 (containers/podman#21681), and without root on some hosts (#22881). So it is tried.
    fn podman_host_address(&self, network: &str, image: &str) -> Result<String> {
        let gateway = || Ok(Network::gateway_of(self.client, network)?.to_string());
        if self.is_local_root() {
            return gateway();
        }
        let look_up = |name: &str, add_host: Option<String>| {
            let run = self.client.call(["run", "--rm", "--pull=never", "--entrypoint=getent"]).args(add_host);
            let run = run.args([format!("--network={network}"), format!("--label={}", self.helper_label())]);
            run.args([image, "ahostsv4", name]).deadline(PROBE_LIMIT).output()
        };
        let name = layout::HOST_NAME;
        if look_up(name, Some(format!("--add-host={name}:{HOST_GATEWAY}"))).is_ok() {
            return Ok(HOST_GATEWAY.into());
        }
        // A machine's resolver answers for this name. A host with no address of its own is left with the bridge's.
        let answer = look_up(PODMAN_HOST_NAME, None).unwrap_or_default();
        answer.split_whitespace().next().map_or_else(gateway, |address| Ok(address.to_owned()))
    }

    fn is_local_root(&self) -> bool {
        cfg!(target_os = "linux") && podman_endpoint().is_none() && rustix::process::geteuid().is_root()
    }

    /// Whether a container on the engine's `host` network has the caller's loopback. It has another in a virtual
    /// machine, also one that a Linux caller uses, as with Docker Desktop under WSL2.
    pub(super) fn shares_loopback(&self) -> Result<bool> {
        let format = match self.client {
            Client::Docker => "--format={{.Name}}",
            Client::Podman => "--format={{.Host.Hostname}}",
        };
        let engines = self.client.call(["info", format]).deadline(PROBE_LIMIT).output()?;
        let is_same_machine = engines.trim().as_bytes() == rustix::system::uname().nodename().to_bytes();
        Ok(cfg!(target_os = "linux") && is_same_machine)
    }
}
