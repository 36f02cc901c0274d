//! `skiff refresh-certs`.

use anyhow::Result;
use skiff_cluster::Cluster;

use crate::context::{ClusterName, Context, GracePeriod, Wait};
use crate::output;

/// Renew a cluster's certificates
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skiff refresh-certs --check
  skiff refresh-certs")]
pub struct RefreshCerts {
    #[command(flatten)]
    cluster: ClusterName,
    /// Only print when each certificate ends
    #[arg(short, long)]
    check: bool,
    #[command(flatten)]
    grace: GracePeriod,
    #[command(flatten)]
    wait: Wait,
}

impl RefreshCerts {
    pub fn run(self, context: &Context) -> Result<()> {
        self.wait.begin(context)?;
        let mut cluster = context.open(&self.cluster)?;
        if self.check {
            print_expiry(&cluster)
        } else {
            super::power::refresh_certs(context, &mut cluster, self.grace.into())
        }
    }
}

fn print_expiry(cluster: &Cluster) -> Result<()> {
    let rows =
        skiff_cluster::certificates(cluster)?.into_iter().map(|it| [it.name, it.days_left.to_string()]);
    output::table(["CERTIFICATE", "DAYS LEFT"], rows)
}
