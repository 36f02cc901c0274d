//! What the agent's two small API servers share: hyper, with limits.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::core::Status;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

use crate::task::Task;

const LONGEST_HEAD: usize = 256 * 1024;
const MOST_HEADERS: usize = 256;
/// One more is closed at once.
const MOST_CONNECTIONS: usize = 256;
/// How long to leave a listener alone after a failure, most likely a lack of descriptors.
const AFTER_FAILURE: Duration = Duration::from_millis(50);

pub type Body = UnsyncBoxBody<Bytes, Infallible>;
pub type Response = hyper::Response<Body>;

pub async fn listen(port: u16) -> Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    listener.with_context(|| format!("cannot listen on port {port}; stop what uses it"))
}

/// Hands each connection to `handle`. Dropping the task closes them all. A client that takes no data for `limit` is
/// cut off.
pub fn accept(
    listener: TcpListener,
    limit: Duration,
    handle: impl Fn(TcpStream) -> LocalBoxFuture<'static, Result<()>> + 'static,
) -> Task {
    let prepare = move |client: &TcpStream| -> Result<()> {
        client.set_nodelay(true)?;
        Ok(rustix::net::sockopt::set_tcp_user_timeout(client, limit.as_millis().try_into()?)?)
    };
    Task::spawn(async move {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((client, _)) if connections.len() < MOST_CONNECTIONS && prepare(&client).is_ok() => {
                        connections.push(std::panic::AssertUnwindSafe(handle(client)).catch_unwind());
                    }
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(AFTER_FAILURE).await,
                },
                // A client that misbehaves or goes away concerns nobody else.
                Some(_) = connections.next() => {}
            }
        }
    })
}

/// Answers the requests on one connection. The client has `limit` to send the head of each. Bodies are not read.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    limit: Duration,
    answer: impl AsyncFn(Request<Incoming>) -> Response,
) -> Result<()> {
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(limit);
    server.max_header_size(LONGEST_HEAD).max_headers(MOST_HEADERS);
    let service = service_fn(|request| answer(request).map(Ok::<_, Infallible>));
    Ok(server.serve_connection(TokioIo::new(stream), service).await?)
}

/// The value of a query parameter, or nothing.
pub fn parameter(uri: &Uri, key: &str) -> String {
    let mut pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    pairs.find(|(name, _)| name == key).map(|(_, value)| value.into_owned()).unwrap_or_default()
}

/// A successful answer with a body of JSON.
pub fn ok(body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub fn json(body: &impl Serialize) -> Response {
    match serde_json::to_vec(body) {
        Ok(bytes) => ok(Full::from(bytes).boxed_unsync()),
        Err(error) => refusal(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", &error.to_string()),
    }
}

/// A Status object, as the API server answers with.
pub fn refusal(code: StatusCode, reason: &str, message: &str) -> Response {
    let mut status = serde_json::json!(Status::failure(message, reason).with_code(code.as_u16()));
    (status["apiVersion"], status["kind"]) = ("v1".into(), "Status".into());
    let mut response = ok(Full::from(status.to_string()).boxed_unsync());
    *response.status_mut() = code;
    response
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// All that a server with this time limit sends after `request`.
    fn exchange(request: &str, limit: Duration) -> String {
        crate::runtime().unwrap().block_on(async {
            let (mut client, stream) = tokio::io::duplex(1 << 20);
            client.write_all(request.as_bytes()).await.unwrap();
            let _ = serve(stream, limit, async |request| json(&parameter(request.uri(), "a"))).await;
            let mut answer = String::new();
            client.read_to_string(&mut answer).await.unwrap();
            answer
        })
    }

    #[test]
    fn a_head_that_is_too_long_or_never_ends_is_refused() {
        let with = |headers: &str| {
            exchange(
                &format!("GET /?a=b+%3D HTTP/1.1\r\nConnection: close\r\n{headers}\r\n"),
                Duration::from_secs(600),
            )
        };
        assert!(with("").ends_with("\"b =\""));
        assert!(with(&"A: b\r\n".repeat(MOST_HEADERS)).starts_with("HTTP/1.1 431"));
        assert!(with(&format!("A: {}\r\n", "b".repeat(LONGEST_HEAD))).starts_with("HTTP/1.1 431"));
        assert!(!exchange("GET / HTTP/1.1\r\n", Duration::from_millis(10)).contains("200 OK"));
    }
}
