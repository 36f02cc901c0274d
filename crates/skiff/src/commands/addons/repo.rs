//! `skiff addons repo`.

use anyhow::Result;
use serde_json::{Value, json};
use skiff_addons::{Catalog, Repository};

use crate::context::Context;
use crate::output;

/// Manage repositories of add-ons
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  skiff addons repo add team ./addons
  skiff addons repo list")]
pub enum Repo {
    /// Add a folder, which is read in place, or clone a git repository
    #[command(after_help = "Examples:
  skiff addons repo add team ./addons
  skiff addons repo add team https://git.example.com/addons.git --reference v2")]
    Add {
        /// What to call it
        name: String,
        /// A folder or a git URL
        location: String,
        /// The branch, tag or commit to clone
        #[arg(long)]
        reference: Option<String>,
        /// Replace a repository of that name
        #[arg(long)]
        force: bool,
    },
    /// List the repositories
    #[command(after_help = "Examples:
  skiff addons repo list --format json")]
    List {
        /// How to print them
        #[arg(long, default_value = "table")]
        format: Listing,
    },
    /// Fetch a repository again; it stays as it was if the new state has mistakes
    #[command(after_help = "Examples:
  skiff addons repo update team")]
    Update {
        /// The repository [default: all]
        #[arg(value_name = "REPOSITORY")]
        name: Option<String>,
    },
    /// Forget a repository; its add-ons that are enabled can still be disabled
    #[command(after_help = "Examples:
  skiff addons repo remove team")]
    Remove {
        /// The repository
        #[arg(value_name = "REPOSITORY")]
        name: String,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Listing {
    #[value(alias = "text")]
    Table,
    Json,
    Yaml,
}

impl Repo {
    pub fn run(self, context: &Context, catalog: &Catalog) -> Result<()> {
        match self {
            Self::Add { name, location, reference, force } => {
                describe(context, &catalog.add_repository(&name, &location, reference.as_deref(), force)?);
            }
            Self::Update { name } => {
                let all =
                    || catalog.repositories().iter().map(|repository| repository.name.clone()).collect();
                for name in name.map_or_else(all, |name| vec![name]) {
                    describe(context, &catalog.update_repository(&name)?);
                }
            }
            Self::Remove { name } => catalog.remove_repository(&name)?,
            Self::List { format } => list(context, catalog.repositories(), format)?,
        }
        Ok(())
    }
}

fn describe(context: &Context, repository: &Repository) {
    let (usable, unusable): (Vec<_>, Vec<_>) =
        repository.addons.iter().partition(|addon| addon.problem().is_none());
    let names = |addons: &[&skiff_addons::Addon]| {
        addons.iter().map(|addon| addon.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    context.reporter().note(&format!(
        "The repository {} {} has: {}",
        repository.name,
        repository.source,
        names(&usable)
    ));
    if let Some((first, why)) = unusable.first().and_then(|first| Some((&first.name, first.problem()?))) {
        context.reporter().warn(&format!("These cannot be enabled: {}.\n{first}: {why}", names(&unusable)));
    }
}

fn list(context: &Context, repositories: &[Repository], format: Listing) -> Result<()> {
    for (name, problem) in
        repositories.iter().filter_map(|found| Some((&found.name, found.problem.as_ref()?)))
    {
        context.reporter().warn(&format!("The repository {name} cannot be read: {problem}"));
    }
    let describe = |found: &Repository| json!({"name": found.name, "addons": found.addons.len(), "source": found.source});
    let described: Value = repositories.iter().map(describe).collect();
    match format {
        Listing::Json => output::json(&described),
        Listing::Yaml => output::yaml(&described),
        Listing::Table => {
            let row = |found: &Repository| {
                [found.name.clone(), found.addons.len().to_string(), found.source.clone()]
            };
            output::table(["REPO", "ADDONS", "SOURCE"], repositories.iter().map(row))
        }
    }
}
