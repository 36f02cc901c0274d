//! A node's life as a container.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skiff_engine::Refusal;
use skiff_process::parallel::{in_parallel, join};
use skiff_process::{LONG, Reporter, SHORT};
use skiff_spec::plan::Plan;

use super::container::Container;
use super::machine::PROBE_LIMIT;
use super::replace::NEXT;
use super::spec::ContainerSpec;
use super::{Engine, EngineMachine, swap};
use crate::provider::STOP_GRACE;
use crate::{Attachment, Capabilities, Files, Machine, NewNode, NodeInfo, NodeState, Nodes};

impl Nodes for Engine {
    fn capabilities(&self) -> Capabilities {
        EngineMachine(self.client).capabilities()
    }

    fn is_made(&self) -> Result<bool> {
        Ok(self.client.inspect::<serde::de::IgnoredAny>("volume", &self.binary_volume())?.is_some())
    }

    fn create(&self, plan: &Plan, node: NewNode<'_>, reporter: &dyn Reporter) -> Result<()> {
        self.keep_image(node.image, reporter)?;
        let name = &node.plan.name;
        let mut spec = ContainerSpec::new(plan, node.plan, &node.image.id, &self.network()?);
        spec.env = crate::cdi::resolve(&plan.devices)?.1.env;
        match self.create_container(name, &spec, None) {
            Err(error) if Refusal::NameInUse.is_in(&error) => {
                let left_over = self.find_node(name)?.filter(|old| old.state() == NodeState::Stopped);
                ensure!(
                    left_over.is_some_and(|old| ContainerSpec::of(&old).is_ok_and(|old| old.is_some())),
                    "{} already has a container named {name}; remove it, or give the cluster another name",
                    self.client.name()
                );
                self.client.remove(&[self.container_name(name)])?;
                self.create_container(name, &spec, None)?;
            }
            result => result?,
        }
        self.write_files(name, &node.files.into_iter().chain(self.files_for_spare()).collect::<Vec<_>>())
    }

    fn start(&self, plan: &Plan, nodes: &[&str], _: &dyn Reporter) -> Result<()> {
        let all = self.settled_nodes()?;
        let find = |name: &&str| {
            all.iter().find(|node| node.name() == *name).with_context(|| self.no_such_node(name))
        };
        let wanted: Vec<_> = nodes.iter().map(find).collect::<Result<_>>()?;
        let named = |state| {
            wanted.iter().filter(|node| node.state() == state).map(|node| node.name()).collect::<Vec<_>>()
        };
        self.for_each("unpause", &named(NodeState::Paused))?;
        let stopped = named(NodeState::Stopped);
        if let Some(first) = stopped.first() {
            self.refresh_binary(first)?;
        }
        Attachment::around_start(self, plan, nodes, || self.for_each("start", &stopped))?;
        self.tell_addresses(stopped.len() < all.len())?;
        self.resume_forwarding(&wanted)
    }

    fn stop(&self, grace: Duration) -> Result<()> {
        std::thread::scope(|scope| {
            let helpers = std::thread::Builder::new().spawn_scoped(scope, || self.stop_forwarding())?;
            in_parallel(&self.nodes()?, |node| self.stop_container(node, grace)).and(join(helpers))
        })
    }

    fn stop_node(&self, node: &str, grace: Duration) -> Result<()> {
        self.settle_replacement()?;
        self.stop_container(&self.node(node)?, grace)
    }

    fn set_paused(&self, paused: bool) -> Result<()> {
        let (verb, from) =
            if paused { ("pause", NodeState::Running) } else { ("unpause", NodeState::Paused) };
        self.for_each(verb, &self.nodes_in(from)?)
    }

    fn take_over(&self) -> Result<()> {
        self.rename_spare()
    }

    fn remove(&self, node: &str) -> Result<()> {
        self.settle_replacement()?;
        self.remove_ports(|port| port.node == node)?;
        match self.find_node(node)? {
            Some(found) => self.client.remove(&[found.id]),
            None => Ok(()),
        }
    }

    fn delete(&self) -> Result<()> {
        // Helpers go first, because one may hold a node's volume.
        self.remove_helpers()?;
        // Of two containers that share a volume and go at once, each could leave it to the other.
        let (next, others): (Vec<_>, Vec<_>) =
            self.containers()?.into_iter().partition(|container| container.name().ends_with(NEXT));
        for containers in [next, others] {
            in_parallel(&containers, |container| self.client.remove(&[&container.id]))?;
        }
        self.client.call(["volume", "rm", "--force", &self.binary_volume()]).run()?;
        self.release_images(&[])?;
        match fs_err::remove_file(self.state_path()) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn list(&self) -> Result<Vec<NodeInfo>> {
        let (state, containers) = (self.state()?, self.containers()?);
        let mut nodes = Vec::new();
        for container in &containers {
            // A replacement that was killed just before its last step leaves the node under another name.
            let name = match container.name().strip_suffix(NEXT) {
                Some(name) if containers.iter().all(|other| other.name() != name) => name,
                _ if swap::is_node(container) => container.name(),
                _ => continue,
            };
            let mut node = container.info(&self.cluster.naming, state.network.as_deref());
            name.clone_into(&mut node.name);
            node.ports.extend(state.ports.iter().filter(|port| port.node == name).map(|port| port.mapping));
            nodes.push(node);
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }

    fn console(&self, node: &str) -> Result<String> {
        let mut log = Vec::new();
        self.client.call(["logs", "--", &self.container_name(node)]).write_to(&mut log)?;
        // A node has a terminal, which joins its two streams and adds carriage returns.
        Ok(String::from_utf8_lossy(&log).replace("\r\n", "\n"))
    }

    fn describe(&self, node: &NodeInfo) -> Result<String> {
        self.client
            .call(["container", "inspect", "--", &self.container_name(&node.name)])
            .deadline(PROBE_LIMIT)
            .output()
    }
}

impl Engine {
    fn stop_container(&self, container: &Container, grace: Duration) -> Result<()> {
        let node = container.name();
        match container.state() {
            NodeState::Stopped => return Ok(()),
            NodeState::Paused => self.for_each("unpause", &[node])?,
            NodeState::Running => {}
        }
        let limit = grace.saturating_add(STOP_GRACE).min(LONG);
        let stop = self.client.call(["stop", "-t", &limit.as_secs().to_string(), &self.container_name(node)]);
        stop.deadline(limit + SHORT).run().with_context(|| format!("cannot stop {node}"))
    }

    /// Runs `verb` on each of `nodes` at once.
    fn for_each(&self, verb: &str, nodes: &[impl AsRef<str> + Sync]) -> Result<()> {
        in_parallel(nodes, |node| {
            let node = node.as_ref();
            self.client
                .call([verb, &self.container_name(node)])
                .run()
                .with_context(|| format!("cannot {verb} {node}"))
        })
    }
}
