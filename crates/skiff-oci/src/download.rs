//! Downloads that are checked, tried again, and resumed where they broke.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::StatusCode;
use http::header::RANGE;
use reqwest::RequestBuilder;
use url::Url;

use crate::Digest;
use crate::digest::Hasher;
pub use crate::digest::Mismatch;
use crate::http::{Client, Response, Route, Status, Trust, client, redacted};

/// How many attempts in a row may bring nothing new.
const ATTEMPTS: u32 = 3;
const PAUSE: Duration = Duration::from_millis(300);

/// What is known about a download beforehand.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    /// None for contents that the caller checks in another way.
    pub digest: Option<&'a Digest>,
    /// The most bytes that it may have.
    pub limit: u64,
}

/// Fetches files over HTTP.
pub struct Downloader(Client);

impl Downloader {
    pub fn new(route: &Route) -> Result<Self> {
        client(Duration::from_secs(20), &Trust::default(), route).map(Self)
    }

    /// As [`download`], for the file at `url`.
    pub async fn fetch(
        &self,
        url: &Url,
        expected: Expected<'_>,
        to: impl Write,
        progress: &dyn Fn(u64),
    ) -> Result<()> {
        let request = async |offset| {
            let response = starting_at(self.0.get(url.clone()), offset).send().await;
            let response = response.map_err(reqwest::Error::without_url)?;
            ensure!(response.status().is_success(), Status(response.status()));
            Ok(response)
        };
        download(request, expected, to, progress)
            .await
            .with_context(|| format!("cannot download {}", redacted(url)))
    }
}

pub(crate) fn starting_at(request: RequestBuilder, offset: u64) -> RequestBuilder {
    if offset == 0 { request } else { request.header(RANGE, format!("bytes={offset}-")) }
}

/// Writes to `to` what `request` answers, given the offset to start at. What was written is not to be used unless
/// this succeeds. `progress` hears the size of each new piece.
pub async fn download(
    request: impl AsyncFn(u64) -> Result<Response>,
    expected: Expected<'_>,
    mut to: impl Write,
    progress: &dyn Fn(u64),
) -> Result<()> {
    let mut hasher = Hasher::new();
    let mut failures = 0;
    loop {
        let before = hasher.size;
        let attempt = async {
            let mut response = request(before).await?;
            // A server that knows no ranges sends the beginning again.
            let mut known = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { before };
            let broke = |hasher: &Hasher| format!("the transfer broke after {} bytes", hasher.size);
            while let Some(chunk) = response.chunk().await.with_context(|| broke(&hasher))? {
                let skipped = known.min(chunk.len() as u64);
                known -= skipped;
                let new = &chunk[skipped as usize..];
                hasher.update(new);
                ensure!(
                    hasher.size <= expected.limit,
                    "it has more than the expected {} bytes",
                    expected.limit
                );
                to.write_all(new)?;
                progress(new.len() as u64);
            }
            anyhow::Ok(())
        };
        let Err(error) = attempt.await else { break };
        failures = if hasher.size > before { 1 } else { failures + 1 };
        if failures == ATTEMPTS || !is_transient(&error) {
            return Err(error);
        }
        tokio::time::sleep(PAUSE * failures).await;
    }
    to.flush()?;
    Ok(expected.digest.map_or(Ok(()), |digest| hasher.verify(digest))?)
}

fn is_transient(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Status(StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)) => true,
        Some(Status(status)) => status.is_server_error(),
        None => error.is::<reqwest::Error>(),
    }
}

pub(crate) async fn read_limited(mut response: Response, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend_from_slice(&chunk);
        ensure!(bytes.len() as u64 <= limit, "the answer has more than {limit} bytes");
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read};
    use std::net::{TcpListener, TcpStream};

    use skiff_process::Silent;

    use super::*;
    use crate::http::block_on;

    const WHOLE: &str = "200 OK\r\nContent-Length: 10\r\n\r\n0123456789";
    const BROKEN: &str = "200 OK\r\nContent-Length: 10\r\n\r\n0123";

    /// Answers one request, and returns its head.
    fn answer(mut stream: TcpStream, response: &str) -> String {
        let lines = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = lines.collect::<Vec<_>>().join("\n");
        stream.write_all(format!("HTTP/1.1 {response}").as_bytes()).unwrap();
        head
    }

    fn fetch(url: &str, route: &Route) -> Result<Vec<u8>> {
        let (mut bytes, digest) = (Vec::new(), Digest::of(b"0123456789"));
        let expected = Expected { digest: Some(&digest), limit: 10 };
        block_on(&Silent, Downloader::new(route)?.fetch(&url.parse()?, expected, &mut bytes, &|_| ()))?;
        Ok(bytes)
    }

    /// The outcome of a download that gets `responses`, and the heads of its requests.
    fn served(responses: &'static [&str]) -> (Result<Vec<u8>>, Vec<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/file", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            responses.iter().map(|response| answer(listener.accept().unwrap().0, response)).collect()
        });
        (fetch(&url, &Route::Direct), server.join().unwrap())
    }

    #[test]
    fn a_broken_download_is_resumed_whether_or_not_the_server_knows_ranges() {
        let (bytes, requests) = served(&[BROKEN, "206 Partial Content\r\nContent-Length: 6\r\n\r\n456789"]);
        assert_eq!(bytes.unwrap(), b"0123456789");
        assert!(requests[1].contains("range: bytes=4-"), "{requests:?}");
        assert_eq!(
            served(&[BROKEN, "503 Busy\r\nConnection: close\r\n\r\n", WHOLE]).0.unwrap(),
            b"0123456789"
        );
    }

    #[test]
    fn wrong_or_endless_contents_are_refused() {
        assert!(served(&["200 OK\r\n\r\n9876543210"]).0.unwrap_err().is::<Mismatch>());
        let error = served(&["200 OK\r\n\r\n0123456789 and more"]).0.unwrap_err();
        assert!(format!("{error:#}").contains("more than the expected 10 bytes"), "{error:#}");
    }

    #[test]
    fn a_socks_proxy_is_asked_for_the_host_by_name() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let route = Route::Proxy(format!("socks5h://{}", listener.local_addr().unwrap()));
        let proxy = std::thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            let mut connect = [0; 5 + "mirror.test".len() + 2];
            stream.read_exact(&mut [0; 3]).unwrap();
            stream.write_all(&[5, 0]).unwrap();
            stream.read_exact(&mut connect).unwrap();
            stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
            answer(stream, WHOLE);
            connect
        });
        assert_eq!(fetch("http://mirror.test/file", &route).unwrap(), b"0123456789");
        assert_eq!(&proxy.join().unwrap()[5..], b"mirror.test\0\x50");
    }
}
