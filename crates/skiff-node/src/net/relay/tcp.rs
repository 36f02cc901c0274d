//! Accepts TCP connections, dials their target and copies between the two.

use std::io;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::sync::Semaphore;

use crate::net::limits::Quota;
use crate::net::{event_loop, in_background};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long to leave a listener alone after a failure, most likely a lack of descriptors.
const AFTER_FAILURE: Duration = Duration::from_millis(50);
const BUFFER_SIZE: usize = 32 << 10;
/// The most connections that [`accept_each`] has open.
const MOST_THREADS: usize = 256;

pub fn dial(target: &str) -> io::Result<TcpStream> {
    dial_within(target, CONNECT_TIMEOUT)
}

/// Whether a server on this machine, or in another node, has opened its port.
pub fn listens(server: &str) -> bool {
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

/// Accepts connections until the listener is shut down, and handles each on its own thread. One too many is closed.
pub fn accept_each(listener: &TcpListener, handle: impl Fn(TcpStream) + Send + Sync + 'static) {
    let (handle, threads) = (Arc::new(handle), Arc::new(Semaphore::new(MOST_THREADS)));
    loop {
        match listener.accept() {
            Ok((client, _)) => {
                let Ok(permit) = Arc::clone(&threads).try_acquire_owned() else { continue };
                let handle = Arc::clone(&handle);
                in_background(move || {
                    handle(client);
                    drop(permit);
                });
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => std::thread::sleep(AFTER_FAILURE),
        }
    }
}

/// Relays each connection to what `dial`, which may block, returns, until the listener is shut down.
pub fn serve_tcp(listener: &TcpListener, dial: impl Fn() -> io::Result<TcpStream> + Send + Sync + 'static) {
    let dial = Arc::new(dial);
    let served = serve(listener, || {
        let dial = Arc::clone(&dial);
        async move {
            let server = tokio::task::spawn_blocking(move || dial()).await??;
            server.set_nonblocking(true)?;
            tokio::net::TcpStream::from_std(server)
        }
    });
    served.unwrap_or_else(|error| eprintln!("cannot relay connections: {error}"));
}

pub fn serve_target(listener: &TcpListener, target: &str) -> io::Result<()> {
    serve(listener, || connect(target.to_owned()))
}

async fn connect(target: String) -> io::Result<tokio::net::TcpStream> {
    let mut last = Err(io::Error::other(format!("{target} has no address")));
    for address in tokio::net::lookup_host(&target).await? {
        let attempt = tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::TcpStream::connect(address));
        last = attempt.await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        if last.is_ok() {
            break;
        }
    }
    last
}

/// Returns when the listener is shut down. The connections that are open then go on until they end.
fn serve<Dialing>(listener: &TcpListener, dial: impl Fn() -> Dialing) -> io::Result<()>
where
    Dialing: Future<Output = io::Result<tokio::net::TcpStream>> + Send + 'static,
{
    let (runtime, quota) = (event_loop()?, Quota::for_connections());
    listener.set_nonblocking(true)?;
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener.try_clone()?)?;
        loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    let Some(permit) = quota.take() else { continue };
                    let server = dial();
                    tokio::spawn(async move {
                        let _permit = permit;
                        join(client, server.await?).await
                    });
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => return io::Result::Ok(()),
                Err(_) => tokio::time::sleep(AFTER_FAILURE).await,
            }
        }
    })?;
    if !quota.is_unused() {
        in_background(move || runtime.block_on(quota.until_unused()));
    }
    Ok(())
}

/// Copies both ways until both ends have finished.
async fn join(mut client: tokio::net::TcpStream, mut server: tokio::net::TcpStream) -> io::Result<()> {
    for stream in [&client, &server] {
        stream.set_nodelay(true)?;
        // A node that is killed sends no reset; probes notice within ten seconds.
        sockopt::set_socket_keepalive(stream, true)?;
        sockopt::set_tcp_keepidle(stream, Duration::from_secs(4))?;
        sockopt::set_tcp_keepintvl(stream, Duration::from_secs(2))?;
        sockopt::set_tcp_keepcnt(stream, 3)?;
    }
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_SIZE, BUFFER_SIZE).await?;
    Ok(())
}
