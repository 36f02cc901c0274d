//! The admin kubeconfig of a cluster that `kind` sees.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::Value;
use skiff_kube::Credentials;
use skiff_process::Reporter;
use skiff_process::{Runner, SHORT};
use skiff_provider::{Exec, NodeInfo, Provider, Terminal};
use skiff_spec::layout::{ADMIN_KUBECONFIG, API_PORT};
use skiff_spec::plan::Role;

use super::args::Access;
use super::clusters::{Clusters, Found};
use crate::face::Face;

pub fn of(clusters: &Clusters<'_>, access: &Access) -> Result<Value> {
    let name = access.name.resolve(clusters.context);
    match clusters.find(&name)?.with_context(|| no_control_plane(&name))? {
        Found::Recorded(cluster) => cluster.kubeconfig(access.internal),
        Found::Labelled(_, provider) => {
            from_nodes(provider.as_ref(), &name, access.internal, clusters.context.reporter())
        }
    }
}

fn no_control_plane(name: &str) -> String {
    format!("could not locate any control plane nodes for cluster named {name:?}; see `kind get clusters`")
}

/// Without a record, the credentials are those in a control plane.
fn from_nodes(provider: &dyn Provider, name: &str, internal: bool, reporter: &dyn Reporter) -> Result<Value> {
    let nodes = provider.list()?;
    let first = |role| nodes.iter().filter(|node| node.role == role).min_by_key(|node| &node.name);
    let control_plane = first(Role::ControlPlane).with_context(|| no_control_plane(name))?;

    let exec = Exec { argv: &["cat", ADMIN_KUBECONFIG], terminal: Terminal::None };
    let admin = Runner::new(reporter, SHORT)
        .output(&mut provider.command(&control_plane.name, &exec)?)
        .with_context(|| {
            format!("cannot read {ADMIN_KUBECONFIG} in {}; check that it runs", control_plane.name)
        })?;

    let credentials = Credentials {
        server: server(first(Role::LoadBalancer).unwrap_or(control_plane), internal)?,
        ..Credentials::parse(&admin, Path::new("/"))?
    };
    let context = Face::Kind.naming(name).context;
    Ok(credentials.to_kubeconfig(&context, &context, &context))
}

fn server(node: &NodeInfo, internal: bool) -> Result<String> {
    if internal {
        return Ok(format!("https://{}:{API_PORT}", node.name));
    }
    let port = node.ports.iter().find(|port| port.container_port == API_PORT);
    let port =
        port.with_context(|| format!("{} does not publish the API server; try --internal", node.name))?;
    Ok(format!("https://{}", SocketAddr::new(port.listen_address, port.host_port)))
}
