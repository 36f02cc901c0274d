//! `microk8s start`, `stop` and `version`.

use std::net::TcpListener;

use anyhow::Result;
use skiff_spec::layout::API_PORT;
use skiff_spec::plan::Plan;

use super::open;
use crate::commands::create::cluster::{CreateCluster, create};
use crate::context::{ClusterName, Context};
use crate::output;

/// Where MicroK8s serves its API.
const USUAL_PORT: u16 = 16443;

pub fn start(context: &Context) -> Result<()> {
    context.bound_by("--wait", None)?;
    if context.home()?.names()?.contains(&context.name_or_default(&ClusterName::default())) {
        return crate::commands::power::start(context, &mut open(context)?);
    }
    // MicroK8s leaves the user's kubeconfig alone; `microk8s config` prints the cluster's.
    let elsewhere = tempfile::tempdir()?;
    let request =
        CreateCluster { kubeconfig: Some(elsewhere.path().join("config")), ..CreateCluster::default() };
    let mut options = request.options(context)?;
    prefer_usual_port(&mut options.plan);
    create(context, &options).map(drop)
}

fn prefer_usual_port(plan: &mut Plan) {
    let ports = plan.nodes.iter_mut().flat_map(|node| &mut node.ports);
    for port in ports.filter(|port| port.container_port == API_PORT) {
        if TcpListener::bind((port.listen_address, USUAL_PORT)).is_ok() {
            port.host_port = USUAL_PORT;
        }
    }
}

pub fn stop(context: &Context) -> Result<()> {
    context.bound_by("--wait", None)?;
    skiff_cluster::power::stop(&mut open(context)?, Default::default(), context.reporter())?;
    output::line("Stopped.")
}

/// Like MicroK8s, it answers without a cluster too: with the version that `start` would make.
pub fn version(context: &Context) -> Result<()> {
    let kubernetes =
        served_version(context).unwrap_or_else(|_| skiff_image::DEFAULT_KUBERNETES_VERSION.to_owned());
    output::line(format!("MicroK8s {kubernetes} revision skiff-{}", env!("CARGO_PKG_VERSION")))
}

fn served_version(context: &Context) -> Result<String> {
    Ok(open(context)?.kube()?.run(|client| async move { client.apiserver_version().await })?.git_version)
}
