//! `kind get` and `kind export`.

use anyhow::{Context as _, Result};

use super::args::{Export, Get};
use super::clusters::Clusters;
use super::kubeconfig;
use crate::commands::{diagnosis, export};
use crate::output;

pub fn get(clusters: &Clusters<'_>, command: Get) -> Result<()> {
    let (names, if_none) = match command {
        Get::Kubeconfig(access) => {
            return output::line(skiff_spec::yaml::to_string(&kubeconfig::of(clusters, &access)?)?);
        }
        Get::Clusters => (clusters.names()?, "No kind clusters found.".to_owned()),
        Get::Nodes { all_clusters: true, .. } => {
            let nodes = clusters.names()?.into_iter().map(|name| clusters.nodes(&name));
            (nodes.collect::<Result<Vec<_>>>()?.concat(), "No kind nodes for any cluster.".to_owned())
        }
        Get::Nodes { name, .. } => {
            let name = name.resolve(clusters.context);
            (clusters.nodes(&name)?, format!("No kind nodes found for cluster {name:?}."))
        }
    };
    if names.is_empty() {
        clusters.context.reporter().note(&if_none);
    }
    output::lines(names)
}

pub fn export(clusters: &Clusters<'_>, command: Export) -> Result<()> {
    let context = clusters.context;
    match command {
        Export::Kubeconfig { access, kubeconfig: file } => {
            export::merge(context, &kubeconfig::of(clusters, &access)?, file.path.as_deref())
        }
        Export::Logs { dir, name } => {
            let name = name.resolve(context);
            let cluster = clusters
                .find(&name)?
                .with_context(|| format!("unknown cluster {name:?}; see `kind get clusters`"))?;
            diagnosis::export_logs(context, &name, cluster.provider_kind(), cluster.provider(), dir)
        }
    }
}
