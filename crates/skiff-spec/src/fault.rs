//! An error whose root cause is known.

use std::fmt;

use crate::Cause;

/// A failure with an id from the catalogue of causes.
///
/// It travels inside an `anyhow::Error`; the command line finds it there and adds the catalogue's advice.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Fault {
    pub cause: Cause,
    /// What is wrong on this host, in plain words.
    pub detail: String,
    /// Log lines or readings that show it.
    pub evidence: Vec<String>,
    /// The fix, where it is more exact than the catalogue's.
    pub fix: Option<String>,
    /// Where the logs were saved.
    #[serde(default)]
    pub logs: Option<std::path::PathBuf>,
}

impl Fault {
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, detail: detail.into(), evidence: Vec::new(), fix: None, logs: None }
    }

    #[must_use]
    pub fn evidence(mut self, line: impl Into<String>) -> Self {
        self.evidence.push(line.into());
        self
    }

    #[must_use]
    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    /// The fault inside `error`, whether it is the source or was attached as context.
    pub fn find(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref().or_else(|| error.chain().find_map(|link| link.downcast_ref()))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Fault {}
