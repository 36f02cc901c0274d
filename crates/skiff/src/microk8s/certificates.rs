//! `microk8s refresh-certs`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::open;
use crate::context::Context;
use crate::output;

/// What MicroK8s calls each certificate that it checks, and kubeadm's file for it.
const CHECKED: [(&str, &str); 3] =
    [("CA", "ca.crt"), ("server", "apiserver.crt"), ("front proxy client", "front-proxy-client.crt")];

/// Renew the cluster's certificates, or say when they end
#[derive(clap::Args)]
#[command(after_help = "Examples:
  microk8s refresh-certs --check
  microk8s refresh-certs --cert server.crt")]
#[command(override_usage = "microk8s refresh-certs <--check|--cert <CERT>>", arg_required_else_help = true)]
#[group(required = true, multiple = false)]
pub struct RefreshCerts {
    /// Print how long each certificate lasts
    #[arg(short, long)]
    check: bool,
    /// Renew this certificate, and with it all others but the authorities'
    #[arg(short = 'e', long, value_parser = ["server.crt", "front-proxy-client.crt", "ca.crt"])]
    cert: Option<String>,
    #[arg(short, long, hide = true)]
    undo: bool,
    #[arg(hide = true)]
    ca_dir: Option<PathBuf>,
}

impl RefreshCerts {
    pub fn run(self, context: &Context) -> Result<()> {
        ensure!(
            !self.undo,
            "this is skiff, which keeps no old certificates; `skiff snapshot` can take a cluster back"
        );
        ensure!(
            self.ca_dir.is_none() && self.cert.as_deref() != Some("ca.crt"),
            "this is skiff, where a cluster keeps its authority; for a new one, run `skiff delete cluster -n microk8s` and start again"
        );
        let mut cluster = open(context)?;
        if !self.check {
            context.bound_by("--wait", None)?;
            return crate::commands::power::refresh_certs(context, &mut cluster, Default::default());
        }
        let certificates = skiff_cluster::certificates(&cluster)?;
        let days = |file| certificates.iter().find(|found| found.name == file).map(|found| found.days_left);
        let line =
            |(name, file)| Some(format!("The {name} certificate will expire in {} days.", days(file)?));
        output::lines(CHECKED.into_iter().filter_map(line))
    }
}
