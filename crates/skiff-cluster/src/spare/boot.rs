//! Ordering a spare, and the background process that boots it.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use skiff_process::Reporter;
use skiff_spec::layout;
use skiff_spec::plan::Plan;

use super::fingerprint::fingerprint;
use super::{Order, Spare};
use crate::create::build;
use crate::operation::Operation;
use crate::stored::File;
use crate::{CreateOptions, Home};

/// The hidden command of skiff's that calls [`boot`].
pub const COMMAND: &str = "boot-spare";

/// What a node writes as it boots. Two clusters that shared one of these would destroy each other.
const NODE_STATE: [&str; 6] = [
    "/var/lib/etcd",
    "/var/lib/containerd",
    "/var/lib/kubelet",
    "/var/log/pods",
    layout::PKI_DIR,
    layout::MANIFESTS,
];

/// Fails if a cluster with these options cannot have a spare.
pub fn check(options: &CreateOptions) -> Result<()> {
    let needed = super::provider()?;
    if let Some(engine) = options.provider.filter(|provider| *provider != needed) {
        bail!("--spare needs the native provider, not {}; leave out one of the two", engine.name());
    }
    for mount in options.plan.nodes.iter().flat_map(|node| &node.mounts).filter(|mount| !mount.read_only) {
        ensure!(
            !NODE_STATE.iter().any(|state| Path::new(state).starts_with(&mount.container_path)),
            "a spare would share {} with the running cluster; remove that mount, or leave out --spare",
            mount.container_path.display()
        );
    }
    Ok(())
}

/// Starts booting a spare for `options` in the background, in place of any other of that name.
pub fn order(home: &Home, options: &CreateOptions, reporter: &dyn Reporter) -> Result<()> {
    let spare = Spare::at(home, &options.plan.name)?;
    let lock = spare.clear(reporter)?;
    let order = Order {
        plan: without_fixed_ports(&options.plan),
        kubernetes_version: options.kubernetes_version.clone(),
        fingerprint: fingerprint(home, options, reporter)?,
        failure: None,
    };
    order.store(&spare.order_path())?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args([COMMAND, "--", &spare.name]).process_group(0);
    command.stdin(lock.share()?).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().context("cannot start a process")?;
    std::thread::spawn(move || child.wait());
    Ok(())
}

/// The running cluster holds the config's ports. The spare gets only an API port, at whichever number is free.
fn without_fixed_ports(plan: &Plan) -> Plan {
    let api_node = plan.api_node().map(|node| node.name.clone());
    let mut plan = plan.clone();
    for node in &mut plan.nodes {
        node.ports.truncate(usize::from(Some(&node.name) == api_node.as_ref()));
        node.ports.iter_mut().for_each(|port| port.host_port = 0);
    }
    plan
}

/// Boots and freezes the spare that [`order`] asked for. The process has inherited the spare's lock.
pub fn boot(home: &Home, name: &str) -> Result<()> {
    let spare = Spare::at(home, name)?;
    let order = Order::require(&spare.order_path())?;
    let options = CreateOptions {
        plan: order.plan.clone(),
        port_sources: Default::default(),
        provider: Some(super::provider()?),
        prefers_engine: false,
        kubernetes_version: order.kubernetes_version.clone(),
        snapshotter: None,
        // Its files stay until the failure has been recorded.
        retain: true,
        wait: None,
        kubeconfig: None,
    };
    let reporter = UntilCalledOff(spare.order_path());
    let booted = build(&spare.spares, &options, &reporter)
        .and_then(|mut cluster| super::freeze::freeze(&Operation::new(&mut cluster, &reporter)?));
    match booted {
        Err(error) if !reporter.interrupted() => {
            crate::delete::delete_leftovers(&spare.spares, name, &[])?;
            Order { failure: Some(format!("{error:#}")), ..order }.store(&spare.order_path())
        }
        _ => Ok(()),
    }
}

/// Shows nothing, and interrupts once the order's file has gone.
struct UntilCalledOff(PathBuf);

impl Reporter for UntilCalledOff {
    fn interrupted(&self) -> bool {
        !self.0.exists()
    }
}
