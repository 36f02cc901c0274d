//! skiff under the name `kind`: kind's commands, messages and exit codes over skiff's clusters.

mod args;
mod clusters;
mod create;
mod delete;
mod images;
mod kubeconfig;
mod query;
mod usage;

use std::env::consts::OS;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::FromArgMatches;

pub use self::args::command;
use self::args::{Build, Cli, Create, Group, Name, Shell};
use self::clusters::Clusters;
use crate::console::Volume;
use crate::context::{ClusterName, Context, provider_named};
use crate::face::Face;
use crate::{completion, output};

/// The release of kind whose behaviour this matches.
const VERSION: &str = "0.33.0-alpha";

pub fn main(args: Vec<OsString>) -> ExitCode {
    completion::answer(command);
    let words: Vec<_> = args.iter().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let parsed = with_chosen_provider(command())
        .try_get_matches_from(std::iter::once("kind".into()).chain(args))
        .and_then(|matches| Cli::from_arg_matches(&matches));
    let volume = match &parsed {
        Ok(cli) => Volume { quiet: cli.quiet, verbosity: cli.verbosity.max(0).try_into().unwrap_or(u8::MAX) },
        Err(_) => Volume { quiet: words.iter().any(|word| word == "-q" || word == "--quiet"), verbosity: 0 },
    };
    Context::new(Face::Kind, volume, ClusterName::default()).run(|context| {
        match parsed {
            Ok(Cli { group: Some(group), .. }) => return run(context, group),
            Ok(Cli { version: true, .. }) => output::line(format!("kind version {VERSION}")),
            Ok(_) => output::bytes(command().render_help().to_string()),
            Err(error) => usage::answer(&error, &words),
        }
        .map(|()| ExitCode::SUCCESS)
    })
}

/// Makes `doctor` check the provider that `create` would use.
fn with_chosen_provider(root: clap::Command) -> clap::Command {
    let chosen = std::env::var(clusters::PROVIDER_VARIABLE).ok().and_then(|name| provider_named(&name));
    let Some(chosen) = chosen else { return root };
    root.mut_subcommand("doctor", |doctor| doctor.mut_arg("provider", |arg| arg.default_value(chosen.name())))
}

/// What `kind version` prints. skiff's version stands where kind has Go's.
pub fn version_line() -> String {
    format!("kind v{VERSION} skiff{} {}", env!("CARGO_PKG_VERSION"), platform())
}

/// The host's system and architecture, under Go's names.
pub fn platform() -> String {
    let system = if OS == "macos" { "darwin" } else { OS };
    format!("{system}/{}", skiff_image::host_architecture())
}

fn run(context: &Context, group: Group) -> Result<ExitCode> {
    match group {
        Group::Diagnosis(command) => return command.run(context),
        Group::Version if context.console.volume().quiet => output::line(VERSION),
        Group::Version => output::line(version_line()),
        Group::Completion(shell) => output::bytes(completion::script(shell.name(), "kind")?),
        Group::Build(Build::NodeImage(request)) => images::build(&Clusters::new(context)?, request),
        Group::Create(Create::Cluster(request)) => create::run(&Clusters::new(context)?, request),
        Group::Delete(command) => delete::run(&Clusters::new(context)?, command),
        Group::Export(command) => query::export(&Clusters::new(context)?, command),
        Group::Get(command) => query::get(&Clusters::new(context)?, command),
        Group::Load(command) => images::load(&Clusters::new(context)?, command),
    }
    .map(|()| ExitCode::SUCCESS)
}

impl Name {
    fn resolve(&self, context: &Context) -> String {
        context.name_or_default(&ClusterName { name: self.name.clone() })
    }
}

impl Shell {
    fn name(self) -> &'static str {
        match self {
            Self::Bash => "bash",
            Self::Zsh => "zsh",
            Self::Fish => "fish",
            Self::Powershell => "powershell",
        }
    }
}
