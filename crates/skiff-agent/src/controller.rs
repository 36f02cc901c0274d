//! The loop that runs a controller whenever something that it has read changes.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use serde_json::Value;
use skiff_kube::Client;
use skiff_spec::node::NodeSpec;

use crate::mirrors::{Mirrors, Subscription, Waker};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

pub type Objects = Vec<Arc<Value>>;

/// What all controllers of the process share.
pub struct Agent {
    pub spec: NodeSpec,
    pub client: Client,
    pub mirrors: Arc<Mirrors>,
}

pub trait Controller: Send {
    /// For the log.
    fn name(&self) -> &'static str;

    /// Brings the world in line with what `context` shows. After an error it is tried again.
    fn reconcile(&mut self, context: &mut Context<'_>) -> Result<()>;
}

/// A controller's view of the cluster.
pub struct Context<'a> {
    pub spec: &'a NodeSpec,
    pub client: &'a Client,
    /// For events that come from elsewhere than the API.
    pub waker: Waker,
    watches: &'a mut Watches,
}

impl Context<'_> {
    pub fn is_control_plane(&self) -> bool {
        self.spec.plan.control_planes().any(|node| node.name == self.spec.name)
    }

    /// See [`Watches::watch`].
    pub fn watch<const N: usize>(&mut self, paths: [&str; N]) -> Result<[Objects; N]> {
        self.watches.watch(paths)
    }
}

/// The collections that one controller reads.
pub struct Watches {
    waker: Waker,
    mirrors: Arc<Mirrors>,
    subscriptions: HashMap<String, Subscription>,
    read_in_this_pass: HashSet<String>,
}

impl Watches {
    /// The collections at `paths`. The controller runs again when one changes, until a pass succeeds without it.
    pub fn watch<const N: usize>(&mut self, paths: [&str; N]) -> Result<[Objects; N]> {
        for path in paths {
            self.read_in_this_pass.insert(path.to_owned());
            let subscribe = || self.mirrors.subscribe(path, self.waker.clone());
            self.subscriptions.entry(path.to_owned()).or_insert_with(subscribe);
        }
        let mut collections = paths.map(|_| Objects::new());
        for (path, objects) in paths.into_iter().zip(&mut collections) {
            let mirror = self.subscriptions[path].mirror();
            *objects = mirror
                .items()
                .ok_or_else(|| mirror.last_error().map_or(NotYet.into(), |why| anyhow!(why)))?;
        }
        Ok(collections)
    }
}

/// What a controller needs has not arrived, and will wake it when it does. Not worth a line in the log.
#[derive(Debug)]
pub struct NotYet;

impl Display for NotYet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the API server has not answered yet")
    }
}

impl std::error::Error for NotYet {}

/// Runs `controller` for as long as the process lives.
pub fn run(mut controller: Box<dyn Controller>, agent: &Agent) {
    repeat(controller.name(), Arc::clone(&agent.mirrors), |watches| {
        let waker = watches.waker.clone();
        controller.reconcile(&mut Context { spec: &agent.spec, client: &agent.client, waker, watches })
    })
}

/// Calls `reconcile` whenever something that it has read changes, and after it has failed.
pub fn repeat(name: &str, mirrors: Arc<Mirrors>, mut reconcile: impl FnMut(&mut Watches) -> Result<()>) -> ! {
    let (sender, wakeups) = mpsc::sync_channel(1);
    let mut watches = Watches {
        waker: Waker(sender),
        mirrors,
        subscriptions: HashMap::new(),
        read_in_this_pass: HashSet::new(),
    };
    let mut retry = FIRST_RETRY;
    let mut last_complaint = String::new();
    loop {
        watches.read_in_this_pass.clear();
        let pass = panic::catch_unwind(AssertUnwindSafe(|| reconcile(&mut watches)));
        let pause = match pass.unwrap_or_else(|_| Err(anyhow!("the controller panicked"))) {
            Ok(()) => {
                watches.subscriptions.retain(|path, _| watches.read_in_this_pass.contains(path));
                last_complaint.clear();
                retry = FIRST_RETRY;
                Duration::MAX
            }
            Err(error) if error.is::<NotYet>() => LONGEST_RETRY,
            Err(error) => {
                let complaint = format!("{name}: {error:#}");
                if complaint != last_complaint {
                    log(&complaint);
                    last_complaint = complaint;
                }
                retry = (retry * 2).min(LONGEST_RETRY);
                retry
            }
        };
        // Woken or timed out, it is time for a pass.
        let _ = wakeups.recv_timeout(pause);
    }
}

/// Does all of the work behind `results`, so that one bad object blocks no other, and returns the first error.
pub fn try_all(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    errors.into_iter().next().map_or(Ok(()), Err)
}

pub fn log(message: impl Display) {
    // A full disk under the log is no reason to stop.
    let _ = writeln!(io::stderr(), "{} {message}", humantime::format_rfc3339_millis(SystemTime::now()));
}
