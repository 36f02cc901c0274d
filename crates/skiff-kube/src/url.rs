//! Puts text into API paths and queries.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `text` as one path segment or one query value.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The path under which `api_version`, such as `v1` or `apps/v1`, is served.
pub fn api_root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

/// `path`, which may already have a query, with more parameters.
pub fn with_query(path: &str, parameters: &[(&str, &str)]) -> String {
    parameters.iter().fold(path.to_owned(), |path, (key, value)| {
        let separator = if path.contains('?') { '&' } else { '?' };
        format!("{path}{separator}{key}={}", escape(value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_in_its_place() {
        assert_eq!(escape("a/b?c d"), "a%2Fb%3Fc%20d");
        assert_eq!(with_query("/p", &[("s", "a=b&c"), ("t", "1")]), "/p?s=a%3Db%26c&t=1");
        assert_eq!(with_query("/p?x=1", &[("y", "2")]), "/p?x=1&y=2");
    }
}
