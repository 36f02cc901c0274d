//! Starts a node's first process.

use std::io::Write;
use std::process::{Child, Stdio};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, ensure};
use skiff_linux::cgroup::Group;
use skiff_linux::namespace::{self, UnshareFlags};
use skiff_linux::process::Identity;
use skiff_net::resolv::Resolver;
use skiff_spec::plan::NodeSize;

use super::Supervisor;
use super::bridge::Bridge;
use crate::native::state::{Network, Node, NodeDir, Running};
use crate::native::task::{self, Boot};
use crate::stored::Stored;

pub fn start(supervisor: &Supervisor, network: &Network, dir: &NodeDir, node: &Node) -> Result<()> {
    let name = &node.plan.name;
    let cgroup = supervisor.cgroup.as_ref().map(|cluster| cluster.child(name));
    prepare_cgroup(cgroup.as_ref(), node.plan.size)?;
    let own: String =
        network.addresses(node.number).iter().map(|address| format!("{address}\t{name}\n")).collect();
    let boot = Boot {
        cgroup,
        hosts: format!("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{own}"),
        resolv_conf: Resolver {
            servers: network.addresses(Network::GATEWAY)[..1].to_vec(),
            ..Resolver::system()
        }
        .to_text(),
        image_cache: skiff_image::Store::new(&supervisor.cache).registry_cache().ok(),
    };

    // The thread lends the node its namespaces, and stays, since the node dies with the thread that started it.
    let (started, outcome) = mpsc::channel();
    let (bridge, network, dir, number) =
        (Arc::clone(&supervisor.bridge), network.clone(), dir.clone(), node.number);
    std::thread::Builder::new().spawn(move || match spawn(&bridge, &network, number, &dir, boot) {
        Ok(mut child) => {
            let _ = started.send(Ok(()));
            let _ = child.wait();
        }
        Err(error) => drop(started.send(Err(error))),
    })?;
    outcome.recv()?
}

fn prepare_cgroup(cgroup: Option<&Group>, size: NodeSize) -> Result<()> {
    let Some(cgroup) = cgroup else {
        ensure!(
            size == NodeSize::default(),
            "--cpus and --memory need cgroups of your own; run `skiff doctor`"
        );
        return Ok(());
    };
    // The kubelet would stall for seconds on each dead container of the node's last run.
    cgroup.thaw_all();
    cgroup.remove()?;
    cgroup.create()?;
    size.milli_cpus.into_iter().try_for_each(|cpus| cgroup.limit_cpu(cpus))?;
    size.memory_bytes.into_iter().try_for_each(|bytes| cgroup.limit_memory(bytes))
}

fn spawn(bridge: &Bridge, network: &Network, number: u8, dir: &NodeDir, boot: Boot) -> Result<Child> {
    namespace::unshare(UnshareFlags::NEWNET | UnshareFlags::NEWPID)?;
    bridge.attach(network, number)?;
    let console = fs_err::File::create(dir.console())?.into_file();
    let mut command = task::command("boot");
    let mut child =
        command.arg(&dir.0).stdin(Stdio::piped()).stdout(console.try_clone()?).stderr(console).spawn()?;
    // The child waits for its input, and ends if that never comes: so no node runs unrecorded.
    let mut input = child.stdin.take().context("the node has no input")?;
    let init = Identity::of(child.id()).context("the node's first process ended at once")?;
    Running { init, cgroup: boot.cgroup.clone() }.store(&dir.process())?;
    input.write_all(&serde_json::to_vec(&boot)?)?;
    Ok(child)
}
