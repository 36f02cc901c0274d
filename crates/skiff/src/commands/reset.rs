//! `skiff reset`.

use anyhow::Result;
use skiff_cluster::Cluster;

use crate::context::{ClusterName, Context};

/// Remove a cluster's add-ons, workloads and volumes; its pod network and Retain volumes stay
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skiff reset --dry-run
  skiff reset -n dev")]
pub struct Reset {
    /// The cluster [default: $SKIFF_CLUSTER_NAME, else skiff]
    #[arg(short, long, value_name = "CLUSTER", overrides_with = "name")]
    name: Option<String>,
    /// Print what would be deleted and what would be kept, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Reset {
    pub fn run(self, context: &Context) -> Result<()> {
        context.bound_by("--timeout", None)?;
        let cluster =
            Cluster::open(&context.home()?, &context.name_or_default(&ClusterName { name: self.name }))?;
        if self.dry_run {
            super::addons::show_reset(context, &cluster)
        } else {
            super::addons::reset(context, &cluster)
        }
    }
}
