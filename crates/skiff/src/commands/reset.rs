//! `skiff reset`.

use anyhow::Result;

use crate::context::{ClusterName, Context};

/// Remove every add-on, workload and volume from a cluster; its kubeconfig keeps working
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skiff reset
  skiff reset -n dev")]
pub struct Reset {
    #[command(flatten)]
    cluster: ClusterName,
}

impl Reset {
    pub fn run(self, context: &Context) -> Result<()> {
        context.bound_by("--timeout", None)?;
        super::addons::reset(context, &context.open(&self.cluster)?)
    }
}
