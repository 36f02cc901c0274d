//! `skiff upgrade`.

use std::time::Instant;

use anyhow::{Result, ensure};
use skiff_cluster::upgrade::{self, Options, Step};
use skiff_spec::plan::Role;

use crate::context::{ClusterName, Context, Wait, find_node};
use crate::output;

/// Upgrade Kubernetes with kubeadm, node by node; if that fails, the cluster goes back
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skiff upgrade --kubernetes-version 1.34
  skiff upgrade --kubernetes-version 1.34 --nodes control-plane,worker
  skiff upgrade --dry-run")]
pub struct Upgrade {
    #[command(flatten)]
    cluster: ClusterName,
    /// The version to go to, one minor at a time [default: the one in the image's tag, else the cluster's own]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// The node image of that version [default: the one that `create` would choose]
    #[arg(long)]
    image: Option<String>,
    /// Upgrade only these nodes, separated by commas, and leave a cluster of mixed versions
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    nodes: Vec<String>,
    /// Print the steps; change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    wait: Wait,
}

impl Upgrade {
    pub fn run(self, context: &Context) -> Result<()> {
        self.wait.begin(context)?;
        let (mut cluster, reporter, began) =
            (context.open(&self.cluster)?, context.reporter(), Instant::now());
        let nodes = self.nodes.iter().map(|node| find_node(&cluster, node)).collect::<Result<_>>()?;
        let options = Options { kubernetes_version: self.kubernetes_version, image: self.image, nodes };
        let steps = if self.dry_run {
            ensure!(
                cluster.record.upgrade.is_none(),
                "an earlier upgrade has not finished; `skiff start` finishes it"
            );
            upgrade::plan(&cluster, &options, reporter)?
        } else {
            let steps = upgrade::upgrade(&mut cluster, &options, reporter)?;
            super::power::await_addons(context, &cluster)?;
            steps
        };
        let name = cluster.name();
        match steps.last() {
            None => reporter.note(&format!("Cluster {name:?} is up to date")),
            Some(_) if self.dry_run => {
                output::table(["NODE", "FROM", "TO", "ACTION"], steps.iter().map(row))?
            }
            Some(last) => {
                let what = if options.nodes.is_empty() {
                    format!("cluster {name:?}")
                } else {
                    options.nodes.join(", ")
                };
                reporter.note(&format!(
                    "Upgraded {what} to {} in {:.0}s",
                    last.to,
                    began.elapsed().as_secs_f64()
                ));
            }
        }
        Ok(())
    }
}

fn row(step: &Step) -> [String; 4] {
    let action = match step.role {
        Role::LoadBalancer => "replace the image",
        _ if step.applies => "drain, replace the image, kubeadm upgrade apply",
        _ => "drain, replace the image, kubeadm upgrade node",
    };
    [step.node.clone(), step.from.clone(), step.to.clone(), action.to_owned()]
}
