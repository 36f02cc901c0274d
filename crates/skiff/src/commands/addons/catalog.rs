//! `skiff addons`: the add-ons themselves, apart from any cluster.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use skiff_addons::{Addon, Catalog};

use super::{open_catalog, repo};
use crate::context::Context;
use crate::output::{self, Format};

/// List add-ons, change your own copy of one, or add repositories of them
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  skiff addons list
  skiff addons edit ingress")]
pub enum Addons {
    /// List the add-ons that can be enabled
    #[command(after_help = "Examples:
  skiff addons list
  skiff addons list --format json")]
    List {
        /// How to print them
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Copy an add-on to a writable folder and print its path; enable then uses the copy
    #[command(after_help = "Examples:
  skiff addons edit ingress")]
    Edit {
        /// NAME or REPOSITORY/NAME
        #[arg(value_name = "ADDON")]
        addon: String,
    },
    /// Show what your copy of an add-on changes
    #[command(after_help = "Examples:
  skiff addons diff ingress")]
    Diff {
        /// NAME or REPOSITORY/NAME [default: every edited add-on]
        #[arg(value_name = "ADDON")]
        addon: Option<String>,
    },
    /// Delete your copy of an add-on
    #[command(after_help = "Examples:
  skiff addons reset ingress")]
    Reset {
        /// NAME or REPOSITORY/NAME
        #[arg(value_name = "ADDON")]
        addon: String,
    },
    #[command(subcommand)]
    Repo(repo::Repo),
    /// Act as Helm's post-renderer for an add-on's chart
    #[command(hide = true)]
    PostRender { instructions: PathBuf },
}

impl Addons {
    pub fn run(self, context: &Context) -> Result<()> {
        let catalog = open_catalog()?;
        let program = context.face.name();
        match self {
            Self::PostRender { instructions } => {
                let manifests = std::io::read_to_string(std::io::stdin())?;
                output::bytes(skiff_addons::post_render(&fs_err::read_to_string(instructions)?, &manifests)?)
            }
            Self::List { format } => list(&catalog, format),
            Self::Edit { addon } => {
                output::line(catalog.edit(&catalog.find(&addon)?)?.display())?;
                context
                    .reporter()
                    .note(&format!("Change the files there, then run `{program} enable {addon}`."));
                Ok(())
            }
            Self::Diff { addon: Some(addon) } => diff(context, [&catalog.find(&addon)?]),
            Self::Diff { addon: None } => diff(context, catalog.addons()),
            Self::Reset { addon } => {
                context.reporter().note(&if catalog.reset(&catalog.find(&addon)?)? {
                    format!("Deleted the edited copy. `{program} enable {addon}` brings a cluster back to the original.")
                } else {
                    format!("There is no edited copy of {addon}.")
                });
                Ok(())
            }
            Self::Repo(command) => command.run(context, &catalog),
        }
    }
}

fn diff<'a>(context: &Context, addons: impl IntoIterator<Item = &'a Addon>) -> Result<()> {
    let changes = addons.into_iter().map(Addon::diff).collect::<Result<String>>()?;
    if changes.is_empty() {
        let program = context.face.name();
        context
            .reporter()
            .note(&format!("There are no changes. `{program} addons edit ADDON` makes a copy to change."));
    }
    output::bytes(changes)
}

fn list(catalog: &Catalog, format: Format) -> Result<()> {
    if format == Format::Json {
        let describe = |addon: &Addon| {
            json!({
                "name": addon.name,
                "repository": addon.repository,
                "aliases": addon.names().skip(1).collect::<Vec<_>>(),
                "description": addon.description(),
                "version": addon.version(),
                "editedCopy": addon.edited_copy(),
                "problem": addon.problem(),
            })
        };
        return output::json(&catalog.addons().map(describe).collect::<Vec<_>>());
    }
    let row = |addon: &Addon| {
        let edited = if addon.edited_copy().is_some() { "(edited) " } else { "" };
        let unusable = if addon.problem().is_some() { "(cannot be enabled) " } else { "" };
        let names = addon.names().collect::<Vec<_>>().join(", ");
        [names, addon.repository.clone(), format!("{edited}{unusable}{}", addon.description())]
    };
    output::table(["NAME", "REPOSITORY", "DESCRIPTION"], catalog.addons().map(row))
}
