//! What the API server answers when it refuses a request.

use std::fmt;

/// A refusal by the API server. It travels inside an `anyhow::Error`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApiError {
    /// The HTTP status.
    pub code: u16,
    /// Such as `AlreadyExists`; empty when the answer was not a Status object.
    pub reason: String,
    pub message: String,
}

impl ApiError {
    pub const FORBIDDEN: u16 = 403;
    pub const NOT_FOUND: u16 = 404;
    pub const CONFLICT: u16 = 409;
    pub const INVALID: u16 = 422;
    pub const TOO_MANY_REQUESTS: u16 = 429;

    /// The refusal inside `error`, if there is one.
    pub fn find(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref()
    }

    /// Whether `error` is a refusal with this HTTP status.
    pub fn has_code(error: &anyhow::Error, code: u16) -> bool {
        Self::find(error).is_some_and(|refusal| refusal.code == code)
    }

    /// `result`, with a refusal of this HTTP status turned into `None`.
    pub fn allow<T>(code: u16, result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
        match result {
            Err(error) if Self::has_code(&error, code) => Ok(None),
            other => other.map(Some),
        }
    }
}

impl From<kube::core::Status> for ApiError {
    fn from(status: kube::core::Status) -> Self {
        Self { code: status.code, reason: status.reason, message: status.message.trim().to_owned() }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (HTTP {})", self.message, self.code)
    }
}

impl std::error::Error for ApiError {}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(code: u16) -> anyhow::Result<()> {
        Err(ApiError { code, reason: String::new(), message: String::new() }.into())
    }

    #[test]
    fn a_status_is_found_under_context() {
        let error = refused(409).unwrap_err().context("one").context("two");
        assert!(ApiError::has_code(&error, ApiError::CONFLICT));
    }

    #[test]
    fn only_the_named_refusal_is_allowed() {
        assert_eq!(ApiError::allow(404, refused(404)).unwrap(), None);
        assert!(ApiError::allow(404, refused(403)).is_err());
        assert_eq!(ApiError::allow(404, Ok(7)).unwrap(), Some(7));
    }
}
