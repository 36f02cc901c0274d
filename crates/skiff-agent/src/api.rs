//! The agent's clients for the API server, and the requests that change objects.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hyper::{Request, Response, Uri};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::client::Body;
use kube::{Client, Config, Resource};
use serde::Serialize;
use serde_json::Value;
use skiff_kube::{ApiError, Credentials};
use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;

use crate::object::Object;

/// How long each watch lasts, which bounds how long a connection that died silently goes unnoticed.
pub const WATCH_TIME: Duration = Duration::from_secs(60);
/// How long the server has to begin its answer.
const ANSWER_TIME: Duration = Duration::from_secs(30);
/// The least time between two equal watch requests.
const WATCH_GAP: Duration = Duration::from_millis(500);

/// A client that follows the kubeconfig at `path`: after the file has changed, requests use the new credentials.
pub fn from_kubeconfig(path: &'static Path) -> Result<Client> {
    let load = move || connect(Credentials::from_kubeconfig(path)?.to_config()?);
    let (mut contents, mut client) = (fs_err::read(path)?, load()?);
    Ok(guarded(move || {
        let now = fs_err::read(path)?;
        if now != contents {
            (client, contents) = (load()?, now);
        }
        Ok(client.clone())
    }))
}

/// A client for `config`. kube itself reads a ServiceAccount's token again when the kubelet has replaced it.
pub fn from_config(config: Config) -> Result<Client> {
    let client = connect(config)?;
    Ok(guarded(move || Ok(client.clone())))
}

pub fn connect(mut config: Config) -> Result<Client> {
    // kube would wait for minutes on a server that is starting and answers 429 or 503. The callers retry sooner.
    config.default_retry = false;
    config.read_timeout = Some(WATCH_TIME + ANSWER_TIME);
    config.reset_reader_on_write = true;
    Client::try_from(config).map_err(plain)
}

/// Sends each request through the client that `current` returns, with a time limit.
fn guarded(mut current: impl FnMut() -> Result<Client> + Send + 'static) -> Client {
    let mut watches = Vec::new();
    let send = move |request: Request<Body>| {
        let client = current();
        let is_repeat = is_repeated_watch(&mut watches, &request);
        async move {
            if is_repeat {
                sleep(WATCH_GAP).await;
            }
            let answer = timeout(ANSWER_TIME, client?.send(request)).await;
            Ok::<Response<Body>, BoxError>(answer.map_err(|_| "the API server does not answer")??)
        }
    };
    Client::new(tower::service_fn(send), "default")
}

/// A server that is shutting down ends each watch at once, and kube's watcher would ask again without a pause.
fn is_repeated_watch(recent: &mut Vec<(Uri, Instant)>, request: &Request<Body>) -> bool {
    if request.extensions().get::<&str>() != Some(&"watch") {
        return false;
    }
    recent.retain(|(_, sent)| sent.elapsed() < WATCH_GAP * 2);
    let is_repeat = recent.iter().any(|(uri, _)| uri == request.uri());
    recent.push((request.uri().clone(), Instant::now()));
    is_repeat
}

/// Creates `object`. Returns false if there is one of that name.
pub async fn create(client: &Client, object: &(impl Resource<DynamicType = ()> + Serialize)) -> Result<bool> {
    let request = collection_of(object).create(&PostParams::default(), serde_json::to_vec(object)?)?;
    send(client, request, &[409]).await
}

/// Merges `patch` into a subresource of `object`. It is no error if the object has gone, or if the patch names a
/// resourceVersion and that is out of date: either change brings another pass.
pub async fn patch(
    client: &Client,
    object: &impl Resource<DynamicType = ()>,
    subresource: &str,
    patch: Value,
) -> Result<()> {
    let (options, patch) = (PatchParams::default(), Patch::Merge(patch));
    let request = collection_of(object).patch_subresource(subresource, object.name(), &options, &patch)?;
    send(client, request, &[404, 409]).await?;
    Ok(())
}

/// Deletes `object` if it is still there, and no successor with the same name.
pub async fn delete(client: &Client, object: &impl Resource<DynamicType = ()>) -> Result<()> {
    let preconditions = Preconditions { uid: object.meta().uid.clone(), resource_version: None };
    let options = DeleteParams::background().preconditions(preconditions);
    send(client, collection_of(object).delete(object.name(), &options)?, &[404, 409]).await?;
    Ok(())
}

fn collection_of<K: Resource<DynamicType = ()>>(object: &K) -> kube::core::Request {
    kube::core::Request::new(K::url_path(&(), object.meta().namespace.as_deref()))
}

/// Returns false after a refusal with one of the `harmless` codes. The answer is not parsed: informers bring it.
async fn send(client: &Client, request: Request<Vec<u8>>, harmless: &[u16]) -> Result<bool> {
    let what = format!("{} {}", request.method(), request.uri().path());
    match client.request_text(request).await {
        Ok(_) => Ok(true),
        Err(kube::Error::Api(status)) if harmless.contains(&status.code) => Ok(false),
        Err(error) => Err(plain(error).context(what)),
    }
}

/// kube prints a refusal as a debug dump, and each cause of a broken connection twice.
pub fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => ApiError::from(*status).into(),
        other => anyhow!("{}", anyhow::Error::new(other).root_cause()),
    }
}
