//! Notices faults that no wait would outlast.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use skiff_diagnose::diagnose_start;
use skiff_provider::{Exec, NodeState, Provider, Terminal};
use skiff_spec::{Cause, Fault, layout};

use crate::Cluster;

/// The pause before watchers are first started, and between looks for nodes that have none.
const PAUSE: Duration = Duration::from_millis(1500);

/// Keeps a `skiff probe watch` in each node, which sleeps until it has a fault to print.
#[derive(Default)]
pub struct Watch {
    watchers: BTreeMap<String, Watcher>,
    looked: Option<Instant>,
}

impl Watch {
    /// Called between the attempts of every wait. While all is well it only asks whether a child has exited.
    pub fn check(&mut self, cluster: &Cluster) -> Result<()> {
        for (node, mut watcher) in self.watchers.extract_if(.., |_, watcher| watcher.has_ended()) {
            if let Some(fault) = watcher.fault() {
                return Err(Fault { detail: format!("in {node}, {}", fault.detail), ..fault }.into());
            }
        }
        let all_watched = self.watchers.len() >= cluster.record.plan.nodes.len();
        if all_watched || self.looked.get_or_insert_with(Instant::now).elapsed() < PAUSE {
            return Ok(());
        }
        let provider = cluster.provider();
        // A stray that an interrupted command has left is about to be removed.
        for node in provider.list()?.into_iter().filter(|node| cluster.record.plan.node(&node.name).is_some())
        {
            if node.state == NodeState::Stopped {
                return Err(dead_node(provider, &node.name).into());
            }
            if !self.watchers.contains_key(&node.name) {
                // If the node has just died, the next look says so.
                self.watchers
                    .extend(Watcher::start(provider, &node.name).ok().map(|watcher| (node.name, watcher)));
            }
        }
        self.looked = Some(Instant::now());
        Ok(())
    }
}

fn dead_node(provider: &dyn Provider, node: &str) -> Fault {
    let what = format!("the node {node} has stopped");
    let console = provider.console(node).unwrap_or_default();
    diagnose_start(&what, [("console", &console)]).unwrap_or_else(|| {
        let last: Vec<_> = console.lines().rev().take(3).map(|line| format!("console: {line}")).collect();
        Fault { evidence: last.into_iter().rev().collect(), ..Fault::new(Cause::Unknown, what) }
    })
}

/// Present until it is dropped.
struct Watcher(Option<Child>);

impl Watcher {
    fn start(provider: &dyn Provider, node: &str) -> Result<Self> {
        let exec = Exec { argv: &[layout::BINARY, "probe", "watch"], terminal: Terminal::None };
        let mut command = provider.command(node, &exec)?;
        Ok(Self(Some(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?)))
    }

    fn has_ended(&mut self) -> bool {
        self.0.as_mut().is_none_or(|child| !matches!(child.try_wait(), Ok(None)))
    }

    fn fault(&mut self) -> Option<Fault> {
        let child = self.0.as_mut()?;
        // Whatever is left in the node must end too, or it would keep the output open.
        child.stdin = None;
        let mut answer = String::new();
        child.stdout.take()?.read_to_string(&mut answer).ok()?;
        serde_json::from_str(&answer).ok()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // Waiting closes the input, which ends the watcher. A kill would orphan it in the node.
        if let Some(mut child) = self.0.take() {
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}
