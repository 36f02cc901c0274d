//! A client for one repository of an image registry.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{Method, StatusCode};
use serde_json::Value;

use crate::documents::{DOCUMENT_LIMIT, MANIFEST_TYPES};
use crate::download::{read_limited, starting_at};
use crate::http::{Client, Response, Route, Status, Trust, client, parse_url};
use crate::{DOCKER_HUB, Digest};

const PATIENCE: Duration = Duration::from_secs(10);

/// The registry is up and says no: the image is private or is not there.
#[derive(Debug, thiserror::Error)]
#[error("the registry answered {0}; {advice}", advice = match *.0 {
    StatusCode::NOT_FOUND => "check the name and the tag",
    _ => "check the name, or sign in with `docker login`",
})]
pub struct Refused(StatusCode);

#[derive(PartialEq, Eq)]
pub enum Credentials {
    /// The value of an `Authorization` header.
    Basic(String),
    /// Exchanged for an access token.
    IdentityToken(String),
}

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
    pub endpoint: Endpoint,
    name: String,
    pub credentials: Option<Credentials>,
    /// The `Authorization` header that worked last.
    authorization: RefCell<Option<String>>,
}

impl Repository {
    /// The repository `name` as anybody may see it.
    pub fn anonymous(endpoint: &Endpoint, name: &str) -> Result<Self> {
        Ok(Self {
            client: client(PATIENCE, &endpoint.trust, &Route::Environment)?,
            endpoint: endpoint.clone(),
            name: name.to_owned(),
            credentials: None,
            authorization: RefCell::new(None),
        })
    }

    /// Whether the registry answers at all.
    pub async fn is_up(&self) -> bool {
        let answer = self.client.head(format!("{}/", self.endpoint.api)).timeout(PATIENCE).send().await;
        answer.is_ok_and(|answer| !answer.status().is_server_error())
    }

    /// The digest that a tag stands for now, if the registry tells without a download.
    pub async fn digest_of(&self, selector: &str) -> Result<Option<Digest>> {
        let response = self.request(Method::HEAD, &format!("manifests/{selector}"), 0).await?;
        let digest = response.headers().get("docker-content-digest");
        Ok(digest.and_then(|digest| digest.to_str().ok()?.parse().ok()))
    }

    /// A manifest or an index, by tag or by digest.
    pub async fn manifest(&self, selector: &str) -> Result<Vec<u8>> {
        self.document("manifests", selector).await
    }

    pub async fn config(&self, digest: &Digest) -> Result<Vec<u8>> {
        self.document("blobs", digest.as_str()).await
    }

    /// Asks for a blob from `offset` on. The caller has to check the answer's body.
    pub async fn blob(&self, digest: &Digest, offset: u64) -> Result<Response> {
        self.request(Method::GET, &format!("blobs/{digest}"), offset).await
    }

    async fn document(&self, kind: &str, selector: &str) -> Result<Vec<u8>> {
        let response = self.request(Method::GET, &format!("{kind}/{selector}"), 0).await?;
        let bytes = read_limited(response, DOCUMENT_LIMIT).await?;
        let intact = selector.parse::<Digest>().ok().is_none_or(|digest| digest == Digest::of(&bytes));
        ensure!(intact, "checksum mismatch: the registry sent something else for {selector}");
        Ok(bytes)
    }

    /// A request that is refused is sent once more, with the answer to the registry's challenge.
    async fn request(&self, method: Method, path: &str, offset: u64) -> Result<Response> {
        let Endpoint { api, mirror_of, .. } = &self.endpoint;
        let query = mirror_of.as_ref().map(|registry| format!("?ns={registry}")).unwrap_or_default();
        let url = format!("{api}/{}/{path}{query}", self.name);
        let send = async || {
            let request = self.client.request(method.clone(), &url).header(ACCEPT, MANIFEST_TYPES.join(", "));
            let mut request = starting_at(request, offset);
            if let Some(authorization) = &*self.authorization.borrow() {
                request = request.header(AUTHORIZATION, authorization);
            }
            if method == Method::HEAD {
                request = request.timeout(PATIENCE);
            }
            request
                .send()
                .await
                .map_err(reqwest::Error::without_url)
                .with_context(|| format!("cannot reach {api}"))
        };
        let mut response = send().await?;
        let challenge = response
            .headers()
            .get_all(WWW_AUTHENTICATE)
            .iter()
            .find_map(|it| Challenge::parse(it.to_str().ok()?));
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(challenge) = challenge
            && let Some(answer) = self.answer(challenge).await?
        {
            self.authorization.replace(Some(answer));
            response = send().await?;
        }
        successful(response)
    }

    /// The `Authorization` header that meets `challenge`, if there can be one.
    async fn answer(&self, challenge: Challenge) -> Result<Option<String>> {
        let Challenge::Bearer { realm, service } = challenge else {
            return Ok(match &self.credentials {
                Some(Credentials::Basic(header)) => Some(header.clone()),
                _ => None,
            });
        };
        let mut url = parse_url(&realm).with_context(|| format!("the registry sends logins to {realm:?}"))?;
        let scope = format!("repository:{}:pull", self.name);
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let request = if let Some(Credentials::IdentityToken(token)) = &self.credentials {
            fields.extend([
                ("grant_type", "refresh_token"),
                ("client_id", "skiff"),
                ("refresh_token", token),
            ]);
            let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
            self.client.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
        } else {
            url.query_pairs_mut().extend_pairs(fields);
            match &self.credentials {
                Some(Credentials::Basic(header)) => self.client.get(url).header(AUTHORIZATION, header),
                _ => self.client.get(url),
            }
        };
        let response =
            request.timeout(PATIENCE).send().await.with_context(|| format!("cannot reach {realm}"))?;
        let grant: Value =
            serde_json::from_slice(&read_limited(successful(response)?, DOCUMENT_LIMIT).await?)?;
        let token = ["token", "access_token"]
            .iter()
            .find_map(|name| grant[name].as_str().filter(|it| !it.is_empty()));
        Ok(Some(format!("Bearer {}", token.with_context(|| format!("{realm} granted no token"))?)))
    }
}

/// What a registry's `WWW-Authenticate` header asks for.
#[derive(Debug, PartialEq, Eq)]
enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String> },
}

impl Challenge {
    fn parse(header: &str) -> Option<Self> {
        http_auth::parse_challenges(header).ok()?.iter().find_map(|challenge| {
            let parameter = |wanted: &str| {
                let found = challenge.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
                found.map(|(_, value)| value.to_unescaped())
            };
            match challenge.scheme.to_ascii_lowercase().as_str() {
                "basic" => Some(Self::Basic),
                "bearer" => Some(Self::Bearer { realm: parameter("realm")?, service: parameter("service") }),
                _ => None,
            }
        })
    }
}

fn successful(response: Response) -> Result<Response> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
            bail!(Refused(status))
        }
        status => bail!(Status(status)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn quoted_values_keep_their_commas(realm in "[a-z:/=, ]{1,20}", service in "[a-z=, ]{0,20}") {
            let header = format!(r#"Bearer scope="a:b:pull,push", Realm="{realm}",service="{service}""#);
            prop_assert_eq!(Challenge::parse(&header), Some(Challenge::Bearer { realm, service: Some(service) }));
        }

        #[test]
        fn a_bearer_challenge_needs_a_realm(parameters in "[b-z=\", é]{0,30}") {
            prop_assert_eq!(Challenge::parse(&format!("Bearer {parameters}")), None);
        }
    }
}
