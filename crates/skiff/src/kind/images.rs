//! `kind load` and `kind build`.

use std::env;

use anyhow::{Context as _, Result, bail, ensure};
use skiff_image::{Engine, Store};
use skiff_provider::Provider;
use skiff_spec::plan::{ProviderKind, Role};

use super::args::{Load, LoadTarget, NodeImage};
use super::clusters::Clusters;
use crate::commands::images;

pub fn load(clusters: &Clusters<'_>, command: Load) -> Result<()> {
    let context = clusters.context;
    // As in kind, what is to be loaded is checked before the cluster.
    match command {
        Load::DockerImage { images: names, target } => {
            let found = images::find_images(context, &Engine::installed(), &names)?;
            with_nodes(clusters, &target, |provider, nodes| {
                images::load_images(context, provider, nodes, &found)
            })
        }
        Load::ImageArchive { files, target } => {
            let opened = images::open_archives(context, &files)?;
            with_nodes(clusters, &target, |provider, nodes| {
                images::load_archives(context, provider, nodes, opened)
            })
        }
    }
}

fn with_nodes(
    clusters: &Clusters<'_>,
    target: &LoadTarget,
    load: impl FnOnce(&dyn Provider, &[&str]) -> Result<()>,
) -> Result<()> {
    let name = target.name.resolve(clusters.context);
    let found = clusters
        .find(&name)?
        .with_context(|| format!("no nodes found for cluster {name:?}; see `kind get clusters`"))?;
    let listed = found.provider().list()?;
    let mut nodes: Vec<_> =
        listed.iter().filter(|node| node.role != Role::LoadBalancer).map(|node| node.name.as_str()).collect();
    let wanted: Vec<_> = target.nodes.iter().map(String::as_str).filter(|node| !node.is_empty()).collect();
    if let Some(unknown) = wanted.iter().find(|node| !nodes.contains(node)) {
        bail!("unknown node: {unknown:?}; the cluster has {}", nodes.join(", "));
    }
    nodes.retain(|node| wanted.is_empty() || wanted.contains(node));
    load(found.provider(), &nodes)
}

pub fn build(clusters: &Clusters<'_>, request: NodeImage) -> Result<()> {
    let (context, reporter) = (clusters.context, clusters.context.reporter());
    let source = request.source.as_deref();
    ensure!(
        request.source_type.as_deref() != Some("ci")
            && !source.is_some_and(|source| source.starts_with("ci/")),
        "skiff does not look up Kubernetes CI builds; pass the URL of the build's server tarball"
    );
    // kind would compile the checkout that it runs in, and building a release in its place would mislead.
    let in_checkout = env::current_dir()?.join("cmd/kubelet").is_dir();
    ensure!(
        source.is_some() || !(in_checkout || request.source_type.as_deref() == Some("source")),
        "skiff does not compile Kubernetes; run `make quick-release` and pass the server tarball"
    );
    if request.base_image.is_some() {
        reporter.warn("--base-image is ignored: skiff builds the base from Debian's packages");
    }
    let image = images::build_node_image(context, source, Some(&request.image), request.arch.as_deref())?;
    // Scripts go on to `docker push` or `docker save` the result.
    if let Some(engine) = clusters.engines().next().map(ProviderKind::name) {
        Store::new(context.home()?.cache_dir()).send_to(&Engine::new(engine), &image, reporter)?;
    }
    reporter.note(&format!("Image {:?} build completed.", request.image));
    Ok(())
}
