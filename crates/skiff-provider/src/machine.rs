//! What differs between providers before there is a cluster: the machine that runs the nodes, and how to reach it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use skiff_process::Silent;
use skiff_process::{Runner, SHORT};
use skiff_spec::plan::ProviderKind;

use crate::engine::{self, Engine};
use crate::{Provider, Site};

const NEEDS_LINUX: &str = "the native provider needs Linux; use --provider docker or podman";

/// Where a provider's nodes run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Machine(pub ProviderKind);

impl Machine {
    /// Whether nodes are the caller's own processes, with its files, network and rights.
    pub fn is_callers(self) -> bool {
        self.0 == ProviderKind::Native
    }

    pub fn open(self, site: Site) -> Result<Box<dyn Provider>> {
        match self.0 {
            #[cfg(target_os = "linux")]
            ProviderKind::Native => Ok(Box::new(crate::native::Native::open(site))),
            #[cfg(not(target_os = "linux"))]
            ProviderKind::Native => anyhow::bail!(NEEDS_LINUX),
            engine => Ok(Box::new(Engine::open(engine, site)?)),
        }
    }

    /// Whether the provider's program is there, running or not.
    pub fn is_installed(self) -> bool {
        self.is_callers() || skiff_process::find(self.0.name()).is_some()
    }

    /// Succeeds if the machine answers, and runs Linux.
    pub fn answers(self) -> Result<()> {
        if !self.is_callers() {
            return engine::architecture(self.0).map(drop);
        }
        ensure!(cfg!(target_os = "linux"), NEEDS_LINUX);
        Ok(())
    }

    /// The machine's address, if its loopback is not the caller's.
    pub fn remote_address(self) -> Option<IpAddr> {
        engine::remote_address(self.0)
    }

    /// Where to publish a port that the caller wants on `address`, so that the caller can reach it.
    pub fn reachable(self, address: IpAddr) -> IpAddr {
        if !address.is_loopback() {
            return address;
        }
        // Podman publishes by address translation, and the kernel lets only IPv4's loopback be translated.
        let is_dead_end = self.0 == ProviderKind::Podman && address.is_ipv6();
        self.remote_address().unwrap_or(if is_dead_end { Ipv4Addr::LOCALHOST.into() } else { address })
    }

    /// Whether ports are opened by a daemon, which may take ones that the caller may not.
    pub fn has_privileged_daemon(self) -> bool {
        self.0 == ProviderKind::Docker
    }

    /// The proxy variables that the provider's own configuration sets for containers.
    pub fn proxies(self) -> BTreeMap<String, String> {
        engine::client_proxies(self.0)
    }

    /// The platform that the user has made the provider's default, which nodes ignore.
    pub fn default_platform(self) -> Option<String> {
        let platform = std::env::var("DOCKER_DEFAULT_PLATFORM").ok();
        platform.filter(|platform| self.0 == ProviderKind::Docker && !platform.is_empty())
    }

    /// The directory, as [`Machine::run_skiff`] sees it, on the file system that holds the nodes' files.
    pub fn storage(self, data: &Path) -> PathBuf {
        if self.is_callers() { data.to_owned() } else { "/var".into() }
    }

    /// What `skiff ARGS` prints on the machine, in a process of its own with the rights that a node starts from.
    pub fn run_skiff(self, cache: &Path, args: &[&str]) -> Result<String> {
        if !self.is_callers() {
            return engine::run_once(self.0, cache, args);
        }
        self.answers()?;
        let program = std::env::current_exe().context("cannot find skiff's own file")?;
        Runner::new(&Silent, SHORT).output(Command::new(program).args(args))
    }

    /// The provider's own account of itself, if it has one.
    pub fn describe(self) -> Option<Result<String>> {
        (!self.is_callers()).then(|| engine::describe(self.0))
    }
}
