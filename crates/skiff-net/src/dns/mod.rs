//! A resolver that answers a few names itself and forwards the rest.

mod message;
mod sources;
mod upstream;

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use simple_dns::{CLASS, Name, Packet, Question, TYPE};
use skiff_process::Silent;
use skiff_process::wait::Wait;
use skiff_spec::layout;
use tokio::io::{AsyncRead, AsyncWrite};

use self::message::{Outcome, Query};
use self::sources::Source;
pub use self::sources::{Host, Node};
use super::limits::Quota;
use super::relay::connect_udp;
use super::{LARGEST_DATAGRAM, event_loop};

const PORT: u16 = 53;
const IDLE_CONNECTION: Duration = Duration::from_secs(30);
/// How long to leave a socket alone after a failure, most likely a lack of descriptors.
const AFTER_FAILURE: Duration = Duration::from_millis(50);

pub struct Server {
    udp: UdpSocket,
    tcp: TcpListener,
}

impl Server {
    pub fn bind(address: IpAddr) -> Result<Self> {
        let bind = || {
            let (udp, tcp) = (UdpSocket::bind((address, PORT))?, TcpListener::bind((address, PORT))?);
            udp.set_nonblocking(true)?;
            tcp.set_nonblocking(true)?;
            io::Result::Ok(Self { udp, tcp })
        };
        bind().with_context(|| format!("cannot serve DNS on {address}"))
    }

    /// Serves for ever, forwarding from the calling thread's network namespace.
    pub fn spawn(self, source: impl Source) -> Result<()> {
        let (runtime, source) = (event_loop()?, Arc::new(source));
        let entered = runtime.enter();
        let udp = tokio::net::UdpSocket::from_std(self.udp)?;
        let tcp = tokio::net::TcpListener::from_std(self.tcp)?;
        drop(entered);
        runtime.spawn(serve_datagrams(Arc::new(udp), Arc::clone(&source)));
        let serve = move || runtime.block_on(serve_streams(async || Ok(tcp.accept().await?.0), source));
        std::thread::Builder::new().spawn(serve).context("cannot start the resolver")?;
        Ok(())
    }
}

/// Resolves for an engine's nodes, from a container on the host's network.
pub fn serve_host() -> Result<()> {
    event_loop()?.block_on(async {
        // The socket of an earlier run stays behind.
        let _ = std::fs::remove_file(layout::HOST_RESOLVER_SOCKET);
        let listener = tokio::net::UnixListener::bind(layout::HOST_RESOLVER_SOCKET)?;
        // The host's resolv.conf is often a link to elsewhere on the host.
        std::os::unix::fs::chroot(layout::HOST_ROOT).context("cannot enter the host's files")?;
        serve_streams(async || Ok(listener.accept().await?.0), Arc::new(Host::new(|_| None))).await;
        Ok(())
    })
}

/// Succeeds as soon as `server` knows `name`, and gives up after two seconds.
pub fn expect_answer(server: IpAddr, name: &str) -> Result<()> {
    let server = SocketAddr::new(server, PORT);
    let kind = if server.is_ipv4() { TYPE::A } else { TYPE::AAAA };
    let mut query = Packet::new_query(1);
    query.questions.push(Question::new(Name::new(name)?, kind.into(), CLASS::IN.into(), false));
    let query = query.build_bytes_vec()?;
    let attempt = || {
        let socket = connect_udp(server)?;
        socket.set_read_timeout(Some(Duration::from_millis(300)))?;
        socket.send(&query)?;
        let mut reply = vec![0; LARGEST_DATAGRAM];
        let length = socket.recv(&mut reply)?;
        let reply = Packet::parse(&reply[..length])?;
        ensure!(!reply.answers.is_empty(), "the answer was {:?}", reply.rcode());
        Ok(())
    };
    Wait::new(&Silent, Duration::from_secs(2)).until(&format!("{server} to resolve {name}"), attempt)
}

/// A query beyond the quota is dropped, and its client asks again.
async fn serve_datagrams(socket: Arc<tokio::net::UdpSocket>, source: Arc<impl Source>) {
    let (quota, mut datagram) = (Quota::for_datagrams(), vec![0; LARGEST_DATAGRAM]);
    loop {
        let Ok((length, client)) = socket.recv_from(&mut datagram).await else {
            tokio::time::sleep(AFTER_FAILURE).await;
            continue;
        };
        let Some(permit) = quota.take() else { continue };
        let (bytes, socket, source) = (datagram[..length].to_vec(), Arc::clone(&socket), Arc::clone(&source));
        tokio::spawn(async move {
            let _permit = permit;
            let query = Query::parse(&bytes)?;
            let reply = query.fit_datagram(answer(&query, &*source).await?)?;
            socket.send_to(&reply, client).await.ok()
        });
    }
}

async fn serve_streams<Stream>(accept: impl AsyncFn() -> io::Result<Stream>, source: Arc<impl Source>)
where
    Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let quota = Quota::for_datagrams();
    loop {
        let Ok(mut client) = accept().await else {
            tokio::time::sleep(AFTER_FAILURE).await;
            continue;
        };
        let Some(permit) = quota.take() else { continue };
        let source = Arc::clone(&source);
        tokio::spawn(async move {
            let _permit = permit;
            while let Ok(Some(())) =
                tokio::time::timeout(IDLE_CONNECTION, answer_one(&mut client, &*source)).await
            {}
        });
    }
}

async fn answer_one(client: &mut (impl AsyncRead + AsyncWrite + Unpin), source: &impl Source) -> Option<()> {
    let bytes = message::read_frame(client).await.ok()?;
    let reply = answer(&Query::parse(&bytes)?, source).await?;
    message::write_frame(client, &reply).await.ok()
}

async fn answer(query: &Query<'_>, source: &impl Source) -> Option<Vec<u8>> {
    let addresses = source.local(&query.name);
    if !addresses.is_empty() && query.is_for_addresses() {
        return query.reply_with(&addresses);
    }
    match source.forward(query).await {
        Some(reply) if addresses.is_empty() || Outcome::of(&reply).name_exists() => Some(reply),
        None if addresses.is_empty() => query.failure(),
        _ => query.reply_with(&addresses),
    }
}
