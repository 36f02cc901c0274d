//! Relays TCP connections and UDP datagrams.
//!
//! A relay dials from the network namespace of the thread that runs it, wherever its listener was bound.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{
    IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket,
};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags};
use rustix::net::sockopt;
use skiff_spec::plan::Protocol;

use super::in_background;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a UDP client's flow outlives its last answer.
const FLOW_TIMEOUT: Duration = Duration::from_secs(120);

pub enum Listener {
    Tcp(TcpListener),
    Udp(Arc<UdpSocket>),
}

impl Listener {
    pub fn bind(protocol: Protocol, address: SocketAddr) -> io::Result<Self> {
        match protocol {
            Protocol::Tcp => TcpListener::bind(address).map(Self::Tcp),
            Protocol::Udp => UdpSocket::bind(address).map(|socket| Self::Udp(Arc::new(socket))),
            Protocol::Sctp => Err(io::Error::new(io::ErrorKind::Unsupported, "SCTP cannot be relayed")),
        }
    }

    /// As [`Listener::bind`], but `::` leaves the same port of `0.0.0.0` to another listener, as engines do.
    pub fn bind_one_family(protocol: Protocol, address: SocketAddr) -> io::Result<Self> {
        use rustix::net::{AddressFamily, SocketFlags, SocketType};
        let kind = match protocol {
            Protocol::Tcp if address.is_ipv6() => SocketType::STREAM,
            Protocol::Udp if address.is_ipv6() => SocketType::DGRAM,
            _ => return Self::bind(protocol, address),
        };
        let socket = rustix::net::socket_with(AddressFamily::INET6, kind, SocketFlags::CLOEXEC, None)?;
        sockopt::set_ipv6_v6only(&socket, true)?;
        sockopt::set_socket_reuseaddr(&socket, protocol == Protocol::Tcp)?;
        rustix::net::bind(&socket, &address)?;
        if protocol == Protocol::Udp {
            return Ok(Self::Udp(Arc::new(socket.into())));
        }
        rustix::net::listen(&socket, 128)?;
        Ok(Self::Tcp(socket.into()))
    }

    pub fn port(&self) -> io::Result<u16> {
        let address = match self {
            Self::Tcp(listener) => listener.local_addr(),
            Self::Udp(socket) => socket.local_addr(),
        };
        Ok(address?.port())
    }

    /// Relays to `target`, a `host:port`, until [`Listener::close`].
    pub fn serve(&self, target: &str) {
        match self {
            Self::Tcp(listener) => {
                let target = target.to_owned();
                serve_tcp(listener, move || dial(&target));
            }
            Self::Udp(socket) => serve_udp(socket, target),
        }
    }

    pub fn close(&self) {
        // An unconnected UDP socket reports an error here, and still wakes its reader.
        let _ = match self {
            Self::Tcp(listener) => rustix::net::shutdown(listener, rustix::net::Shutdown::Both),
            Self::Udp(socket) => rustix::net::shutdown(socket, rustix::net::Shutdown::Both),
        };
    }
}

/// Runs `skiff node forward`. `listen` is a port, or an address and a port.
pub(crate) fn forward(protocol: &str, listen: &str, target: &str) -> Result<()> {
    let protocol = match protocol {
        "tcp" => Protocol::Tcp,
        "udp" => Protocol::Udp,
        other => bail!("cannot forward {other:?}; only tcp and udp"),
    };
    // As a container's first process, this one would otherwise ignore the signal.
    signal_hook::flag::register_conditional_shutdown(signal_hook::consts::SIGTERM, 0, Arc::new(true.into()))?;
    let listener = match listen.parse::<u16>() {
        Ok(port) => on_every_address(|address| Listener::bind(protocol, (address, port).into())),
        Err(_) => Listener::bind(protocol, listen.parse()?),
    };
    listener.with_context(|| format!("cannot listen on {listen}"))?.serve(target);
    Ok(())
}

/// Binds the wildcard address of both families, or of IPv4 where there is no IPv6.
pub(crate) fn on_every_address<T>(bind: impl Fn(IpAddr) -> io::Result<T>) -> io::Result<T> {
    bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into()))
}

pub(crate) fn dial(target: &str) -> io::Result<TcpStream> {
    dial_within(target, CONNECT_TIMEOUT)
}

/// Whether a server on this machine, or in another node, has opened its port.
pub(crate) fn listens(server: &str) -> bool {
    dial_within(server, Duration::from_millis(200)).is_ok()
}

/// Gives each address of `target` this long.
fn dial_within(target: &str, limit: Duration) -> io::Result<TcpStream> {
    let mut last = Err(io::Error::other(format!("{target} has no address")));
    for address in target.to_socket_addrs()? {
        last = TcpStream::connect_timeout(&address, limit);
        if last.is_ok() {
            break;
        }
    }
    last
}

/// Accepts connections until the listener is shut down, and handles each on its own thread.
pub fn accept_each(listener: &TcpListener, handle: impl Fn(TcpStream) + Send + Sync + 'static) {
    let handle = Arc::new(handle);
    loop {
        match listener.accept() {
            Ok((client, _)) => {
                let handle = Arc::clone(&handle);
                in_background(move || handle(client));
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            // Out of descriptors, most likely; some will be freed.
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

pub(crate) fn serve_tcp(
    listener: &TcpListener,
    dial: impl Fn() -> io::Result<TcpStream> + Send + Sync + 'static,
) {
    accept_each(listener, move |client| drop(dial().and_then(|server| join(&client, &server))));
}

/// Copies both ways until both ends have finished.
fn join(client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    for stream in [client, server] {
        stream.set_nodelay(true)?;
        // A node that is killed sends no reset; probes notice within ten seconds.
        sockopt::set_socket_keepalive(stream, true)?;
        sockopt::set_tcp_keepidle(stream, Duration::from_secs(4))?;
        sockopt::set_tcp_keepintvl(stream, Duration::from_secs(2))?;
        sockopt::set_tcp_keepcnt(stream, 3)?;
    }
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, || pump(client, server))?;
        pump(server, client);
        Ok(())
    })
}

fn pump(mut from: &TcpStream, mut to: &TcpStream) {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return drop(to.shutdown(Shutdown::Write)),
            Ok(length) if to.write_all(&buffer[..length]).is_ok() => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => return [from, to].iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both))),
        }
    }
}

pub(crate) fn connect_udp(target: impl ToSocketAddrs) -> io::Result<UdpSocket> {
    // UDP cannot try one address after another, and a node on an engine may serve only the IPv4 one of its two.
    let address = target.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(address)?;
    Ok(socket)
}

fn serve_udp(listener: &Arc<UdpSocket>, target: &str) {
    let mut flows: HashMap<SocketAddr, Weak<UdpSocket>> = HashMap::new();
    let mut datagram = vec![0; usize::from(u16::MAX)];
    while is_open(listener) {
        let Ok((length, client)) = listener.recv_from(&mut datagram) else { continue };
        let flow = flows.get(&client).and_then(Weak::upgrade).or_else(|| {
            let flow = Arc::new(connect_udp(target).ok()?);
            flows.retain(|_, flow| flow.strong_count() > 0);
            flows.insert(client, Arc::downgrade(&flow));
            let (answers, listener) = (Arc::clone(&flow), Arc::downgrade(listener));
            in_background(move || drop(return_answers(&answers, &listener, client)));
            Some(flow)
        });
        let _ = flow.map(|flow| flow.send(&datagram[..length]));
    }
}

/// Waits for a datagram; false if the socket was shut down instead.
fn is_open(socket: &UdpSocket) -> bool {
    let mut poll = [PollFd::new(socket, PollFlags::IN)];
    let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut poll, None));
    !poll[0].revents().contains(PollFlags::HUP)
}

fn return_answers(flow: &UdpSocket, listener: &Weak<UdpSocket>, client: SocketAddr) -> io::Result<()> {
    flow.set_read_timeout(Some(FLOW_TIMEOUT))?;
    let mut datagram = vec![0; usize::from(u16::MAX)];
    loop {
        let length = flow.recv(&mut datagram)?;
        let Some(listener) = listener.upgrade() else { return Ok(()) };
        listener.send_to(&datagram[..length], client)?;
    }
}
