//! The load balancer in front of several API servers.

use std::collections::BTreeMap;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use skiff_kube::{Client, Credentials};
use skiff_spec::layout;

use super::in_background;
use super::relay::{dial, on_every_address, serve_tcp};

const PROBE_LIMIT: Duration = Duration::from_secs(5);
const WHILE_READY: Duration = Duration::from_secs(1);
const WHILE_NOT_READY: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Balancer {
    /// Whether each server, a `host:port`, was ready when it was last asked.
    servers: Mutex<BTreeMap<String, bool>>,
    turn: AtomicUsize,
}

/// Serves in the background. `servers` is asked again every second, so control planes can come and go.
pub fn serve(credentials: Credentials, servers: fn() -> Result<Vec<String>>) -> Result<()> {
    let listener = on_every_address(|address| TcpListener::bind((address, layout::API_PORT)))
        .context("cannot listen for API clients")?;
    let balancer = Arc::new(Balancer::default());
    balancer.follow(&servers()?, &credentials)?;
    let serving = Arc::clone(&balancer);
    in_background(move || serve_tcp(&listener, move || serving.dial()));
    in_background(move || {
        loop {
            std::thread::sleep(WHILE_READY);
            if let Err(error) = servers().and_then(|servers| balancer.follow(&servers, &credentials)) {
                eprintln!("keeping the API servers as they are: {error:#}");
            }
        }
    });
    Ok(())
}

impl Balancer {
    fn follow(self: &Arc<Self>, wanted: &[String], credentials: &Credentials) -> Result<()> {
        self.lock().retain(|server, _| wanted.contains(server));
        for server in wanted {
            if !self.lock().contains_key(server) {
                let credentials = Credentials { server: format!("https://{server}"), ..credentials.clone() };
                let client = Client::new(&credentials)?.with_timeout(PROBE_LIMIT);
                self.lock().insert(server.clone(), false);
                let (balancer, server) = (Arc::clone(self), server.clone());
                in_background(move || balancer.probe(&server, &client));
            }
        }
        Ok(())
    }

    /// Runs until the server is no longer wanted.
    fn probe(&self, server: &str, client: &Client) {
        loop {
            let is_ready = client.get_text("/readyz").is_ok();
            match self.lock().get_mut(server).map(|state| std::mem::replace(state, is_ready)) {
                None => return,
                Some(was_ready) if was_ready == is_ready => {}
                Some(_) => {
                    eprintln!("the API server at {server} is {}ready", if is_ready { "" } else { "not " })
                }
            }
            std::thread::sleep(if is_ready { WHILE_READY } else { WHILE_NOT_READY });
        }
    }

    /// The ready servers take turns. With none, the client hears why from any server that listens.
    fn dial(&self) -> io::Result<TcpStream> {
        let (mut ready, others): (Vec<_>, Vec<_>) =
            self.lock().clone().into_iter().partition(|(_, ready)| *ready);
        let first = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(ready.len()).unwrap_or(0);
        ready.rotate_left(first);
        let mut servers = ready.iter().chain(&others);
        servers.find_map(|(server, _)| dial(server).ok()).ok_or(io::ErrorKind::ConnectionRefused.into())
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, bool>> {
        self.servers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
