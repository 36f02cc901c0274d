//! Passes connections to an API server that is ready, and holds them while none is.
//!
//! With several servers this is the cluster's load balancer. With one it is a node's gate: a client that is
//! refused backs off for seconds, while one that is held goes on the moment that the server can answer it.
//!
//! A server that has gone is another matter. The kubelet makes some calls in line with starting pods, the API
//! server's among them, so it must be refused at once: the port is closed until a server answers again.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use skiff_kube::{ApiError, Client, Credentials};
use skiff_linux::process::wait_until;

use super::in_background;
use super::relay::{dial, serve_tcp};

/// Go's clients give up on a TLS handshake after ten seconds.
const HOLD: Duration = Duration::from_secs(9);
/// A server that has answered for this long without calling itself ready is used as it is.
const PATIENCE: Duration = Duration::from_secs(60);

/// The checks of `/readyz` that pass once the server has stored its default objects, or found them there. Each
/// pauses for a second first.
pub const DEFAULT_ROLES: &str = "poststarthook/rbac/bootstrap-roles";
pub const DEFAULT_PRIORITIES: &str = "poststarthook/scheduling/bootstrap-system-priority-classes";

pub struct Balancer {
    servers: Vec<String>,
    health: Mutex<Vec<Health>>,
    changed: Condvar,
    turn: AtomicUsize,
    answered: AtomicBool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    NotReady,
    /// It fails only the checks that the balancer excuses.
    NearlyReady,
    Ready,
}

/// What becomes of the port when a client finds no server, and none has answered yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AtFirst {
    StayOpen,
    Close,
}

impl Balancer {
    /// Starts to probe `servers`, which are `host:port`s, with `credentials`, often until they are well `enough`.
    pub fn new(
        servers: Vec<String>,
        credentials: &Credentials,
        excused: &'static [&'static str],
        enough: Health,
    ) -> Result<Arc<Self>> {
        let health = Mutex::new(vec![Health::NotReady; servers.len()]);
        let balancer = Arc::new(Self {
            servers,
            health,
            changed: Condvar::new(),
            turn: AtomicUsize::new(0),
            answered: AtomicBool::new(false),
        });
        for (index, server) in balancer.servers.iter().enumerate() {
            let client =
                Client::new(&Credentials { server: format!("https://{server}"), ..credentials.clone() })?
                    .with_timeout(Duration::from_secs(5));
            let balancer = Arc::clone(&balancer);
            in_background(move || balancer.probe(index, &client, excused, enough));
        }
        Ok(balancer)
    }

    /// Serves in the background on what `bind` gives, from any server that is at least nearly ready.
    pub fn listen(self: &Arc<Self>, bind: fn() -> io::Result<TcpListener>, at_first: AtFirst) -> Result<()> {
        let (serving, mut early) = (Arc::clone(self), Some(bind()?));
        in_background(move || {
            loop {
                while early.is_none() && !wait_until(PATIENCE, || serving.has_answered()) {}
                match early.take().map_or_else(bind, Ok) {
                    Ok(listener) => serving.serve_until_gone(&Arc::new(listener), at_first),
                    Err(error) => {
                        eprintln!("cannot listen for API clients: {error}");
                        std::thread::sleep(Duration::from_secs(1));
                    }
                }
            }
        });
        Ok(())
    }

    /// Serves clients that need every default object. Never returns.
    pub fn serve_when_ready(self: Arc<Self>, listener: &TcpListener) {
        serve_tcp(listener, move || self.dial(Health::Ready));
    }

    fn serve_until_gone(self: &Arc<Self>, listener: &Arc<TcpListener>, at_first: AtFirst) {
        let (balancer, port) = (Arc::clone(self), Arc::downgrade(listener));
        serve_tcp(listener, move || {
            balancer.dial(Health::NearlyReady).inspect_err(|_| {
                let has_gone = balancer.answered.swap(false, Ordering::Relaxed) || at_first == AtFirst::Close;
                if let Some(port) = port.upgrade().filter(|_| has_gone) {
                    let _ = rustix::net::shutdown(&port, rustix::net::Shutdown::Both);
                }
            })
        });
    }

    /// Whether a server has answered yet, if only to say that it is not ready.
    pub fn has_answered(&self) -> bool {
        self.answered.load(Ordering::Relaxed)
    }

    /// Whether a server came as far as `wanted` within `limit`.
    pub fn wait(&self, wanted: Health, limit: Duration) -> bool {
        let short = |all: &mut Vec<Health>| all.iter().all(|health| *health < wanted);
        let waited = self.changed.wait_timeout_while(self.lock(), limit, short);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    fn dial(&self, wanted: Health) -> io::Result<TcpStream> {
        let deadline = Instant::now() + HOLD;
        while self.wait(wanted, deadline.saturating_duration_since(Instant::now())) {
            let index = self.turn.fetch_add(1, Ordering::Relaxed) % self.servers.len();
            if self.lock()[index] >= wanted {
                match dial(&self.servers[index]) {
                    Ok(stream) => return Ok(stream),
                    Err(_) => self.set(index, Health::NotReady),
                }
                if !self.wait(wanted, Duration::ZERO) {
                    break;
                }
            }
        }
        // None is ready. Let the client hear why from a server itself.
        self.servers
            .iter()
            .find_map(|server| dial(server).ok())
            .ok_or(io::ErrorKind::ConnectionRefused.into())
    }

    fn probe(&self, index: usize, client: &Client, excused: &[&str], enough: Health) {
        let mut answering_since = None;
        let mut last_ready = Instant::now();
        loop {
            let answer = client.get_text("/readyz");
            let refusal = answer.as_ref().err().and_then(ApiError::find);
            self.answered.fetch_or(refusal.is_some() || answer.is_ok(), Ordering::Relaxed);
            answering_since = refusal.map(|_| answering_since.unwrap_or_else(Instant::now));
            let health = if answer.is_ok() || answering_since.is_some_and(|since| since.elapsed() > PATIENCE)
            {
                Health::Ready
            } else if refusal.is_some_and(|refusal| fails_only(&refusal.message, excused)) {
                Health::NearlyReady
            } else {
                Health::NotReady
            };
            self.set(index, health);
            if health < enough {
                std::thread::sleep(
                    (last_ready.elapsed() / 50).clamp(Duration::from_millis(50), Duration::from_secs(1)),
                );
                continue;
            }
            // A lone server needs no watching: there is no other to turn to, and a failed dial wakes this loop.
            let rest =
                if self.servers.len() == 1 { Duration::from_secs(3600) } else { Duration::from_secs(1) };
            drop(self.changed.wait_timeout_while(self.lock(), rest, |all| all[index] >= enough));
            last_ready = Instant::now();
        }
    }

    fn set(&self, index: usize, health: Health) {
        if std::mem::replace(&mut self.lock()[index], health) != health {
            let words = match health {
                Health::NotReady => "not ready",
                Health::NearlyReady => "nearly ready",
                Health::Ready => "ready",
            };
            eprintln!("the API server at {} is {words}", self.servers[index]);
            self.changed.notify_all();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Health>> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether a report of `/readyz` names failed checks, and all of them are `excused`.
fn fails_only(report: &str, excused: &[&str]) -> bool {
    let mut failed = report.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).peekable();
    failed.peek().is_some() && failed.all(|check| excused.contains(&check))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_excused_only_if_each_failed_check_is() {
        let roles = format!("[+]ping ok\n[-]{DEFAULT_ROLES} failed: reason withheld\nreadyz check failed");
        assert!(fails_only(&roles, &[DEFAULT_ROLES]));
        assert!(!fails_only(&roles, &[]));
        assert!(!fails_only(&format!("[-]etcd failed: reason withheld\n{roles}"), &[DEFAULT_ROLES]));
        assert!(!fails_only("forbidden: User cannot get path \"/readyz\"", &[DEFAULT_ROLES]));
    }
}
