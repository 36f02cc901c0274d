//! A client for one repository of an image registry.

mod challenge;
mod credentials;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use skiff_process::Reporter;
use ureq::http::{Method, StatusCode};

use self::challenge::Challenge;
use self::credentials::Credentials;
use crate::http::{self, Client, Response, Trust};
use crate::oci::{self, DOCUMENT_LIMIT};
use crate::reference::DOCKER_HUB;
use crate::{Digest, Reference, tree, variable};

const PATIENCE: Duration = Duration::from_secs(10);

/// The registry is up and says no: the image is private or is not there.
#[derive(Debug)]
pub struct Refused(StatusCode);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let advice = match self.0 {
            StatusCode::NOT_FOUND => "check the name and the tag",
            _ => "check the name, or sign in with `docker login`",
        };
        write!(f, "the registry answered {}; {advice}", self.0)
    }
}

impl std::error::Error for Refused {}

/// Where a registry's API is, and whom to believe that it is.
#[derive(Debug, Clone)]
pub struct Endpoint {
    /// Up to and including `/v2`.
    pub api: String,
    pub trust: Trust,
    /// The registry that this one stands in for.
    pub mirror_of: Option<String>,
}

impl Endpoint {
    pub fn of(registry: &str) -> Self {
        let host = if registry == DOCKER_HUB { "registry-1.docker.io" } else { registry };
        Self { api: format!("https://{host}/v2"), trust: Trust::default(), mirror_of: None }
    }
}

pub struct Repository {
    client: Client,
    endpoint: Endpoint,
    name: String,
    credentials: Option<Credentials>,
    /// The `Authorization` header that worked last.
    authorization: Mutex<Option<String>>,
}

impl Repository {
    /// The repository `name` as anybody may see it.
    pub fn anonymous(endpoint: &Endpoint, name: &str) -> Self {
        Self {
            client: Client::new(PATIENCE, &endpoint.trust),
            endpoint: endpoint.clone(),
            name: name.to_owned(),
            credentials: None,
            authorization: Mutex::new(None),
        }
    }

    /// The repository of `reference`, with the credentials and authorities that Docker would use.
    pub fn as_user(reference: &Reference, reporter: &dyn Reporter) -> Self {
        let registry = &reference.registry;
        let mut endpoint = Endpoint::of(registry);
        let own = std::env::home_dir().map(|home| home.join(".config/containers/certs.d"));
        let folders =
            ["/etc/docker/certs.d", "/etc/containers/certs.d"].map(PathBuf::from).into_iter().chain(own);
        endpoint.trust.authorities =
            folders.flat_map(|folder| authorities_in(&folder.join(registry))).collect();
        let mut repository = Self::anonymous(&endpoint, &reference.repository);
        repository.credentials = Credentials::find(registry, reporter);
        let listed = variable(&["SKIFF_INSECURE_REGISTRIES"]).unwrap_or_default();
        let may_be_plain =
            http::is_on_loopback(&endpoint.api) || listed.split(',').any(|host| host.trim() == registry);
        if may_be_plain && !repository.is_up() {
            repository.endpoint.api = format!("http://{registry}/v2");
        }
        repository
    }

    /// Whether the registry answers at all.
    pub fn is_up(&self) -> bool {
        let answer = self.client.send(Method::HEAD, &format!("{}/", self.endpoint.api), &[]);
        answer.is_ok_and(|answer| !answer.status().is_server_error())
    }

    /// The digest that a tag stands for now, if the registry tells without a download.
    pub fn digest_of(&self, selector: &str) -> Result<Option<Digest>> {
        let response = self.request(&Method::HEAD, &format!("manifests/{selector}"))?;
        Ok(header(&response, "docker-content-digest", |digest| digest.parse().ok()))
    }

    /// A manifest or an index, by tag or by digest.
    pub fn manifest(&self, selector: &str) -> Result<Vec<u8>> {
        self.document("manifests", selector)
    }

    pub fn config(&self, digest: &Digest) -> Result<Vec<u8>> {
        self.document("blobs", digest.as_str())
    }

    /// An answer whose body the caller has to check.
    pub fn blob(&self, digest: &Digest) -> Result<Response> {
        self.request(&Method::GET, &format!("blobs/{digest}"))
    }

    fn document(&self, kind: &str, selector: &str) -> Result<Vec<u8>> {
        let bytes = body_of(self.request(&Method::GET, &format!("{kind}/{selector}"))?)?;
        let intact = selector.parse::<Digest>().ok().is_none_or(|digest| digest == Digest::of(&bytes));
        ensure!(intact, "checksum mismatch: the registry sent something else for {selector}");
        Ok(bytes)
    }

    /// A request that is refused is sent once more, with the answer to the registry's challenge.
    fn request(&self, method: &Method, path: &str) -> Result<Response> {
        let Endpoint { api, mirror_of, .. } = &self.endpoint;
        let query = mirror_of.as_ref().map(|registry| format!("?ns={registry}")).unwrap_or_default();
        let url = format!("{api}/{}/{path}{query}", self.name);
        let accept = oci::MANIFEST_TYPES.join(", ");
        let authorization = || self.authorization.lock().unwrap_or_else(PoisonError::into_inner);
        let send = || {
            let known = authorization().clone();
            let mut headers = vec![("Accept", accept.as_str())];
            headers.extend(known.as_deref().map(|it| ("Authorization", it)));
            self.client.send(method.clone(), &url, &headers).with_context(|| format!("cannot reach {api}"))
        };
        let mut response = send()?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(challenge) = header(&response, "www-authenticate", Challenge::parse)
            && let Some(answer) = self.answer(challenge)?
        {
            *authorization() = Some(answer);
            response = send()?;
        }
        successful(response)
    }

    /// The `Authorization` header that meets `challenge`, if there can be one.
    fn answer(&self, challenge: Challenge) -> Result<Option<String>> {
        let basic = match &self.credentials {
            Some(Credentials::Basic(header)) => Some(header.as_str()),
            _ => None,
        };
        let Challenge::Bearer { realm, service } = challenge else { return Ok(basic.map(str::to_owned)) };
        let scope = format!("repository:{}:pull", self.name);
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let response = match &self.credentials {
            Some(Credentials::IdentityToken(token)) => {
                fields.extend([
                    ("grant_type", "refresh_token"),
                    ("client_id", "skiff"),
                    ("refresh_token", token),
                ]);
                self.client.post_form(&realm, &fields)
            }
            _ => self.client.get_form(&realm, &fields, basic),
        };
        let response = response.with_context(|| format!("cannot reach {realm}"))?;
        let grant: Value = serde_json::from_slice(&body_of(successful(response)?)?)?;
        let token = ["token", "access_token"]
            .iter()
            .find_map(|name| grant[name].as_str().filter(|it| !it.is_empty()));
        Ok(Some(format!("Bearer {}", token.with_context(|| format!("{realm} granted no token"))?)))
    }
}

/// Docker and Podman take every `*.crt` in a registry's folder for an authority.
fn authorities_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = tree::children(folder).unwrap_or_default();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "crt"));
    files
}

/// The first header called `name` that `parse` understands.
fn header<T>(response: &Response, name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    response.headers().get_all(name).iter().find_map(|value| parse(value.to_str().ok()?))
}

fn body_of(response: Response) -> Result<Vec<u8>> {
    Ok(response.into_body().into_with_config().limit(DOCUMENT_LIMIT).read_to_vec()?)
}

fn successful(response: Response) -> Result<Response> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
            bail!(Refused(status))
        }
        status => bail!("the registry answered {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_may_have_any_name_that_ends_in_crt() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["company.crt", "client.cert", "client.key"] {
            fs_err::write(folder.path().join(name), "").unwrap();
        }
        assert_eq!(authorities_in(folder.path()), [folder.path().join("company.crt")]);
        assert!(authorities_in(&folder.path().join("absent")).is_empty());
    }
}
