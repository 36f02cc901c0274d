//! `skiff stop`, `start`, `pause` and `unpause`.

use std::time::Duration;

use anyhow::Result;
use skiff_spec::step;

use crate::context::{ClusterName, Context};

#[derive(clap::Subcommand)]
pub enum Power {
    /// Stop a cluster's nodes; objects, images and volumes are kept
    #[command(after_help = "Examples:
  skiff stop
  skiff stop -n dev")]
    Stop(ClusterName),
    /// Start a stopped cluster, and return when it is usable
    #[command(after_help = "Examples:
  skiff start
  skiff start -n dev --wait 10m")]
    Start {
        #[command(flatten)]
        cluster: ClusterName,
        /// How long the cluster may take to become usable, such as 90s or 10m
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        wait: Option<Duration>,
    },
    /// Freeze a cluster: it keeps its memory and uses no CPU
    #[command(after_help = "Examples:
  skiff pause
  skiff pause -n dev")]
    Pause(ClusterName),
    /// Let a paused cluster go on
    #[command(after_help = "Examples:
  skiff unpause
  skiff unpause -n dev")]
    Unpause(ClusterName),
}

impl Power {
    pub fn run(self, context: &Context) -> Result<()> {
        let reporter = context.reporter();
        match self {
            Self::Stop(cluster) => context.open(&cluster)?.stop(reporter),
            Self::Start { cluster, wait } => {
                context.bound_by("--wait", wait)?;
                context.open(&cluster)?.start(wait, reporter)
            }
            Self::Pause(cluster) => set_paused(context, &cluster, true),
            Self::Unpause(cluster) => set_paused(context, &cluster, false),
        }
    }
}

fn set_paused(context: &Context, cluster: &ClusterName, paused: bool) -> Result<()> {
    let (mut cluster, reporter) = (context.open(cluster)?, context.reporter());
    let name = if paused { "Freezing the nodes" } else { "Thawing the nodes" };
    step(reporter, name, || cluster.set_paused(paused, reporter))
}
