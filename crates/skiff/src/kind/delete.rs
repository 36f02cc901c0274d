//! `kind delete`.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};

use super::args::Delete;
use super::clusters::Clusters;

pub fn run(clusters: &Clusters<'_>, command: Delete) -> Result<()> {
    let reporter = clusters.context.reporter();
    match command {
        Delete::Cluster { name, kubeconfig } => {
            let name = name.resolve(clusters.context);
            reporter.note(&format!("Deleting cluster {name:?} ..."));
            delete(clusters, &name, kubeconfig.path.as_deref())
        }
        Delete::Clusters { names, all, kubeconfig } => {
            ensure!(all || !names.is_empty(), "no cluster names provided; name some, or pass --all");
            let mut names = if all { clusters.names()? } else { names };
            // As in kind, a failure here is reported and does not change the exit code.
            names.retain(|name| {
                let result = delete(clusters, name, kubeconfig.path.as_deref());
                result.inspect_err(|error| reporter.note(&format!("{error:#}"))).is_ok()
            });
            reporter.note(&format!("Deleted clusters: {}", quoted(&names)));
            Ok(())
        }
    }
}

fn delete(clusters: &Clusters<'_>, name: &str, kubeconfig: Option<&Path>) -> Result<()> {
    let nodes = clusters.nodes(name).unwrap_or_default();
    clusters.delete(name, kubeconfig).with_context(|| format!("failed to delete cluster {name:?}"))?;
    if !nodes.is_empty() {
        clusters.context.reporter().note(&format!("Deleted nodes: {}", quoted(&nodes)));
    }
    Ok(())
}

/// A list as Go prints it: `["a" "b"]`.
fn quoted(names: &[String]) -> String {
    format!("[{}]", names.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(" "))
}
