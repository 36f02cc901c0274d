//! `skiff create node`.

use anyhow::Result;
use skiff_spec::plan::Role;

use super::Size;
use crate::commands::addons;
use crate::context::{ClusterName, Context, Wait};
use crate::output;

/// Add a node to a running cluster, and print its name
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skiff create node
  skiff create node -n dev --cpus 1 --memory 1Gi")]
pub struct CreateNode {
    #[command(flatten)]
    cluster: ClusterName,
    /// What the node is for
    #[arg(long, default_value = "worker")]
    role: NewRole,
    #[command(flatten)]
    size: Size,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum NewRole {
    Worker,
    ControlPlane,
}

impl CreateNode {
    pub fn run(self, context: &Context) -> Result<()> {
        self.wait.begin(context)?;
        let role = match self.role {
            NewRole::Worker => Role::Worker,
            NewRole::ControlPlane => Role::ControlPlane,
        };
        let mut cluster = context.open(&self.cluster)?;
        let name = skiff_cluster::add_node(&mut cluster, role, self.size.into(), context.reporter())?;
        addons::equip_node(context, &cluster, &name)?;
        output::line(name)
    }
}
