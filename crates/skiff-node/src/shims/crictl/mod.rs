//! The everyday commands of `crictl`, over containerd's CRI service.

mod images;
mod logs;
mod print;
mod workloads;

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use skiff_containerd::Connection;
use skiff_containerd::cri::{self, Runtime};
use skiff_spec::layout::CONTAINERD_SOCKET;

use self::print::Detail;

/// Long enough for the pull of a large image.
const CALL_LIMIT: Duration = Duration::from_secs(3600);

/// Looks at the node's images, pods and containers. This is skiff's stand-in for crictl
#[derive(clap::Parser)]
#[command(name = "crictl", version, args_override_self = true)]
#[command(after_help = "Example:\n  crictl logs $(crictl ps -q --name kube-apiserver)")]
pub struct Cli {
    #[arg(short, long, short_alias = 'i', alias = "image-endpoint", default_value = CONTAINERD_SOCKET)]
    runtime_endpoint: String,
    /// Scripts raise crictl's short time-out; here calls have a long one anyway.
    #[arg(short = 't', long = "timeout", hide = true)]
    _timeout: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List images
    #[command(aliases = ["image", "img"])]
    Images(images::List),
    /// Describe images
    Inspecti(images::Inspect),
    /// Pull an image as the kubelet would
    Pull(images::Pull),
    /// Remove images
    Rmi(images::Remove),
    /// List containers
    Ps(workloads::Containers),
    /// List pods
    Pods(workloads::Pods),
    /// Print a container's log
    Logs(logs::Logs),
    /// Describe containers
    Inspect {
        #[command(flatten)]
        ids: Ids,
        #[command(flatten)]
        detail: Detail,
    },
    /// Stop containers
    Stop {
        #[command(flatten)]
        ids: Ids,
        /// Seconds until they are killed
        #[arg(short, long, default_value_t = 0)]
        timeout: i64,
    },
    /// Remove containers
    Rm {
        #[command(flatten)]
        ids: Ids,
        /// Even if they run
        #[arg(short, long)]
        force: bool,
    },
    /// Stop pods
    Stopp(Ids),
    /// Remove pods
    Rmp {
        #[command(flatten)]
        ids: Ids,
        /// Even if they run
        #[arg(short, long)]
        force: bool,
    },
    /// Describe the runtime
    Info(Detail),
    /// Print the runtime's version
    Version,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
struct Ids {
    #[arg(required = true)]
    ids: Vec<String>,
}

impl Ids {
    /// Prints each id once `action` has succeeded for it.
    fn each(&self, out: &mut dyn Write, action: impl Fn(&str) -> Result<()>) -> Result<()> {
        self.ids.iter().try_for_each(|id| action(id).and_then(|()| Ok(writeln!(out, "{id}")?)))
    }
}

impl Cli {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let socket = self.runtime_endpoint.trim_start_matches("unix://").into();
        let runtime = &Runtime(Connection { socket, limit: CALL_LIMIT });
        match self.command {
            Command::Images(command) => command.run(runtime, out),
            Command::Inspecti(command) => command.run(runtime, out),
            Command::Pull(command) => command.run(runtime, out),
            Command::Rmi(command) => command.run(runtime, out),
            Command::Ps(command) => command.run(runtime, out),
            Command::Pods(command) => command.run(runtime, out),
            Command::Logs(command) => command.run(runtime, out),
            Command::Inspect { ids, detail } => {
                let found = ids.ids.iter().map(|id| runtime.container(id).map(|it| (it.status, it.info)));
                detail.print(found.collect::<Result<_>>()?, out)
            }
            Command::Stop { ids, timeout } => ids.each(out, |id| runtime.stop_container(id, timeout)),
            Command::Rm { ids, force } => ids.each(out, |id| {
                let running = runtime.container(id)?.status.state as usize == cri::RUNNING;
                ensure!(force || !running, "container {id:?} is running; stop it first, or pass --force");
                runtime.act_on("RemoveContainer", id)
            }),
            Command::Stopp(ids) => ids.each(out, |id| runtime.act_on("StopPodSandbox", id)),
            Command::Rmp { ids, force } => ids.each(out, |id| {
                let ready = runtime
                    .pods()?
                    .iter()
                    .any(|pod| pod.id.starts_with(id) && pod.state as usize == cri::READY);
                ensure!(force || !ready, "pod {id:?} is running; stop it first, or pass --force");
                runtime.act_on("RemovePodSandbox", id)
            }),
            Command::Info(detail) => {
                runtime.status().and_then(|it| detail.print(vec![(it.status, it.info)], out))
            }
            Command::Version => print_version(&runtime.version()?, out),
        }
    }
}

fn print_version(version: &cri::Version, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "Version:  {}", version.version)?;
    writeln!(out, "RuntimeName:  {}", version.runtime_name)?;
    writeln!(out, "RuntimeVersion:  {}", version.runtime_version)?;
    Ok(writeln!(out, "RuntimeApiVersion:  {}", version.runtime_api_version)?)
}
