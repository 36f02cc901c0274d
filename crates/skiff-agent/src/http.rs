//! What the agent's two small API servers share.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

const LONGEST_HEAD: u64 = 256 * 1024;
const MOST_HEADERS: usize = 256;

/// An HTTP status and a body.
pub type Answer = (u16, Value);

/// The method and the target.
pub fn read_request(stream: &mut impl BufRead) -> Result<(String, String)> {
    let (mut head, mut limited) = (Vec::new(), stream.take(LONGEST_HEAD));
    while !head.ends_with(b"\r\n\r\n") {
        ensure!(limited.read_until(b'\n', &mut head)? > 0, "the request is cut short");
    }
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head)?;
    let (method, target) = request.method.zip(request.path).context("the request is empty")?;
    Ok((method.to_owned(), target.to_owned()))
}

/// The value of a query parameter, or nothing.
pub fn parameter(query: &str, key: &str) -> String {
    let value =
        query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('=')).unwrap_or_default();
    percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned()
}

pub fn refusal(code: u16, reason: &str, message: &str) -> Answer {
    let status = json!({
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    });
    (code, status)
}
