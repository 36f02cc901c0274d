//! Shell completion. The script for each shell calls back into the binary, which knows the clusters.

use std::io;

use anyhow::{Context, Result};
use clap::{Arg, Command};
use clap_complete::env::{CompleteEnv, Shells};
use clap_complete::{ArgValueCandidates, CompletionCandidate};
use skiff_cluster::Home;

use crate::commands::addons;

/// Set by the scripts, to the shell's name.
const VARIABLE: &str = "SKIFF_COMPLETE";

/// If a script is asking for completions, prints them and exits.
pub fn answer(command: fn() -> Command) {
    CompleteEnv::with_factory(|| with_names(command())).var(VARIABLE).complete();
}

/// The script that makes `shell` complete `program`.
pub fn script(shell: &str, program: &str) -> Result<Vec<u8>> {
    let shells = Shells::builtins();
    let completer = shells.completer(shell).with_context(|| format!("there is no completion for {shell}"))?;
    let mut script = Vec::new();
    completer.write_registration(VARIABLE, program, program, program, &mut script)?;
    if shell == "zsh" {
        // Loaded from `fpath`, the script is itself the first completion call.
        let call = format!("[[ $funcstack[1] != _{program} ]] || _clap_dynamic_completer_{program} \"$@\"\n");
        io::Write::write_all(&mut script, call.as_bytes())?;
    }
    Ok(script)
}

/// Offers names wherever an argument's placeholder says what it names.
fn with_names(command: Command) -> Command {
    command.mut_args(offer_names).mut_subcommands(with_names)
}

fn offer_names(arg: Arg) -> Arg {
    let placeholder = arg.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
    let names: fn() -> Vec<String> = match placeholder {
        "CLUSTER" => || plans().into_iter().map(|plan| plan.name).collect(),
        "NODE" | "NODE,..." => {
            || plans().into_iter().flat_map(|plan| plan.nodes).map(|node| node.name).collect()
        }
        "CAUSE" => || skiff_diagnose::catalogue().causes.iter().map(|cause| cause.id.clone()).collect(),
        "REPOSITORY" => addons::repository_names,
        _ if placeholder.starts_with("ADDON") => addons::names,
        _ => return arg,
    };
    arg.add(ArgValueCandidates::new(move || names().into_iter().map(CompletionCandidate::new).collect()))
}

fn plans() -> Vec<skiff_spec::plan::Plan> {
    let records = Home::from_env().and_then(|home| home.records()).unwrap_or_default();
    records.into_iter().map(|record| record.plan).collect()
}
