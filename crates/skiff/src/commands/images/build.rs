//! `skiff build`.

use anyhow::{Context as _, Result};
use skiff_image::{ADDON_IMAGES, Image, Reference, Source, Wanted, host_architecture, oci};

use super::store;
use crate::context::Context;
use crate::output;

/// The name of an image that holds the user's own Kubernetes programs.
const DEFAULT_NAME: &str = "localhost/skiff/node:latest";

/// Build the node image ahead of time
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:\n  skiff build node-image")]
pub enum Build {
    /// Fill the cache, so that clusters and add-ons work with no network; prints the image's name
    #[command(after_help = "Examples:
  skiff build node-image
  skiff build node-image --kubernetes-version 1.33
  skiff build node-image kubernetes-server-linux-amd64.tar.gz --image node:mine")]
    NodeImage {
        /// Take Kubernetes from a server tarball, its URL, or a directory of its programs
        source: Option<String>,
        /// Take this version of Kubernetes; see `skiff get versions`
        #[arg(long, value_name = "VERSION", conflicts_with = "source")]
        kubernetes_version: Option<String>,
        /// The name for `create cluster --image` [default with SOURCE: localhost/skiff/node:latest]
        #[arg(long, value_name = "NAME")]
        image: Option<String>,
        /// The nodes' architecture [default: this machine's]
        #[arg(long, value_name = "ARCHITECTURE")]
        arch: Option<String>,
        /// Leave helm and the add-ons' images for their first use
        #[arg(long)]
        no_addons: bool,
    },
}

impl Build {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self::NodeImage { source, kubernetes_version, image, arch, no_addons } = self;
        let source = source.or(kubernetes_version);
        let image = build_node_image(context, source.as_deref(), image.as_deref(), arch.as_deref())?;
        if !no_addons && let Err(error) = fetch_addons(context) {
            context.reporter().check_interrupt()?;
            context.reporter().warn(&format!("clusters will work offline, but not all add-ons: {error:#}"));
        }
        output::line(image.name)
    }
}

/// `source` is a version of Kubernetes, or where its programs are.
pub fn build_node_image(
    context: &Context,
    source: Option<&str>,
    name: Option<&str>,
    architecture: Option<&str>,
) -> Result<Image> {
    let (store, reporter) = (store(context)?, context.reporter());
    let architecture = architecture.map_or(host_architecture(), oci::architecture);
    let reference: Reference = name.unwrap_or(DEFAULT_NAME).parse()?;
    let is_version = |text: &str| {
        let numbers = text.strip_prefix('v').unwrap_or(text);
        let is_numbered = numbers.starts_with(|c: char| c.is_ascii_digit());
        text == skiff_spec::stack::LATEST || (is_numbered && !text.contains('/') && !text.ends_with(".gz"))
    };
    if let Some(source) = source.filter(|text| !is_version(text)) {
        let source = Source::detect(source).with_context(|| {
            format!("{source:?} is not a file, a directory, a URL or a version like 1.34.3")
        })?;
        return store.node_image_from(&source, &reference, architecture, reporter);
    }
    let image =
        store.resolve(&Wanted { reference: None, kubernetes_version: source, architecture }, reporter)?;
    if name.is_some() { store.tag(&image, &reference, reporter) } else { Ok(image) }
}

fn fetch_addons(context: &Context) -> Result<()> {
    let (store, reporter) = (store(context)?, context.reporter());
    store.tool("helm", None, reporter)?;
    for addon in ADDON_IMAGES {
        if store.published_addon_image(addon, host_architecture())?.is_none() {
            store.addon_image(addon, reporter)?;
        }
    }
    Ok(())
}
