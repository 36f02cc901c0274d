//! The nodes' network, and the traffic that a container's options cannot carry: late ports, relays, host access and the host's names.
//!
//! Late ports, relays and the resolver are helper containers that run skiff. They hold no state, so they are
//! removed when the cluster stops and made again when it starts.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use skiff_process::Reporter;
use skiff_process::parallel::in_parallel;
use skiff_spec::layout;
use skiff_spec::plan::{Plan, PortMapping, Protocol};

use super::container::Container;
use super::network::Network;
use super::spec::{bind_option, publish_option};
use super::state::{LatePort, Relay};
use super::{Engine, TOOL};
use crate::{Networking, NodeState};

/// Replaces a node's rules that send the address `$2`, if given, to the host named `$1`.
const HOST_ACCESS_SCRIPT: &str = r#"
table='table ip skiff-host-access'
rules=
if [ -n "$2" ]; then
    host=$(awk -v name="$1" '$2 == name && $1 !~ /:/ { print $1; exit }' /etc/hosts)
    for hook in prerouting output; do
        rules="$rules chain $hook { type nat hook $hook priority -110; ip daddr $2 dnat to $host; };"
    done
fi
nft "add $table; delete $table; ${rules:+add $table { $rules \}}"
"#;

/// A container beside the nodes.
struct Helper {
    name: String,
    options: Vec<String>,
    /// What follows `skiff node`.
    arguments: Vec<String>,
    /// What it is there to do, for a failure's message.
    purpose: String,
}

impl Helper {
    fn forwarder(name: String, options: Vec<String>, protocol: Protocol, listen: &str, target: &str) -> Self {
        let arguments = ["forward", protocol.name(), listen, target].map(str::to_owned).into();
        Self { name, options, arguments, purpose: format!("forward a port to {target}") }
    }
}

impl Networking for Engine {
    fn prepare(&self, plan: &Plan, reporter: &dyn Reporter) -> Result<Vec<IpNet>> {
        self.choose_instance()?;
        let network = self.network()?;
        let ranges = self.ensure_network(&network, plan, reporter)?;
        self.update_state(|state| state.network = Some(network))?;
        Ok(ranges)
    }

    fn publish(&self, node: &str, mapping: &PortMapping) -> Result<()> {
        ensure!(
            mapping.protocol != Protocol::Sctp,
            "an SCTP port can only be published in the cluster's config"
        );
        let port = LatePort { node: node.to_owned(), mapping: *mapping };
        let container = self.node(node)?;
        self.run_helper(&self.port_helper(&port, &container, &self.network()?), &container.image)?;
        self.update_state(|state| {
            state.ports.retain(|other| *other != port);
            state.ports.push(port);
        })
    }

    fn unpublish(&self, node: &str, mapping: &PortMapping) -> Result<()> {
        let port = LatePort { node: node.to_owned(), mapping: *mapping };
        if self.state()?.ports.contains(&port) {
            return self.remove_ports(|other| *other == port);
        }
        ensure!(
            !self.node(node)?.info(&self.cluster.naming, None).ports.contains(mapping),
            "port {} is part of the container {node}, which {} cannot change; create the cluster without it",
            mapping.host_port,
            self.client.name()
        );
        Ok(())
    }

    fn set_host_access(&self, address: Option<Ipv4Addr>) -> Result<()> {
        let running = self.nodes_in(NodeState::Running)?;
        in_parallel(&running, |node| self.apply_host_access(node, address))?;
        self.update_state(|state| state.host_access = address)
    }

    fn relay_to_host(&self, service: SocketAddr) -> Result<String> {
        if !self.shares_loopback()? {
            // In Docker Desktop, Colima and a Podman machine, the host's name leads to the host's loopback.
            return Ok(format!("{}:{}", layout::HOST_NAME, service.port()));
        }
        if let Some(relay) = self.state()?.relays.iter().find(|relay| relay.service == service) {
            return Ok(relay.listen.to_string());
        }
        let free_port = std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?.local_addr()?.port();
        let listen = SocketAddr::new(Network::gateway_of(self.client, &self.network()?)?, free_port);
        self.update_state(|state| state.relays.push(Relay { listen, service }))?;
        Ok(listen.to_string())
    }

    fn end_relays(&self) -> Result<()> {
        self.remove_helpers()?;
        self.update_state(|state| state.relays.clear())
    }
}

impl Engine {
    /// Marks the cluster's containers that are not nodes. It is none of kind's labels, so kind's tools skip them.
    pub(super) fn helper_label(&self) -> String {
        format!("skiff.helper={}", self.prefix())
    }

    pub(super) fn remove_helpers(&self) -> Result<()> {
        self.client.remove(&Container::ids_with_label(self.client, &self.helper_label())?)
    }

    /// Leaves the tools, since one may be filling the nodes of a restore.
    pub(super) fn stop_forwarding(&self) -> Result<()> {
        self.remove_helpers_if(|helper| helper.label(TOOL).is_none())
    }

    pub(super) fn remove_tools(&self) -> Result<()> {
        self.remove_helpers_if(|helper| helper.label(TOOL).is_some())
    }

    fn remove_helpers_if(&self, is_doomed: fn(&Container) -> bool) -> Result<()> {
        let helpers = Container::with_label(self.client, &self.helper_label())?;
        self.client.remove(&helpers.into_iter().filter(is_doomed).map(|helper| helper.id).collect::<Vec<_>>())
    }

    /// Applies the whole state to the cluster, of which `nodes` are running.
    pub(super) fn resume_forwarding(&self, nodes: &[&Container]) -> Result<()> {
        let (state, Some(any)) = (self.state()?, nodes.first()) else {
            return Ok(());
        };
        let network = self.network()?;
        let node_of = |port: &LatePort| nodes.iter().find(|node| node.name() == port.node);
        if self.may_have_old_names() {
            // A forwarder knows its node's container by an id, and an upgrade makes another container.
            let was_stopped =
                |port: &&LatePort| node_of(port).is_some_and(|it| it.state() == NodeState::Stopped);
            let stale = state.ports.iter().filter(was_stopped).map(|port| self.port_helper_name(port));
            self.client.remove(&stale.collect::<Vec<_>>())?;
        }
        let ports =
            state.ports.iter().filter_map(|port| Some(self.port_helper(port, node_of(port)?, &network)));
        let relays = state.relays.iter().map(|relay| self.relay_helper(relay));
        // Helpers that run already may carry the connections of nodes that did not stop.
        let present = Container::with_label(self.client, &self.helper_label())?;
        let is_wanted = |helper: &Helper| {
            !present.iter().any(|found| found.name() == helper.name && found.state() == NodeState::Running)
        };
        in_parallel(ports.chain(relays).filter(is_wanted), |helper| self.run_helper(&helper, &any.image))?;
        if let Some(resolver) = self.resolver_helper().filter(is_wanted) {
            // An engine that refuses it leaves its nodes with the engine's resolver, as kind's have.
            let _ = self.run_helper(&resolver, &any.image);
        }
        match state.host_access {
            Some(address) => in_parallel(nodes, |node| self.apply_host_access(node.name(), Some(address))),
            None => Ok(()),
        }
    }

    /// The resolver that follows the host's `resolv.conf` and `hosts`. An engine in a virtual machine does so itself.
    fn resolver_helper(&self) -> Option<Helper> {
        let name = format!("{}-resolver", self.prefix());
        let options = vec![
            "--network=host".into(),
            "--cap-drop=ALL".into(),
            "--cap-add=SYS_CHROOT".into(),
            "--security-opt=label=disable".into(),
            bind_option("/", layout::HOST_ROOT, "readonly=true,bind-propagation=rslave"),
        ];
        let (arguments, purpose) = (vec!["host-resolver".into()], "resolve the host's names".into());
        cfg!(target_os = "linux").then_some(Helper { name, options, arguments, purpose })
    }

    pub(super) fn remove_ports(&self, doomed: impl Fn(&LatePort) -> bool) -> Result<()> {
        let ports = self.state()?.ports;
        let names: Vec<_> =
            ports.iter().filter(|port| doomed(port)).map(|port| self.port_helper_name(port)).collect();
        if names.is_empty() {
            return Ok(());
        }
        self.client.remove(&names)?;
        self.update_state(|state| state.ports.retain(|port| !doomed(port)))
    }

    fn apply_host_access(&self, node: &str, address: Option<Ipv4Addr>) -> Result<()> {
        let address = address.map(|address| address.to_string()).unwrap_or_default();
        let call = self.client.call([
            "exec",
            &self.container_name(node),
            "sh",
            "-ec",
            HOST_ACCESS_SCRIPT,
            "sh",
            layout::HOST_NAME,
            &address,
        ]);
        call.run().with_context(|| format!("cannot set host access in {node}"))
    }

    fn port_helper_name(&self, port: &LatePort) -> String {
        let PortMapping { listen_address, host_port, protocol, .. } = port.mapping;
        let address = listen_address.to_string().replace([':', '.'], "-");
        format!("{}-{}-{address}-{host_port}", self.prefix(), protocol.name())
    }

    fn port_helper(&self, port: &LatePort, node: &Container, network: &str) -> Helper {
        let inner = port.mapping.container_port;
        let options = vec![format!("--network={network}"), publish_option(&port.mapping)];
        let host = if self.may_have_old_names() { format!("{:.12}", node.id) } else { port.node.clone() };
        let (listen, target) = (inner.to_string(), format!("{host}:{inner}"));
        Helper::forwarder(self.port_helper_name(port), options, port.mapping.protocol, &listen, &target)
    }

    fn relay_helper(&self, relay: &Relay) -> Helper {
        let name = format!("{}-relay-{}", self.prefix(), relay.listen.port());
        let (listen, target) = (relay.listen.to_string(), relay.service.to_string());
        Helper::forwarder(name, vec!["--network=host".into()], Protocol::Tcp, &listen, &target)
    }

    fn run_helper(&self, helper: &Helper, image: &str) -> Result<()> {
        self.client.remove(&[&helper.name])?;
        let identity = [format!("--name={}", helper.name), format!("--label={}", self.helper_label())];
        let call = self.client.call(["run", "--detach", "--restart=on-failure"]).args(identity);
        let call = call
            .args(self.binary_options()?)
            .args(&helper.options)
            .args([&self.image_reference(image)?, "node"]);
        let started = call.args(&helper.arguments).run();
        if started.is_err() {
            self.client.remove(&[&helper.name])?;
        }
        started.with_context(|| format!("cannot {}", helper.purpose))
    }
}
