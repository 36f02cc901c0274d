//! `skiff delete`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::context::{BareName, ClusterName, Context, Wait, find_node};
use crate::face::Face;
use crate::failure;

/// Delete clusters, or remove nodes from one
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  skiff delete cluster
  skiff delete clusters --all")]
pub enum Delete {
    /// Delete a cluster and its kubeconfig entries; it need not exist
    #[command(after_help = "Examples:
  skiff delete cluster
  skiff delete cluster -n dev")]
    Cluster {
        /// The cluster [default: $SKIFF_CLUSTER_NAME, else skiff]
        #[arg(short, long, value_name = "CLUSTER")]
        name: Option<String>,
        #[command(flatten)]
        bare_name: BareName,
        #[command(flatten)]
        kubeconfig: Kubeconfig,
    },
    /// Delete several clusters
    #[command(after_help = "Examples:
  skiff delete clusters dev test
  skiff delete clusters --all")]
    Clusters {
        /// The clusters
        #[arg(value_name = "CLUSTER", required_unless_present = "all", conflicts_with = "all")]
        names: Vec<String>,
        /// Every cluster
        #[arg(short = 'A', long)]
        all: bool,
        #[command(flatten)]
        kubeconfig: Kubeconfig,
    },
    /// Drain nodes and remove them from a running cluster
    #[command(after_help = "Examples:
  skiff delete node skiff-worker2
  skiff delete node -n dev worker --delete-volumes")]
    Node {
        #[command(flatten)]
        cluster: ClusterName,
        /// The nodes, with or without the cluster's name in front
        #[arg(value_name = "NODE", required = true)]
        nodes: Vec<String>,
        /// Also delete the volumes whose data is on them, and their claims; without this, such a node is refused
        #[arg(long)]
        delete_volumes: bool,
        #[command(flatten)]
        wait: Wait,
    },
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Kubeconfig {
    /// The kubeconfig to remove entries from [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long = "kubeconfig", value_name = "FILE")]
    path: Option<PathBuf>,
}

impl Delete {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Cluster { name, kubeconfig, .. } => {
                cluster(context, &context.name_or_default(&ClusterName { name }), kubeconfig.path.as_deref())
            }
            Self::Clusters { names, all, kubeconfig } => {
                let names = if all { context.home()?.names()? } else { names };
                clusters(context, &names, kubeconfig.path.as_deref())
            }
            Self::Node { cluster, nodes, delete_volumes, wait } => {
                wait.begin(context)?;
                remove_nodes(context, &cluster, &nodes, delete_volumes)
            }
        }
    }
}

fn cluster(context: &Context, name: &str, kubeconfig: Option<&Path>) -> Result<()> {
    let home = context.home()?;
    let existed = std::fs::read_dir(home.cluster_dir(name)?).is_ok_and(|mut files| files.next().is_some());
    delete(context, name, kubeconfig)?;
    context.reporter().note(&if existed {
        format!("Deleted cluster {name:?}")
    } else {
        format!("There is no cluster named {name:?}, so nothing was deleted")
    });
    Ok(())
}

/// Under the name of another tool, only that tool's clusters are seen.
pub fn delete(context: &Context, name: &str, kubeconfig: Option<&Path>) -> Result<()> {
    let options = skiff_cluster::DeleteOptions {
        naming: context.face.naming(name),
        other_namings: &Face::ALL.map(|face| face.naming(name)),
        any_owner: context.face == Face::Skiff,
        // kind removes a name's entries also where it finds no cluster.
        always_forget: context.face == Face::Kind,
        kubeconfig,
    };
    skiff_cluster::delete(&context.home()?, name, &options, context.reporter())
}

/// One that fails does not hold up the others.
fn clusters(context: &Context, names: &[String], kubeconfig: Option<&Path>) -> Result<()> {
    let mut failed = Vec::new();
    for name in names {
        if let Err(error) = cluster(context, name, kubeconfig) {
            failure::report(&context.console, &error);
            failed.push(name.as_str());
        }
    }
    ensure!(failed.is_empty(), "could not delete {}; see the errors above", failed.join(", "));
    Ok(())
}

fn remove_nodes(
    context: &Context,
    cluster: &ClusterName,
    nodes: &[String],
    delete_volumes: bool,
) -> Result<()> {
    let mut cluster = context.open(cluster)?;
    let names: Vec<_> = nodes.iter().map(|node| find_node(&cluster, node)).collect::<Result<_>>()?;
    skiff_cluster::remove_nodes(&mut cluster, &names, delete_volumes, context.reporter())
}
