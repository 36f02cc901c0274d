//! The cluster's way out: pasta turns its packets into ordinary sockets of the host.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use skiff_linux::mount::{self, MountFlags, Propagation};
use skiff_linux::namespace::{self, UnshareFlags};
use skiff_linux::process::{Identity, Signal, die_with_parent};
use skiff_linux::user;
use skiff_process::wait::{Look, Wait};
use skiff_process::{RunError, Runner, Silent};
use skiff_spec::plan::IpFamily;

use super::bridge::Bridge;
use crate::native::state::Network;
use crate::native::task;

/// pasta's defaults would forward every port both ways and expose the host's loopback.
const OPTIONS: &str = "--quiet --config-net --netns-only --no-netns-quit --runas 0:0 --ns-ifname uplink \
                       -t none -u none -T none -U none --no-map-gw -a 169.254.54.2 -n 24 -g 169.254.54.1";
const IPV6_OPTIONS: &str = "-a fd73:6b69:6666:fffe::2 -g fe80::1";
const START_LIMIT: Duration = Duration::from_secs(30);

#[derive(Default)]
struct State {
    /// The program and its arguments; empty until there is a node to take pasta from.
    argv: Vec<OsString>,
    process: Option<Identity>,
    failure: Option<String>,
}

pub struct Pasta {
    bridge: Arc<Bridge>,
    /// Once chosen it stays, so that a node's new image does not cut the other nodes' connections.
    program: Vec<OsString>,
    state: Arc<Mutex<State>>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pasta {
    pub fn new(bridge: &Arc<Bridge>) -> Self {
        Self { bridge: Arc::clone(bridge), program: Vec::new(), state: Arc::default() }
    }

    /// Runs pasta as `network` asks, and returns once traffic can leave. `roots` are the nodes' images.
    pub fn follow(&mut self, network: &Network, roots: &[PathBuf]) -> Result<()> {
        if !self.program.last().is_some_and(|pasta| Path::new(pasta).exists()) {
            self.program =
                program(roots).context("neither the node image nor the host has pasta; install passt")?;
        }
        let mut argv = self.program.clone();
        let family = if network.family == IpFamily::Ipv4 { "-4" } else { IPV6_OPTIONS };
        argv.extend(OPTIONS.split_whitespace().chain(family.split(' ')).map(OsString::from));
        argv.extend(
            network
                .host_access
                .iter()
                .flat_map(|address| ["--map-host-loopback".into(), address.to_string().into()]),
        );

        let (before, outdated) = {
            let mut state = lock(&self.state);
            let outdated = state.process.clone().filter(|_| state.argv != argv);
            state.failure = None;
            (std::mem::replace(&mut state.argv, argv), outdated)
        };
        if before.is_empty() {
            self.supervise()?;
        }
        let wait = Wait::new(&Silent, START_LIMIT);
        if let Some(process) = outdated {
            process.signal(Signal::TERM)?;
            wait.until_true("the earlier pasta to end", || !process.is_alive())?;
        }
        wait.poll(|| match lock(&self.state).failure.clone() {
            Some(failure) => bail!(failure),
            None if self.bridge.has_default_route() => Ok(Look::Done(())),
            None => Ok(Look::Pending("pasta to set up its link".into())),
        })
    }

    fn supervise(&self) -> Result<()> {
        let namespace = path_of(&self.bridge.namespace);
        let state = Arc::clone(&self.state);
        std::thread::Builder::new().spawn(move || {
            let mut reported = None;
            loop {
                let mut command = task::command("pasta");
                command.arg(&namespace).args(&lock(&state).argv).arg("--foreground");
                let failure = run_once(&mut command, &state).err().map(|error| format!("{error:#}"));
                lock(&state).failure.clone_from(&failure);
                if let Some(message) = &failure {
                    if failure != reported {
                        tracing::warn!("{message}");
                    }
                    std::thread::sleep(Duration::from_secs(5));
                }
                reported = failure;
            }
        })?;
        Ok(())
    }
}

/// Runs pasta until it ends. Being killed is no failure of its own.
fn run_once(command: &mut Command, state: &Mutex<State>) -> Result<()> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    lock(state).process = Identity::of(child.id());
    let lines = child
        .stderr
        .take()
        .into_iter()
        .flat_map(|stderr| std::io::BufRead::lines(std::io::BufReader::new(stderr)));
    let last_words = lines.map_while(Result::ok).last().unwrap_or_default();
    match child.wait()?.code() {
        Some(1..) => bail!("pasta failed: {last_words}"),
        _ => Ok(()),
    }
}

/// The command line of the pasta in one of the trees `roots`, through that tree's loader; else of the host's.
///
/// A tree's comes first because it is recent, and because no security policy of the host's confines it.
pub fn program(roots: &[PathBuf]) -> Option<Vec<OsString>> {
    let packaged =
        roots.iter().flat_map(|root| [root.clone(), root.join("opt/skiff/tools")]).find_map(|root| {
            let pasta = Some(root.join("usr/bin/pasta")).filter(|pasta| pasta.exists())?;
            skiff_image::through_loader(&root, &pasta)
        });
    packaged.or_else(|| Some(vec![skiff_process::find("pasta")?.into()]))
}

/// A path by which this process's children can open its `namespace`.
fn path_of(namespace: &fs_err::File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd())
}

/// Runs `skiff native try-pasta`: starts pasta for an empty network namespace.
///
/// pasta goes to the background only when it is ready. It is the first process of a pid namespace, so the kernel
/// then ends what it has left there.
pub fn try_starting(program: &[OsString]) -> Result<()> {
    user::become_root()?;
    let network = namespace::new_network()?;
    let mut command = task::command("pasta");
    command.arg(path_of(&network)).args(program).args(OPTIONS.split_whitespace()).arg("-4");
    namespace::unshare(UnshareFlags::NEWPID)?;
    Runner::new(&Silent, START_LIMIT).run(&mut command).map_err(|error| match error.downcast_ref() {
        Some(RunError::Failed { stderr, status, .. }) => {
            anyhow!(stderr.lines().last().map_or_else(|| status.to_string(), str::to_owned))
        }
        _ => error,
    })
}

/// Runs `skiff native pasta`: binds the cluster's namespace to a path that pasta can open once it has given up
/// its privileges, and becomes pasta.
pub fn exec(cluster: &Path, argv: &[OsString]) -> Result<Infallible> {
    die_with_parent()?;
    let (program, args) = argv.split_first().context("no program was given")?;
    namespace::unshare(UnshareFlags::NEWNS)?;
    mount::propagate(Path::new("/"), Propagation::DOWNSTREAM)?;
    // passt's SELinux policy and its AppArmor profile let a packaged pasta open /tmp, and not ~/.local/share. A
    // pasta that is itself under /tmp has neither.
    let is_in_tmp = Path::new(program).starts_with("/tmp")
        || fs_err::canonicalize(program)?.starts_with(fs_err::canonicalize("/tmp")?);
    let scratch = Path::new(if is_in_tmp { "/run" } else { "/tmp" });
    mount::new("tmpfs", scratch, MountFlags::empty(), "mode=1777")?;
    let bound = scratch.join("netns");
    mount::bind(cluster, &bound)?;
    let tun = Path::new("/dev/net/tun");
    if !tun.exists() {
        // A container may be allowed the device without having been given it.
        mount::new("tmpfs", Path::new("/dev"), MountFlags::empty(), "mode=755")?;
        fs_err::create_dir("/dev/net")?;
        let device = rustix::fs::FileType::CharacterDevice;
        rustix::fs::mknodat(rustix::fs::CWD, tun, device, 0o600.into(), rustix::fs::makedev(10, 200))
            .context("there is no /dev/net/tun")?;
    }
    Err(Command::new(program).args(args).arg("--netns").arg(bound).exec()).context("cannot run pasta")
}
