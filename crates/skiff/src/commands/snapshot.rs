//! `skiff snapshot`.

use std::io::IsTerminal;

use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::json;
use skiff_cluster::snapshot::{self, Snapshots};
use skiff_cluster::{Cluster, Grace};
use skiff_process::Reporter;

use crate::context::{ClusterName, Context, GracePeriod, Wait};
use crate::output::{self, Format};

/// Save a cluster's objects, volumes and images, and go back to them
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  skiff snapshot save installed
  skiff snapshot restore installed")]
pub enum Snapshot {
    /// Save the cluster as it is now; it stops for a moment
    #[command(after_help = "Examples:
  skiff snapshot save installed")]
    Save(Restarting),
    /// Put the cluster back as it was; if that fails, its present state is kept
    #[command(after_help = "Examples:
  skiff snapshot restore installed")]
    Restore(Restarting),
    /// Delete a snapshot
    #[command(after_help = "Examples:
  skiff snapshot delete installed")]
    Delete(Named),
    /// List a cluster's snapshots
    #[command(after_help = "Examples:
  skiff snapshot list --format json")]
    List {
        #[command(flatten)]
        cluster: ClusterName,
        /// How to print them
        #[arg(long, default_value = "text")]
        format: Format,
        /// Show when each was saved, and its size, as on a terminal; otherwise a pipe gets only the names
        #[arg(short, long)]
        long: bool,
    },
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Named {
    #[command(flatten)]
    cluster: ClusterName,
    /// The snapshot's name
    snapshot: String,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Restarting {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    grace: GracePeriod,
    #[command(flatten)]
    wait: Wait,
}

impl Restarting {
    fn run(
        self,
        context: &Context,
        work: fn(&mut Cluster, &str, Grace, &dyn Reporter) -> Result<()>,
    ) -> Result<()> {
        self.wait.begin(context)?;
        let mut cluster = context.open(&self.named.cluster)?;
        work(&mut cluster, &self.named.snapshot, self.grace.into(), context.reporter())?;
        super::power::await_addons(context, &cluster)
    }
}

impl Snapshot {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Save(it) => it.run(context, snapshot::save),
            Self::Restore(it) => it.run(context, snapshot::restore),
            Self::Delete(it) => {
                snapshot::delete(&mut context.open(&it.cluster)?, &it.snapshot, context.reporter())
            }
            Self::List { cluster, format, long } => list(&context.open(&cluster)?, format, long),
        }
    }
}

fn list(cluster: &Cluster, format: Format, long: bool) -> Result<()> {
    let snapshots = Snapshots::of(cluster).list()?;
    let sized = snapshots.iter().map(|it| (it, Snapshots::of(cluster).bytes(it)));
    match format {
        Format::Json => {
            let described =
                sized.map(|(it, bytes)| json!({"name": it.name, "created": it.created, "bytes": bytes}));
            output::json(&described.collect::<Vec<_>>())
        }
        Format::Text if long || std::io::stdout().is_terminal() => {
            let rows =
                sized.map(|(it, bytes)| [it.name.clone(), it.created.clone(), HumanBytes(bytes).to_string()]);
            output::table(["NAME", "CREATED", "SIZE"], rows)
        }
        Format::Text => output::lines(snapshots.iter().map(|snapshot| &snapshot.name)),
    }
}
