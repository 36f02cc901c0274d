//! The controllers that run in each node.
#![cfg(target_os = "linux")]

mod addon;
mod certificates;
mod controller;
mod directory_watch;
mod events;
mod family;
mod http;
mod ingress;
mod loadbalancer;
mod metrics;
mod mirrors;
mod multus;
mod network;
mod nft;
mod nodes;
mod paths;
mod policy;
mod system;
mod volumes;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, iter, thread};

use anyhow::{Context as _, Result, ensure};
use clap::{Parser, ValueEnum};
use skiff_kube::Client;
use skiff_spec::layout;
use skiff_spec::node::NodeSpec;

use crate::addon::Switched;
use crate::controller::{Agent, Controller, log};
use crate::mirrors::Mirrors;

/// Runs skiff's controllers in a node. The node's init starts it.
#[derive(Parser)]
#[command(name = "skiff agent", after_help = "Example:\n  skiff agent network node cluster")]
struct Args {
    /// Where the node's root directory is, when running in a pod
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Run only the filter between Traefik and the API server, in Traefik's pod
    #[arg(long, exclusive = true)]
    ingress_filter: bool,
    #[arg(required_unless_present = "ingress_filter")]
    controllers: Vec<Set>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Set {
    /// The default pod network and NetworkPolicy
    Network,
    /// This node's volumes, and its part in the add-ons
    Node,
    /// Approval of the kubelets' serving certificates, for control planes
    Cluster,
}

impl Set {
    fn controllers(self) -> Vec<Box<dyn Controller>> {
        match self {
            Self::Network => vec![
                Box::new(network::CniConfig::default()),
                Box::new(network::Routes),
                Box::new(network::Masquerade::default()),
                Box::new(network::Alias::default()),
                Box::new(policy::Enforcer::default()),
            ],
            Self::Node => vec![
                Box::new(volumes::Provisioner::default()),
                Box::new(volumes::LostData::default()),
                Box::<Switched<loadbalancer::LoadBalancer>>::default(),
                Box::<Switched<metrics::Metrics>>::default(),
                Box::<Switched<multus::Multus>>::default(),
            ],
            Self::Cluster => vec![Box::new(certificates::Approver)],
        }
    }
}

/// Returns only if the agent cannot start.
pub fn main(args: Vec<OsString>) -> ExitCode {
    let args = Args::parse_from(iter::once("skiff agent".into()).chain(args));
    match run(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(format_args!("cannot start: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> Result<()> {
    if args.ingress_filter {
        return ingress::run();
    }
    if let Some(root) = &args.root {
        std::os::unix::fs::chroot(root)
            .and_then(|()| env::set_current_dir("/"))
            .with_context(|| format!("cannot make {} the root directory", root.display()))?;
    }
    let spec: NodeSpec = serde_json::from_slice(&fs_err::read(layout::NODE_SPEC)?)
        .with_context(|| format!("cannot read {}", layout::NODE_SPEC))?;
    ensure!(
        spec.format <= NodeSpec::FORMAT,
        "a newer skiff wrote {}; start the cluster with it",
        layout::NODE_SPEC
    );
    let client = Client::from_kubeconfig(Path::new(layout::AGENT_KUBECONFIG))?;
    wait_for_access(&client);

    let agent = Agent { spec, mirrors: Mirrors::new(client.clone()).into(), client };
    thread::scope(|scope| {
        for controller in args.controllers.iter().flat_map(|set| set.controllers()) {
            scope.spawn(|| controller::run(controller, &agent));
        }
    });
    Ok(())
}

/// The agent's rights are granted a moment after the API server first answers, and `create` waits for what follows.
/// So one request asks often, rather than every mirror backing off by itself.
fn wait_for_access(client: &Client) {
    const EAGER: Duration = Duration::from_secs(30);
    let began = Instant::now();
    while let Err(error) = client.get("/api/v1/nodes?limit=1") {
        if began.elapsed() < EAGER {
            thread::sleep(Duration::from_millis(100));
        } else {
            log(format_args!("waiting for the API server: {error:#}"));
            thread::sleep(Duration::from_secs(2));
        }
    }
}

/// Makes property tests repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
