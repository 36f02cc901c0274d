//! `skiff enable`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use skiff_addons::{AddonManager, Request, name_in};

use super::{Patience, announce, open_catalog, open_running};
use crate::context::{ClusterName, Context};
use crate::output;

const HELP: [&str; 2] = ["-h", "--help"];
/// The flags of `enable` itself.
const SWITCHES: [&str; 4] = ["--defaults", "--overwrite", "-q", "--quiet"];
const OPTIONS: [&str; 5] = ["-n", "--name", "--timeout", "-v", "--verbosity"];

/// Enable add-ons, and return when they work; again, to repair or update them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skiff enable multus ingress
  skiff enable dns:1.1.1.1,8.8.8.8
  skiff enable registry --size 40Gi
  skiff enable registry --help")]
pub struct Enable {
    #[command(flatten)]
    cluster: ClusterName,
    #[command(flatten)]
    patience: Patience,
    /// Do not keep the arguments that an add-on was last enabled with
    #[arg(long)]
    defaults: bool,
    /// Set back what you have changed in an add-on's objects
    #[arg(long)]
    overwrite: bool,
    /// NAME, REPOSITORY/NAME or ./FOLDER, each with its arguments after a colon or as flags
    #[arg(required = true, value_name = "ADDON[:ARGS]", trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<String>,
}

impl Enable {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        context.bound_by("--timeout", self.patience.timeout)?;
        let catalog = open_catalog()?;
        if self.words.iter().any(|word| HELP.contains(&word.as_str())) {
            output::bytes(catalog.find(name_in(&self.words[0]))?.help(context.face.name()))?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut requests = Request::parse(&catalog, &self.words)?;
        if self.defaults {
            requests.iter_mut().for_each(Request::use_defaults);
        }
        requests.iter_mut().for_each(|request| request.overwrite = self.overwrite);
        let cluster = open_running(context, &self.cluster)?;
        let manager =
            AddonManager::new(&cluster, &catalog, context.reporter())?.with_timeout(self.patience.timeout)?;
        enable_all(context, &manager, &requests)
    }
}

/// Stops at the first that fails; those before it stay enabled.
pub(super) fn enable_all(
    context: &Context,
    manager: &AddonManager<'_>,
    requests: &[Request],
) -> Result<ExitCode> {
    for request in requests {
        if let Some(code) =
            announce(context, &request.addon.full_name(), "enabled", manager.enable(request)?)?
        {
            return Ok(code);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Reorders what follows `enable`, so that its own flags may stand among those of the add-ons.
pub fn own_flags_first(args: Vec<OsString>) -> Vec<OsString> {
    let (mut own, mut others) = (Vec::new(), Vec::new());
    let mut args = args.into_iter();
    while let Some(arg) = args.next() {
        let word = arg.to_str().unwrap_or_default();
        let has_value = word.split_once('=').is_some_and(|(flag, _)| OPTIONS.contains(&flag));
        if word == "--" {
            others.extend(args.by_ref());
        } else if OPTIONS.contains(&word) {
            own.extend(std::iter::once(arg).chain(args.next()));
        } else if has_value || SWITCHES.contains(&word) || others.is_empty() && word.starts_with('-') {
            own.push(arg);
        } else {
            others.push(arg);
        }
    }
    [own, vec!["--".into()], others].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_flags_are_told_from_those_of_add_ons() {
        for (given, sorted) in [
            (
                "registry --size 1Gi -n dev dns --timeout=1m -q",
                "-n dev --timeout=1m -q -- registry --size 1Gi dns",
            ),
            ("registry --help", "-- registry --help"),
            ("--help", "--help --"),
            ("hooked -- -v 2", "-- hooked -v 2"),
        ] {
            let split = |text: &str| text.split(' ').map(OsString::from).collect::<Vec<_>>();
            assert_eq!(own_flags_first(split(given)), split(sorted));
        }
    }
}
