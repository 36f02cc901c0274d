//! `microk8s images`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::open;
use crate::commands::addons::ctr;
use crate::commands::images::{load_archives, open_archives};
use crate::context::Context;

/// Move images into and out of the cluster
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:\n  microk8s images import app.tar")]
pub enum Images {
    /// Load an image archive into every node
    #[command(after_help = "Examples:\n  microk8s images import app.tar\n  microk8s images import < app.tar")]
    Import {
        /// The archive; - is standard input
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Write images of the first control plane to an archive
    #[command(after_help = "Examples:\n  microk8s images export-local app.tar docker.io/library/app:1")]
    ExportLocal {
        /// The archive; - is standard output
        #[arg(default_value = "-")]
        file: String,
        /// Full names [default: every image]
        images: Vec<String>,
    },
}

impl Images {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let cluster = open(context)?;
        match self {
            Self::Import { file } => {
                let nodes: Vec<_> =
                    cluster.record.plan.kubernetes_nodes().map(|node| node.name.as_str()).collect();
                load_archives(context, cluster.provider(), &nodes, open_archives(context, &[file])?)?;
                Ok(ExitCode::SUCCESS)
            }
            Self::ExportLocal { file, images } => ctr::export(context, &cluster, &file, images),
        }
    }
}
