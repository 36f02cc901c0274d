//! `skiff kubectl` and `skiff helm`: programs that skiff brings along, run on the host.

mod launch;
mod shield;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use skiff_cluster::{Cluster, State};
use skiff_kube::Credentials;

use self::launch::Launch;
pub use self::shield::{is_tool, shield};
use crate::context::{ClusterName, Context};

#[derive(clap::Subcommand)]
pub enum Tool {
    /// Run the cluster's own kubectl against it
    #[command(after_help = "Examples:
  skiff kubectl get pods -n kube-system
  skiff -n dev kubectl apply -f app.yaml
  skiff kubectl help")]
    Kubectl(ToolArgs),
    /// Run Helm against a cluster, with nothing to install
    #[command(after_help = "Examples:
  skiff helm install web ./chart
  skiff -n dev helm list -A")]
    Helm(ToolArgs),
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct ToolArgs {
    /// The cluster, as the first argument only; -n is the tool's own flag
    #[arg(long, value_name = "CLUSTER")]
    name: Option<String>,
    /// Passed on as they are
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub args: Vec<OsString>,
}

impl ToolArgs {
    pub fn cluster(&self) -> ClusterName {
        ClusterName { name: self.name.clone() }
    }
}

impl Tool {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let (tool, given) = match self {
            Self::Kubectl(given) => ("kubectl", given),
            Self::Helm(given) => ("helm", given),
        };
        run(context, &context.open(&given.cluster())?, tool, given.args)
    }
}

/// Runs `tool` in place of this process, with the cluster's kubeconfig.
pub fn run(context: &Context, cluster: &Cluster, tool: &str, args: Vec<OsString>) -> Result<ExitCode> {
    cluster.ensure_finished()?;
    let kubeconfig = own_kubeconfig(cluster)?;
    warn_if_asleep(context, cluster)?;
    Launch { context, cluster, kubeconfig, args }.best(tool)
}

/// A tool would only say that it cannot connect. It still runs, as some of its commands need no cluster.
fn warn_if_asleep(context: &Context, cluster: &Cluster) -> Result<()> {
    context.warn_of_abandoned_upgrade(cluster)?;
    let client = cluster.kube()?.with_timeout(Duration::from_secs(1));
    if client.get_text("/version").is_err()
        && let Ok(state @ (State::Stopped | State::Paused)) = cluster.state()
    {
        let name = cluster.name();
        context
            .reporter()
            .warn(&format!("cluster {name:?} is {}; run `skiff start -n {name}`", state.name()));
    }
    Ok(())
}

/// A kubeconfig for this cluster alone. It is rewritten only when the credentials change, so that settings such
/// as a default namespace last.
fn own_kubeconfig(cluster: &Cluster) -> Result<PathBuf> {
    let path = cluster.dir().join("kubeconfig");
    if Credentials::from_kubeconfig(&path).ok() != Some(cluster.credentials(false)?) {
        let mut file = tempfile::NamedTempFile::new_in(cluster.dir())?;
        file.write_all(skiff_spec::yaml::to_string(&cluster.kubeconfig(false)?)?.as_bytes())?;
        file.persist(&path)?;
    }
    Ok(path)
}
