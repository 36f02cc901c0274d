//! The registry on each node's loopback, which containerd asks before any other.

mod cache;
mod hosts;
mod loaded;
mod preloaded;
mod referral;
mod shelf;
mod wire;

use std::io::BufReader;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};

use self::cache::Cache;
use self::hosts::Hosts;
pub use self::hosts::{CACHED_HOSTS, OWN_HOSTS, USER_HOSTS};
pub use self::loaded::{loaded_names, mark_loaded};
use self::preloaded::Preloaded;
pub use self::shelf::SIZE_VARIABLE as CACHE_SIZE_VARIABLE;
use self::wire::Request;

const SILENCE: Duration = Duration::from_secs(300);
/// Each has a thread. Further ones wait to be accepted.
const MOST_CONNECTIONS: usize = 256;
const WHILE_BUSY: Duration = Duration::from_millis(50);

/// Serves the node's loaded images, those in the archives under `archives`, and other registries' through the
/// folder `cache`.
pub fn serve(listener: TcpListener, archives: &Path, cache: Option<&Path>) -> Result<()> {
    let registry = Arc::new(Registry {
        preloaded: Preloaded::open(archives)?,
        cache: cache.map(Cache::new),
        hosts: Hosts::default(),
        threads: AtomicUsize::new(0),
    });
    #[cfg(target_os = "linux")]
    registry.spawn(|registry| registry.hosts.follow())?;
    registry.spawn(|registry| registry.cache.iter().try_for_each(Cache::trim))?;
    loop {
        while registry.threads.load(Ordering::Relaxed) >= MOST_CONNECTIONS {
            std::thread::sleep(WHILE_BUSY);
        }
        let accepted = listener.accept().context("cannot accept a connection");
        if let Err(error) =
            accepted.and_then(|(stream, _)| registry.spawn(|registry| registry.answer(stream)))
        {
            eprintln!("{error:#}");
            std::thread::sleep(WHILE_BUSY);
        }
    }
}

struct Registry {
    preloaded: Preloaded,
    cache: Option<Cache>,
    hosts: Hosts,
    threads: AtomicUsize,
}

/// Counts a thread until it is dropped.
struct Counted(Arc<Registry>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.threads.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Registry {
    /// Runs `work` on a thread of its own, and logs its failure.
    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Self) -> Result<()> + Send + 'static) -> Result<()> {
        self.threads.fetch_add(1, Ordering::Relaxed);
        let counted = Counted(Arc::clone(self));
        let logged = move || work(&counted.0).unwrap_or_else(|error| eprintln!("{error:#}"));
        std::thread::Builder::new().spawn(logged).map(drop).context("cannot start a thread")
    }

    fn answer(&self, mut stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(SILENCE))?;
        stream.set_write_timeout(Some(SILENCE))?;
        let Some(request) = Request::read(BufReader::new(&stream))? else {
            return wire::send_not_found(&mut stream);
        };
        let answered = self.look_up(&request, &mut stream).with_context(|| request.reference.to_string())?;
        if answered {
            return Ok(());
        }
        match referral::location(&self.hosts, &request) {
            Some(location) => wire::send_redirect(&location, &mut stream),
            None => wire::send_not_found(&mut stream),
        }
    }

    /// Answers `request` if it can, and says whether it did.
    fn look_up(&self, request: &Request, to: &mut TcpStream) -> Result<bool> {
        if !request.wants_body {
            // For a folder on a file system that reports no changes.
            self.hosts.refresh().unwrap_or_else(|error| eprintln!("{error:#}"));
        }
        // A preloaded image needs no look at containerd, unless one was loaded in its place.
        let is_marked = loaded::is_marked(&request.reference);
        if is_marked && loaded::answer(request, to)?
            || self.preloaded.answer(request, to)?
            || !is_marked && loaded::answer(request, to)?
        {
            return Ok(true);
        }
        let endpoints = self.hosts.endpoints(&request.reference.registry);
        self.cache.as_ref().map_or(Ok(false), |cache| cache.answer(request, &endpoints, to))
    }
}
