//! Basic authentication that fails closed.
//!
//! Traefik 3.7.1 serves an Ingress to everybody while it lacks the `auth-secret` (mended by its commit 15ecff2bbd),
//! and never asks for a password at a `defaultBackend`. So the filter turns `auth-type` into an `auth-url` that leads
//! to a route of Traefik's own on loopback, which checks the password. While that route is missing, nobody gets in.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use skiff_oci::Digest;

/// Traefik's entry point `internal`.
const CHECKER: &str = "http://127.0.0.1:8082";

pub struct BasicAuth {
    /// The settings of Traefik's middleware.
    pub middleware: Value,
}

impl BasicAuth {
    /// `data` is the Secret's, and `format` is the value of `auth-secret-type`.
    pub fn read(data: &BTreeMap<String, ByteString>, format: &str, realm: &str) -> Result<Self> {
        let file = match format {
            "auth-file" => String::from_utf8(data.get("auth").context("it has no key `auth`")?.0.clone())?,
            "auth-map" => data
                .iter()
                .map(|(user, hash)| Ok(format!("{user}:{}\n", str::from_utf8(&hash.0)?)))
                .collect::<Result<_>>()?,
            _ => bail!("auth-secret-type is {format:?}, not auth-file or auth-map"),
        };
        Ok(Self { middleware: json!({"basicAuth": {"users": users(&file)?, "realm": realm}}) })
    }

    /// Follows from the passwords, so that no request is checked against those of an earlier Secret.
    pub fn name(&self) -> String {
        Digest::of(self.middleware.to_string().as_bytes()).hex().to_owned()
    }

    pub fn url(&self) -> String {
        format!("{CHECKER}/{}", self.name())
    }
}

/// The `USER:HASH` of each line of an htpasswd file.
fn users(file: &str) -> Result<Vec<String>> {
    let mut users = Vec::new();
    for line in file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let mut fields = line.split(':');
        let (user, hash) = fields.next().zip(fields.next()).context("a line is not USER:HASH")?;
        ensure!(
            ["$apr1$", "$1$", "$2a$", "$2b$", "$2x$", "$2y$", "{SHA}"]
                .iter()
                .any(|kind| hash.starts_with(kind)),
            "the password of {user:?} is not hashed with MD5, SHA-1 or bcrypt; make it with `htpasswd -B`"
        );
        users.push(format!("{user}:{hash}"));
    }
    ensure!(!users.is_empty(), "it lists no user");
    Ok(users)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn comments_and_windows_line_ends_are_read() {
        assert_eq!(users("# staff\r\nann:$2y$a:Ann\r\n\r\nbo:{SHA}b").unwrap(), ["ann:$2y$a", "bo:{SHA}b"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_file_gives_users_with_hashes_or_is_refused(file in r"(\PC{0,3}|:|\n|#|\$1\$){0,12}") {
            let is_sound = |users: Vec<String>| !users.is_empty() && users.iter().all(|user| user.split(':').count() == 2);
            prop_assert!(users(&file).map_or(true, is_sound));
        }
    }
}
