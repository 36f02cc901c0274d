//! Boots a node, supervises its services and shuts it down.

mod boot;
mod certificates;
mod cni;
pub mod containerd;
pub mod control;
mod election;
pub mod etcd;
mod facts;
mod founding;
pub mod image;
mod kernel;
mod keys;
pub mod kubeadm;
pub mod kubelet;
pub mod kubernetes;
pub mod log;
pub mod manifests;
mod migration;
pub mod network;
pub mod processes;
pub mod reaper;
pub mod shutdown;
pub mod sleep;
pub mod status;
pub mod storage;
mod supervisor;
pub mod system;
mod tunnel;
mod userland;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use skiff_spec::layout;
use skiff_spec::node::NodeSpec;
use skiff_spec::plan::Role;

use self::supervisor::Supervisor;

/// Runs `skiff node boot`, the child of the node's first process.
pub fn boot() -> Result<()> {
    ensure!(
        rustix::process::getppid().is_some_and(|parent| parent.is_init()),
        "only a node's init may boot it"
    );
    log::to_console_and_file();
    let mut signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM])?;
    let booted = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    status::update(|status| (status.booted, status.stage) = (booted, "starting".into()));
    let supervisor = Arc::new(Supervisor::default());
    let booting = Arc::clone(&supervisor);
    // A node that fails to boot stays up, so that its status and logs can be read.
    std::thread::Builder::new().spawn(move || {
        if let Err(error) = boot::node::boot(booting) {
            tracing::error!("cannot start the node: {error:#}");
            status::fail(&error);
        }
    })?;
    signals.forever().next();
    shutdown::run(&supervisor);
    Ok(())
}

pub fn read_spec() -> Result<NodeSpec> {
    let spec: NodeSpec =
        serde_json::from_slice(&fs_err::read(layout::NODE_SPEC)?).context(layout::NODE_SPEC)?;
    ensure!(spec.format <= NodeSpec::FORMAT, "{} was written by a newer skiff", layout::NODE_SPEC);
    Ok(spec)
}

/// Runs `skiff node unpack`: leaves every preloaded image unpacked in containerd's directory, for nodes to share.
pub fn unpack_images() -> Result<()> {
    log::to_console_and_file();
    image::seed::unpack(&image::NodeImage::open()?, Role::ControlPlane)
}
