//! Opening and choosing providers.

use anyhow::{Context, Result};
use skiff_process::Reporter;
use skiff_provider::{Machine, Provider, Site};
use skiff_spec::plan::{Naming, Plan, ProviderKind};

use crate::{Home, diagnosis};

pub fn site(home: &Home, name: &str, naming: &Naming) -> Result<Site> {
    Ok(Site {
        name: name.to_owned(),
        naming: naming.clone(),
        dir: home.cluster_dir(name)?,
        cache: home.cache_dir().to_owned(),
    })
}

pub fn open(home: &Home, kind: ProviderKind, name: &str, naming: &Naming) -> Result<Box<dyn Provider>> {
    Machine(kind).open(site(home, name, naming)?)
}

/// The provider that was asked for, else the first whose probes pass.
pub fn choose(
    home: &Home,
    asked: Option<ProviderKind>,
    prefers_engine: bool,
    plan: &Plan,
    reporter: &dyn Reporter,
) -> Result<ProviderKind> {
    use ProviderKind::{Docker, Native, Podman};
    let candidates = match asked {
        Some(kind) => vec![kind],
        None if !cfg!(target_os = "linux") => vec![Docker, Podman],
        None if prefers_engine => vec![Docker, Podman, Native],
        None => vec![Native, Docker, Podman],
    };
    let mut failures = Vec::new();
    for kind in candidates {
        match diagnosis::preflight(home, kind, plan, reporter) {
            Ok(()) => return Ok(kind),
            Err(error) => {
                reporter.debug(1, &format!("{} cannot be used: {error:#}", kind.name()));
                failures.push((kind, error));
            }
        }
    }
    // An engine that is not even installed says least about what is wrong.
    failures.sort_by_key(|(kind, _)| !Machine(*kind).is_installed());
    Err(failures.into_iter().next().context("there is no provider")?.1)
}
