//! The settings of the host's apt that also hold for skiff's downloads from Debian.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use skiff_oci::http::Route;
use skiff_oci::{tree, variable};

/// By their whole names, in lower case.
#[derive(Default)]
pub struct AptConf(HashMap<String, String>);

impl AptConf {
    /// Reads apt's files in apt's order. Most hosts have none.
    pub fn of_host() -> Result<Self> {
        let folder = Path::new("/etc/apt/apt.conf.d");
        let mut parts = if folder.is_dir() { tree::children(folder)? } else { Vec::new() };
        parts.retain(|file| file.is_file() && file.extension().is_none_or(|ending| ending == "conf"));
        parts.sort();
        let named = variable(&["APT_CONFIG"]).map(PathBuf::from);
        let mut settings = Self::default();
        for file in named.into_iter().chain(parts).chain(["/etc/apt/apt.conf".into()]) {
            match fs_err::read(file) {
                Ok(text) => settings.add(&text),
                // A file with a proxy's password may be for root alone.
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(settings)
    }

    /// Understands `A::B "value";`, `A { B "value"; };` and comments, which may be in any encoding.
    fn add(&mut self, mut text: &[u8]) {
        let (mut scopes, mut name) = (Vec::<String>::new(), String::new());
        while let [first, rest @ ..] = text {
            text = match (first, rest) {
                (b'#', _) | (b'/', [b'/', ..]) => split(rest, "\n").1,
                (b'/', [b'*', ..]) => split(&rest[1..], "*/").1,
                (b'"', _) => {
                    let (value, rest) = split(rest, "\"");
                    if let Ok(value) = str::from_utf8(value) {
                        self.0.insert(scopes.concat() + &name, value.to_owned());
                    }
                    rest
                }
                _ => {
                    match first {
                        b'{' => scopes.push(std::mem::take(&mut name) + "::"),
                        b'}' => _ = scopes.pop(),
                        b';' => name.clear(),
                        _ if first.is_ascii_graphic() => name.push(first.to_ascii_lowercase().into()),
                        _ => {}
                    }
                    rest
                }
            };
        }
    }

    /// False where the host's owner has told apt that its mirror's indexes are old on purpose.
    pub fn checks_expiry(&self) -> bool {
        let is_no =
            |value: &String| ["false", "no", "off", "0"].iter().any(|no| value.eq_ignore_ascii_case(no));
        !self.0.get("acquire::check-valid-until").is_some_and(is_no)
    }

    pub fn route(&self) -> Route {
        let proxies = ["acquire::http::proxy", "acquire::https::proxy"].map(|name| self.0.get(name));
        match proxies.into_iter().flatten().map(String::as_str).find(|proxy| !proxy.is_empty()) {
            None => Route::Environment,
            Some("DIRECT" | "false") => Route::Direct,
            Some(proxy) => Route::Proxy(proxy.to_owned()),
        }
    }
}

/// What comes before and after the first `end`.
fn split<'a>(text: &'a [u8], end: &str) -> (&'a [u8], &'a [u8]) {
    memchr::memmem::find(text, end.as_bytes())
        .map_or((text, &[]), |at| (&text[..at], &text[at + end.len()..]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parsed(text: &str) -> AptConf {
        let mut settings = AptConf::default();
        settings.add(text.as_bytes());
        settings
    }

    #[test]
    fn settings_may_be_nested_and_commented_out() {
        let settings = parsed(
            "\u{feff}ACQUIRE {\r\n http { Proxy \"http://p:1/\"; }; // x\r\n Check-Valid-Until \"No\"; };",
        );
        assert!(settings.route() == Route::Proxy("http://p:1/".into()) && !settings.checks_expiry());
        let line = "Acquire::Check-Valid-Until \"false\";";
        assert!(!parsed(line).checks_expiry());
        assert!(parsed(&format!("// {line}\n# {line}\n/*\n{line}*/ Other {{ {line} }}")).checks_expiry());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_is_taken_as_it_is(comment in "[^\n]{0,20}", value in "[a-z/*#{};:é]{1,20}") {
            let settings = parsed(&format!("//{comment}\nAcquire::http::Proxy \"{value}\";{comment}"));
            prop_assert_eq!(settings.route(), Route::Proxy(value));
        }
    }
}
