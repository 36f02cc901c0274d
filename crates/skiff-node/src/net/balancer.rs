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

pub struct Balancer {
    servers: Vec<String>,
    ready: Mutex<Vec<bool>>,
    changed: Condvar,
    turn: AtomicUsize,
    answered: AtomicBool,
}

/// What clients find before any server has answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AtFirst {
    Hold,
    Refuse,
}

impl Balancer {
    /// Serves on what `bind` gives. `servers` are `host:port`s, and are probed with `credentials`.
    pub fn spawn(
        bind: fn() -> io::Result<TcpListener>,
        at_first: AtFirst,
        servers: Vec<String>,
        credentials: &Credentials,
    ) -> Result<Arc<Self>> {
        let ready = Mutex::new(vec![false; servers.len()]);
        let balancer = Arc::new(Self {
            servers,
            ready,
            changed: Condvar::new(),
            turn: AtomicUsize::new(0),
            answered: AtomicBool::new(false),
        });
        for (index, server) in balancer.servers.iter().enumerate() {
            let client =
                Client::new(&Credentials { server: format!("https://{server}"), ..credentials.clone() })?;
            let balancer = Arc::clone(&balancer);
            in_background(move || balancer.probe(index, &client.with_timeout(Duration::from_secs(5))));
        }
        let (serving, mut early) =
            (Arc::clone(&balancer), (at_first == AtFirst::Hold).then(bind).transpose()?);
        in_background(move || {
            loop {
                while early.is_none() && !wait_until(PATIENCE, || serving.has_answered()) {}
                match early.take().map_or_else(bind, Ok) {
                    Ok(listener) => serving.serve(&Arc::new(listener)),
                    Err(error) => {
                        eprintln!("cannot listen for API clients: {error}");
                        std::thread::sleep(Duration::from_secs(1));
                    }
                }
            }
        });
        Ok(balancer)
    }

    /// Returns when the servers have gone.
    fn serve(self: &Arc<Self>, listener: &Arc<TcpListener>) {
        let (balancer, port) = (Arc::clone(self), Arc::downgrade(listener));
        serve_tcp(listener, move || {
            balancer.dial().inspect_err(|_| {
                if let Some(port) =
                    port.upgrade().filter(|_| balancer.answered.swap(false, Ordering::Relaxed))
                {
                    let _ = rustix::net::shutdown(&port, rustix::net::Shutdown::Both);
                }
            })
        });
    }

    /// Whether a server has answered yet, if only to say that it is not ready.
    pub fn has_answered(&self) -> bool {
        self.answered.load(Ordering::Relaxed)
    }

    /// Whether a server became ready within `limit`.
    pub fn wait(&self, limit: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), limit, |ready| !ready.contains(&true));
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    fn dial(&self) -> io::Result<TcpStream> {
        let deadline = Instant::now() + HOLD;
        while self.wait(deadline.saturating_duration_since(Instant::now())) {
            let index = self.turn.fetch_add(1, Ordering::Relaxed) % self.servers.len();
            if self.lock()[index] {
                match dial(&self.servers[index]) {
                    Ok(stream) => return Ok(stream),
                    Err(_) => self.set(index, false),
                }
                if !self.lock().contains(&true) {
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

    fn probe(&self, index: usize, client: &Client) {
        let mut answering_since = None;
        let mut last_ready = Instant::now();
        loop {
            let answer = client.get_text("/readyz");
            let refused = answer.as_ref().is_err_and(|error| ApiError::find(error).is_some());
            self.answered.fetch_or(refused || answer.is_ok(), Ordering::Relaxed);
            answering_since = refused.then(|| answering_since.unwrap_or_else(Instant::now));
            let ready = answer.is_ok() || answering_since.is_some_and(|since| since.elapsed() > PATIENCE);
            self.set(index, ready);
            if !ready {
                std::thread::sleep(
                    (last_ready.elapsed() / 50).clamp(Duration::from_millis(50), Duration::from_secs(1)),
                );
                continue;
            }
            // A lone server needs no watching: there is no other to turn to, and a failed dial wakes this loop.
            let rest =
                if self.servers.len() == 1 { Duration::from_secs(3600) } else { Duration::from_secs(1) };
            drop(self.changed.wait_timeout_while(self.lock(), rest, |ready| ready[index]));
            last_ready = Instant::now();
        }
    }

    fn set(&self, index: usize, ready: bool) {
        if std::mem::replace(&mut self.lock()[index], ready) != ready {
            eprintln!(
                "the API server at {} is {}",
                self.servers[index],
                if ready { "ready" } else { "not ready" }
            );
            self.changed.notify_all();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<bool>> {
        self.ready.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
