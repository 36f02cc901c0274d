//! `skiff port`.

use std::net::SocketAddr;
use std::str::FromStr;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use skiff_cluster::{AddedPort, Cluster};
use skiff_spec::plan::{PortMapping, Protocol};

use crate::context::{ClusterName, Context, find_node};
use crate::output::{self, Format};

/// Publish nodes' ports on the host, without recreating the cluster
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  skiff port add 8080:30080
  skiff port list")]
pub enum Port {
    /// Publish ports, now and after every start, and print them
    #[command(after_help = "Examples:
  skiff port add 8080:30080
  skiff port add 0:30080
  skiff port add 0.0.0.0:5353:53/udp --node worker")]
    Add {
        #[command(flatten)]
        cluster: ClusterName,
        /// [ADDRESS:]HOST_PORT:NODE_PORT[/PROTOCOL]; the address is 127.0.0.1 unless given, and 0 takes a free port
        #[arg(value_name = "MAPPING", required = true, value_parser = parse_mapping)]
        mappings: Vec<PortMapping>,
        /// The node [default: the first control plane]
        #[arg(long, value_name = "NODE")]
        node: Option<String>,
    },
    /// List the published ports
    #[command(after_help = "Examples:
  skiff port list --format json")]
    List {
        #[command(flatten)]
        cluster: ClusterName,
        /// How to print them
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Stop publishing ports
    #[command(after_help = "Examples:
  skiff port remove 8080
  skiff port remove 0.0.0.0:5353:53/udp")]
    Remove {
        #[command(flatten)]
        cluster: ClusterName,
        /// HOST_PORT[/PROTOCOL], or the mapping as it was added
        #[arg(value_name = "PORT", required = true)]
        ports: Vec<String>,
    },
}

impl Port {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Add { cluster, mappings, node } => {
                add(context, &mut context.open(&cluster)?, node, mappings)
            }
            Self::List { cluster, format } => list(&context.open(&cluster)?.ports(), format),
            Self::Remove { cluster, ports } => remove(context, &mut context.open(&cluster)?, &ports),
        }
    }
}

fn parse_mapping(text: &str) -> Result<PortMapping, String> {
    text.parse().map_err(|error| format!("{error:#}"))
}

fn add(
    context: &Context,
    cluster: &mut Cluster,
    node: Option<String>,
    mappings: Vec<PortMapping>,
) -> Result<()> {
    let first = cluster.record.plan.nodes.first().map(|node| node.name.clone());
    let node = find_node(cluster, &node.or(first).unwrap_or_default())?;
    mappings
        .into_iter()
        .try_for_each(|mapping| output::line(cluster.add_port(&node, mapping, context.reporter())?))
}

fn list(ports: &[AddedPort], format: Format) -> Result<()> {
    if format == Format::Json {
        let describe = |port: &AddedPort| {
            let mut fields = json!(port.mapping);
            fields["node"] = json!(port.node);
            fields
        };
        return output::json(&ports.iter().map(describe).collect::<Vec<_>>());
    }
    let rows = ports.iter().map(|AddedPort { node, mapping }| {
        let host = SocketAddr::new(mapping.listen_address, mapping.host_port);
        [host.to_string(), node.clone(), mapping.container_port.to_string(), mapping.protocol.name().into()]
    });
    output::table(["HOST", "NODE", "PORT", "PROTOCOL"], rows)
}

fn remove(context: &Context, cluster: &mut Cluster, ports: &[String]) -> Result<()> {
    for text in ports {
        let mut found = Vec::new();
        for port in cluster.ports() {
            found.extend(names(cluster, text, &port.mapping)?.then_some(port));
        }
        ensure!(!found.is_empty(), "{text} is not published; see `skiff port list`");
        for AddedPort { node, mapping } in found {
            cluster.remove_port(&node, &mapping, context.reporter())?;
            context.reporter().note(&format!("Removed {mapping}"));
        }
    }
    Ok(())
}

/// Whether `text` stands for `mapping`.
fn names(cluster: &Cluster, text: &str, mapping: &PortMapping) -> Result<bool> {
    if text.contains(':') {
        return Ok(cluster.as_published(text.parse()?) == *mapping);
    }
    let (port, protocol) = text.split_once('/').map_or((text, None), |(port, name)| (port, Some(name)));
    let port: u16 =
        port.parse().ok().with_context(|| format!("{text:?} is not a port, such as 8080 or 53/udp"))?;
    let protocol = protocol.map(Protocol::from_str).transpose()?;
    Ok(port == mapping.host_port && protocol.is_none_or(|protocol| protocol == mapping.protocol))
}
