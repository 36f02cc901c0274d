//! The little HTTP that containerd speaks to a registry.

use std::io::{self, BufRead, Read, Write};

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

use crate::Reference;

const HEAD_LIMIT: u64 = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Manifest,
    Blob,
}

/// A request for a manifest or a blob.
#[derive(Debug)]
pub struct Request {
    pub kind: Kind,
    /// A blob is named by the reference's digest.
    pub reference: Reference,
    pub wants_body: bool,
    /// Where to resume a download that broke.
    pub offset: u64,
}

impl Request {
    /// Reads one request; none if it asks for anything else.
    pub fn read(from: impl BufRead) -> Result<Option<Self>> {
        let mut head = Vec::new();
        let mut from = from.take(HEAD_LIMIT);
        while !head.ends_with(b"\r\n\r\n") {
            ensure!(from.read_until(b'\n', &mut head)? > 0, "the request is cut short");
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head)?;
        let method = parsed.method.context("the request has no method")?;
        let range = parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case("range"));
        let offset = range.and_then(|range| {
            str::from_utf8(range.value).ok()?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
        });
        let target = parsed.path.and_then(parse_target).filter(|_| ["GET", "HEAD"].contains(&method));
        Ok(target.map(|(kind, reference)| Self {
            kind,
            reference,
            wants_body: method == "GET",
            offset: offset.unwrap_or(0),
        }))
    }
}

/// Understands `/v2/<repository>/manifests|blobs/<tag or digest>?ns=<registry>`.
fn parse_target(target: &str) -> Option<(Kind, Reference)> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let registry = query.split('&').find_map(|pair| pair.strip_prefix("ns=")).unwrap_or("localhost");
    let registry = percent_decode_str(registry).decode_utf8().ok()?;
    let (rest, selector) = path.strip_prefix("/v2/")?.rsplit_once('/')?;
    let by_digest = selector.contains(':');
    let (repository, kind) = match rest.rsplit_once('/')? {
        (repository, "manifests") => (repository, Kind::Manifest),
        (repository, "blobs") if by_digest => (repository, Kind::Blob),
        _ => return None,
    };
    let separator = if by_digest { '@' } else { ':' };
    let reference: Reference = format!("{registry}/{repository}{separator}{selector}").parse().ok()?;
    (reference.registry == registry).then_some((kind, reference))
}

/// What a successful answer says about its body.
pub struct Found<'a> {
    pub media_type: &'a str,
    pub digest: &'a crate::Digest,
    pub size: u64,
}

impl Found<'_> {
    /// Writes the head of an answer whose body starts at `offset`.
    pub fn write_head(&self, offset: u64, to: &mut dyn Write) -> io::Result<()> {
        let Self { media_type, digest, size } = self;
        let status = match offset {
            0 => "200 OK".to_owned(),
            _ => format!("206 Partial Content\r\nContent-Range: bytes {offset}-{}/{size}", size - 1),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {media_type}\r\nContent-Length: {}\r\n\
             Docker-Content-Digest: {digest}\r\nConnection: close\r\n\r\n",
            size - offset
        );
        to.write_all(head.as_bytes())
    }

    pub fn send(&self, request: &Request, mut body: impl Read, to: &mut dyn Write) -> Result<()> {
        let offset = if request.offset < self.size { request.offset } else { 0 };
        self.write_head(offset, to)?;
        if request.wants_body {
            io::copy(&mut body.by_ref().take(offset), &mut io::sink())?;
            io::copy(&mut io::BufReader::with_capacity(1 << 18, body), to)?;
        }
        Ok(())
    }
}

pub fn send_redirect(location: &str, to: &mut dyn Write) -> Result<()> {
    let fields = format!("Location: {location}\r\nContent-Length: 0\r\nConnection: close");
    Ok(to.write_all(format!("HTTP/1.1 307 Temporary Redirect\r\n{fields}\r\n\r\n").as_bytes())?)
}

/// The one answer after which containerd goes on to the next host without a complaint.
pub fn send_not_found(to: &mut dyn Write) -> Result<()> {
    Ok(to.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(head: &str) -> Option<Request> {
        Request::read(format!("{head}\r\n\r\n").as_bytes()).ok().flatten()
    }

    #[test]
    fn a_mirrored_request_names_its_registry() {
        let request =
            read("HEAD /v2/team/blobs/manifests/1.0?ns=example.com%3A5000 HTTP/1.1\r\nRange: bytes=7-")
                .unwrap();
        assert_eq!(request.reference.to_string(), "example.com:5000/team/blobs:1.0");
        assert_eq!((request.kind, request.wants_body, request.offset), (Kind::Manifest, false, 7));
        let by_address = read("GET /v2/app/manifests/1?ns=%5bfd00%3a%3a1%5d%3a5000 HTTP/1.1").unwrap();
        assert_eq!(by_address.reference.registry, "[fd00::1]:5000");
        assert!(read("PUT /v2/app/manifests/1.0 HTTP/1.1").is_none());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_request_names_a_path_outside_a_repository(path in r"(a|\.\.|%2e|é|/){1,6}", ns in "[a./:]{0,5}") {
            if let Some(request) = read(&format!("GET /v2/{path}/manifests/1?ns={ns} HTTP/1.1")) {
                prop_assert!(request.reference.repository.split('/').all(|part| part.starts_with('a')));
                prop_assert_eq!(request.reference.registry, ns);
            }
        }
    }
}
