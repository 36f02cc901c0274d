//! Relays UDP. Each client gets a flow: a socket of its own towards the target, on which its answers come back.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::net::{RecvFlags, SendFlags};
use skiff_linux::udp::{self, Ends};
use tokio::io::Interest;
use tokio::task::JoinHandle;

use crate::LARGEST_DATAGRAM;
use crate::limits::{Permit, Quota};

/// How long a flow outlives its last answer.
const FLOW_TIMEOUT: Duration = Duration::from_secs(120);

type Socket = tokio::net::UdpSocket;

struct Flow {
    /// Gone once the task has ended.
    socket: Weak<Socket>,
    task: JoinHandle<io::Result<()>>,
    last_used: Instant,
}

struct Flows<'a> {
    listener: Arc<Socket>,
    target: &'a str,
    open: HashMap<Ends, Flow>,
    quota: Quota,
}

pub fn connect_udp(target: impl ToSocketAddrs) -> io::Result<UdpSocket> {
    // UDP cannot try one address after another, and a node on an engine may serve only the IPv4 one of its two.
    let address = target.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(address)?;
    Ok(socket)
}

fn watch(socket: UdpSocket) -> io::Result<Arc<Socket>> {
    socket.set_nonblocking(true)?;
    udp::enlarge_buffers(&socket)?;
    Socket::from_std(socket).map(Arc::new)
}

/// Returns when the socket is shut down.
pub async fn relay(listener: &UdpSocket, target: &str) -> io::Result<()> {
    let listener = watch(listener.try_clone()?)?;
    let (open, quota) = (HashMap::new(), Quota::for_datagrams());
    let mut flows = Flows { listener: Arc::clone(&listener), target, open, quota };
    let mut datagram = vec![0; LARGEST_DATAGRAM];
    loop {
        if listener.ready(Interest::READABLE).await?.is_read_closed() {
            return Ok(());
        }
        if let Ok((length, ends)) =
            listener.try_io(Interest::READABLE, || udp::receive(&listener, &mut datagram))
        {
            // A datagram that cannot be passed on is lost, as on any network.
            let _ = flows
                .of(ends)
                .await
                .map(|flow| rustix::net::send(flow, &datagram[..length], SendFlags::empty()));
            // Answers get their turn, however fast clients send.
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// The flows' tasks hold the listener's port.
impl Drop for Flows<'_> {
    fn drop(&mut self) {
        self.open.values().for_each(|flow| flow.task.abort());
    }
}

impl Flows<'_> {
    async fn of(&mut self, ends: Ends) -> io::Result<Arc<Socket>> {
        if let Some(flow) = self.open.get_mut(&ends)
            && let Some(socket) = flow.socket.upgrade()
        {
            flow.last_used = Instant::now();
            return Ok(socket);
        }
        self.open.retain(|_, flow| !flow.task.is_finished());
        let permit = self.make_room().await.ok_or(io::ErrorKind::QuotaExceeded)?;
        let socket = watch(connect_udp(self.target)?)?;
        let task =
            tokio::spawn(return_answers(Arc::clone(&socket), Arc::clone(&self.listener), ends, permit));
        self.open.insert(ends, Flow { socket: Arc::downgrade(&socket), task, last_used: Instant::now() });
        Ok(socket)
    }

    /// When there are too many flows, ends the one whose client has been quiet for longest.
    async fn make_room(&mut self) -> Option<Permit> {
        if let Some(permit) = self.quota.take() {
            return Some(permit);
        }
        let quietest = *self.open.iter().min_by_key(|(_, flow)| flow.last_used)?.0;
        let task = self.open.remove(&quietest)?.task;
        task.abort();
        drop(task.await);
        self.quota.take()
    }
}

async fn return_answers(
    flow: Arc<Socket>,
    listener: Arc<Socket>,
    ends: Ends,
    _permit: Permit,
) -> io::Result<()> {
    let pass_one_on = || {
        let mut datagram = [0; LARGEST_DATAGRAM];
        let (length, _) = rustix::net::recv(&flow, &mut datagram[..], RecvFlags::empty())?;
        // A full buffer costs this answer, and not the flow.
        let _ = udp::answer(&listener, &datagram[..length], ends);
        Ok(())
    };
    loop {
        let answer = flow.async_io(Interest::READABLE | Interest::ERROR, pass_one_on);
        tokio::time::timeout(FLOW_TIMEOUT, answer).await??;
    }
}

#[cfg(test)]
mod tests {
    use skiff_spec::plan::Protocol;

    use super::*;
    use crate::relay::Listener;

    /// Asks an echo server through a relay on `wildcard`, at each of `addresses`, from one socket on `client`.
    fn assert_answers_from(wildcard: &str, client: &str, addresses: &[&str]) {
        let echo = UdpSocket::bind("127.0.0.1:0").unwrap();
        let target = echo.local_addr().unwrap().to_string();
        let listener = Arc::new(Listener::bind(Protocol::Udp, wildcard.parse().unwrap()).unwrap());
        let serving = Arc::clone(&listener);
        let relay = std::thread::spawn(move || serving.serve(&target));
        let client = UdpSocket::bind(client).unwrap();
        for socket in [&client, &echo] {
            socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        }
        for address in addresses {
            let asked = SocketAddr::new(address.parse().unwrap(), listener.port().unwrap());
            let mut datagram = [0; 4];
            client.send_to(b"ping", asked).unwrap();
            let (_, flow) = echo.recv_from(&mut datagram).unwrap();
            echo.send_to(b"pong", flow).unwrap();
            assert_eq!((client.recv_from(&mut datagram).unwrap().1, &datagram), (asked, b"pong"));
        }
        listener.close();
        relay.join().unwrap();
    }

    /// The kernel routes a new IPv6 address a moment after it has been added, and drops datagrams until then.
    fn await_route(address: &str) {
        let socket = UdpSocket::bind((address, 0)).unwrap();
        // A connected socket would keep the route that it found first.
        let own = socket.local_addr().unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        let arrives = |_| socket.send_to(b"?", own).and_then(|_| socket.recv(&mut [0])).is_ok();
        assert!((0..300).any(arrives), "no datagram reaches {address}");
    }

    #[test]
    fn an_answer_comes_from_the_address_that_was_asked() {
        let Ok(namespace) = skiff_linux::namespace::new_network() else {
            return eprintln!("this test cannot run, because it may not make a network namespace");
        };
        let in_namespace = || {
            let mut netlink = skiff_linux::netlink::Netlink::open()?;
            let loopback = netlink.link_index("lo")?;
            netlink.set_up(loopback, None)?;
            netlink.add_address(loopback, "fd00::2/128".parse()?)?;
            await_route("fd00::2");
            assert_answers_from("0.0.0.0:0", "127.0.0.1:0", &["127.0.0.2", "127.0.0.3", "127.0.0.1"]);
            assert_answers_from("[::]:0", "127.0.0.1:0", &["127.0.0.2", "127.0.0.1"]);
            assert_answers_from("[::]:0", "[::1]:0", &["fd00::2", "::1"]);
            Ok(())
        };
        skiff_linux::namespace::in_network(&namespace, in_namespace).unwrap();
    }
}
