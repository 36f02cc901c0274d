//! What `docker login` and `podman login` saved.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use skiff_process::Reporter;

use crate::reference::DOCKER_HUB;
use crate::variable;
use skiff_process::{Runner, SHORT};

/// Docker files Docker Hub's credentials under this name.
const HUB_KEY: &str = "https://index.docker.io/v1/";
/// The user name with which a helper marks its secret as an identity token.
const TOKEN_USER: &str = "<token>";

#[derive(PartialEq, Eq)]
pub enum Credentials {
    /// The value of an `Authorization` header.
    Basic(String),
    /// Exchanged for an access token.
    IdentityToken(String),
}

impl Credentials {
    /// The user's credentials for `registry`. Trouble in reading them is a warning: the image may be public.
    pub fn find(registry: &str, reporter: &dyn Reporter) -> Option<Self> {
        files().find_map(|file| {
            let text = std::fs::read(&file).ok()?;
            let settings = serde_json::from_slice(&text).map_err(anyhow::Error::from);
            let found = settings.and_then(|settings| Self::from_settings(&settings, registry, reporter));
            found.unwrap_or_else(|error| {
                reporter.warn(&format!("ignoring the credentials in {}: {error:#}", file.display()));
                None
            })
        })
    }

    fn from_settings(settings: &Value, registry: &str, reporter: &dyn Reporter) -> Result<Option<Self>> {
        let entry = |section: &str| {
            let entries = settings[section].as_object()?;
            entries.iter().find(|(key, _)| registry_of(key) == registry).map(|(_, entry)| entry)
        };
        let helper = entry("credHelpers").unwrap_or(&settings["credsStore"]);
        match helper.as_str().filter(|helper| !helper.is_empty()) {
            Some(helper) => Self::from_helper(helper, registry, reporter),
            None => Ok(entry("auths").and_then(Self::from_entry)),
        }
    }

    fn from_entry(entry: &Value) -> Option<Self> {
        let field = |name: &str| entry[name].as_str().filter(|text| !text.is_empty());
        let token = field("identitytoken").map(|token| Self::IdentityToken(token.to_owned()));
        let encoded = field("auth").map(|auth| Self::Basic(format!("Basic {auth}")));
        token.or(encoded).or_else(|| Some(Self::of_user(field("username")?, field("password")?)))
    }

    fn from_helper(helper: &str, registry: &str, reporter: &dyn Reporter) -> Result<Option<Self>> {
        let key = if registry == DOCKER_HUB { HUB_KEY } else { registry };
        let program = format!("docker-credential-{helper}");
        skiff_process::find(&program).with_context(|| format!("{program} is not on PATH"))?;
        let ask = |to: &mut dyn std::io::Write| Ok(to.write_all(key.as_bytes())?);
        // A helper fails when it has nothing for the registry.
        let Ok(answer) = Runner::new(reporter, SHORT).converse(Command::new(&program).arg("get"), Some(&ask))
        else {
            return Ok(None);
        };
        let answer: Value =
            serde_json::from_str(&answer).with_context(|| format!("{program} printed no JSON"))?;
        let found = answer["Username"].as_str().zip(answer["Secret"].as_str().filter(|it| !it.is_empty()));
        Ok(found.map(|(user, secret)| Self::of_user(user, secret)))
    }

    fn of_user(user: &str, secret: &str) -> Self {
        match user {
            TOKEN_USER => Self::IdentityToken(secret.to_owned()),
            _ => Self::Basic(format!("Basic {}", STANDARD.encode(format!("{user}:{secret}")))),
        }
    }
}

/// Docker's and Podman's files of credentials, in the order in which they are asked.
fn files() -> impl Iterator<Item = PathBuf> {
    let path = |name| variable(&[name]).map(PathBuf::from);
    let home = std::env::home_dir().unwrap_or_default();
    let docker = path("DOCKER_CONFIG").unwrap_or_else(|| home.join(".docker")).join("config.json");
    let podman = [path("XDG_RUNTIME_DIR"), Some(home.join(".config"))].into_iter().flatten();
    path("REGISTRY_AUTH_FILE")
        .into_iter()
        .chain([docker])
        .chain(podman.map(|dir| dir.join("containers/auth.json")))
}

/// The registry in a key of `auths`, which may be a URL.
fn registry_of(key: &str) -> &str {
    let host = key.split_once("://").map_or(key, |(_, rest)| rest.split('/').next().unwrap_or(rest));
    if host == "index.docker.io" { DOCKER_HUB } else { host }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use skiff_process::Silent;

    use super::*;

    #[test]
    fn credentials_go_to_their_own_registry_only() {
        let settings = json!({ "auths": {
            HUB_KEY: { "auth": "aHViOnB3" },
            "example.com:5000": { "username": "me", "password": "pw" },
        }});
        let found = |registry| Credentials::from_settings(&settings, registry, &Silent).unwrap();
        assert!(found("docker.io") == Some(Credentials::of_user("hub", "pw")));
        assert!(found("example.com:5000") == Some(Credentials::Basic("Basic bWU6cHc=".to_owned())));
        assert!(found("example.com").is_none());
    }
}
