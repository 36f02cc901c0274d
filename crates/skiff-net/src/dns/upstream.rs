//! Asks name servers in their order, as the C library does, but without its wait for each one that is silent.
//!
//! The order matters: a VPN's server knows names that a public one, which answers sooner, says do not exist. So a
//! reply is used only once each server before it has failed or has had its time. That time counts from when a
//! server fell silent, so only the first queries after a VPN drops wait for it.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::{TcpStream, UdpSocket, UnixStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use super::message::{self, Outcome};
use crate::LARGEST_DATAGRAM;
use crate::limits::Quota;
use crate::relay::connect_udp;

/// The silence after which the next server is asked, and its records are used.
const SLOW: Duration = Duration::from_secs(1);
/// The silence after which the next server is also believed that there are no records. CoreDNS gives up after five
/// seconds.
const SILENT: Duration = Duration::from_secs(3);
/// How long any reply is waited for; the C library's default.
const TIMEOUT: Duration = Duration::from_secs(5);
/// What a silent server still gets, so that it has its place again the moment that it is back.
const HEAD_START: Duration = Duration::from_millis(150);
/// The same where no other server has an answer.
const LAST_CHANCE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Upstream {
    /// Over UDP, and over TCP for a reply that is too large.
    Udp(SocketAddr),
    Tcp(SocketAddr),
    Unix(&'static str),
}

/// What is known about each server.
#[derive(Default)]
pub struct Forwarder(Mutex<HashMap<Upstream, Arc<Health>>>);

struct Health {
    /// When the first query was sent since the server last replied.
    silent_since: Mutex<Option<Instant>>,
    queries: Quota,
}

/// One query to one server.
struct Attempt {
    asked: Instant,
    silent_since: Instant,
    state: State,
}

enum State {
    Pending,
    Failed(Option<Vec<u8>>),
    Replied(Vec<u8>),
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// When the last of the pending `attempts` will have been silent for `silence`, and have had `at_least` itself.
fn waited_out(attempts: &[Attempt], silence: Duration, at_least: Duration) -> Option<Instant> {
    let pending = attempts.iter().filter(|attempt| matches!(attempt.state, State::Pending));
    pending.map(|attempt| (attempt.silent_since + silence).max(attempt.asked + at_least)).max()
}

impl Forwarder {
    /// The reply of the first of `servers` that has a usable one; else a server's refusal, if any.
    pub async fn ask(&self, servers: &[Upstream], query: &[u8]) -> Option<Vec<u8>> {
        let (sender, mut replies) = mpsc::unbounded_channel();
        let mut attempts: Vec<Attempt> = Vec::new();
        loop {
            let first_reply = attempts.iter().enumerate().find_map(|(index, attempt)| match &attempt.state {
                State::Replied(reply) => Some((index, reply)),
                _ => None,
            });
            let next = servers.get(attempts.len());
            let deadline = match (first_reply, next) {
                (Some((index, reply)), _) => {
                    let silence = if Outcome::of(reply) == Outcome::Records { SLOW } else { SILENT };
                    waited_out(&attempts[..index], silence, HEAD_START)
                }
                (None, Some(_)) => waited_out(&attempts, SLOW, HEAD_START),
                (None, None) => waited_out(&attempts, TIMEOUT, LAST_CHANCE),
            };
            if let Some(deadline) = deadline
                && let Ok(Some((index, state))) = timeout_at(deadline, replies.recv()).await
            {
                let attempt: &mut Attempt = &mut attempts[index];
                attempt.state = state;
                continue;
            }
            match (first_reply, next) {
                (Some((_, reply)), _) => return Some(reply.clone()),
                (None, Some(server)) => {
                    let (index, sender) = (attempts.len(), sender.clone());
                    attempts.push(self.start(*server, query, move |state| drop(sender.send((index, state)))));
                }
                (None, None) => {
                    return attempts.into_iter().find_map(|attempt| match attempt.state {
                        State::Failed(refusal) => refusal,
                        _ => None,
                    });
                }
            }
        }
    }

    /// The exchange goes on after the query has its answer, since a late reply shows that the server is there.
    fn start(&self, server: Upstream, query: &[u8], done: impl FnOnce(State) + Send + 'static) -> Attempt {
        let unknown = || Arc::new(Health { silent_since: Mutex::default(), queries: Quota::for_datagrams() });
        let health = Arc::clone(lock(&self.0).entry(server).or_insert_with(unknown));
        let (asked, query) = (Instant::now(), query.to_vec());
        let Some(permit) = health.queries.take() else {
            return Attempt { asked, silent_since: asked, state: State::Failed(None) };
        };
        let silent_since = *lock(&health.silent_since).get_or_insert(asked);
        tokio::spawn(async move {
            let reply = timeout(TIMEOUT, server.exchange(&query)).await.ok().and_then(Result::ok);
            drop(permit);
            let is_usable = reply.as_deref().is_some_and(|reply| Outcome::of(reply) != Outcome::Failure);
            // The host's resolver reports a failure when its own servers are silent.
            if is_usable || reply.is_some() && !matches!(server, Upstream::Unix(_)) {
                *lock(&health.silent_since) = None;
            }
            done(match reply {
                Some(reply) if is_usable => State::Replied(reply),
                refusal => State::Failed(refusal),
            });
        });
        Attempt { asked, silent_since, state: State::Pending }
    }
}

impl Upstream {
    async fn exchange(self, query: &[u8]) -> io::Result<Vec<u8>> {
        let over_tcp = async |server| over_stream(TcpStream::connect(server).await?, query).await;
        match self {
            Self::Udp(server) => match over_udp(server, query).await? {
                cut if message::is_truncated(&cut) => Ok(over_tcp(server).await.unwrap_or(cut)),
                whole => Ok(whole),
            },
            Self::Tcp(server) => over_tcp(server).await,
            Self::Unix(path) => over_stream(UnixStream::connect(path).await?, query).await,
        }
    }
}

async fn over_udp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let socket = connect_udp(server)?;
    socket.send(query)?;
    socket.set_nonblocking(true)?;
    let socket = UdpSocket::from_std(socket)?;
    let receive = || {
        let mut datagram = [0; LARGEST_DATAGRAM];
        let (length, _) = rustix::net::recv(&socket, &mut datagram[..], rustix::net::RecvFlags::empty())?;
        Ok(datagram[..length].to_vec())
    };
    loop {
        let reply = socket.async_io(Interest::READABLE | Interest::ERROR, receive).await?;
        if message::is_reply_to(&reply, query) {
            return Ok(reply);
        }
    }
}

async fn over_stream(mut stream: impl AsyncRead + AsyncWrite + Unpin, query: &[u8]) -> io::Result<Vec<u8>> {
    message::write_frame(&mut stream, query).await?;
    message::read_frame(&mut stream).await
}
