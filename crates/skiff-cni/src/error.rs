//! Errors as the CNI specification reports them.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::NEWEST_VERSION;

pub const INCOMPATIBLE_VERSION: u64 = 1;
pub const UNKNOWN_CONTAINER: u64 = 3;
pub const BAD_ENVIRONMENT: u64 = 4;
pub const UNDECODABLE: u64 = 6;
pub const BAD_CONFIG: u64 = 7;
pub const TRY_AGAIN: u64 = 11;
pub const NOT_AVAILABLE: u64 = 50;
pub const INTERNAL: u64 = 999;

/// Gives a code to the `anyhow::Error` that it travels in, as its cause or as context.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CniError {
    code: u64,
    message: String,
}

impl CniError {
    pub fn new(code: u64, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

pub fn to_json(error: &anyhow::Error) -> Value {
    let code = error.downcast_ref::<CniError>().map_or(INTERNAL, |error| error.code);
    json!({"cniVersion": NEWEST_VERSION, "code": code, "msg": format!("{error:#}")})
}

/// Does all of the work behind `results`, and reports the failures together.
pub fn gather(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let failures: Vec<_> =
        results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    if failures.is_empty() { Ok(()) } else { bail!(failures.join("; ")) }
}
