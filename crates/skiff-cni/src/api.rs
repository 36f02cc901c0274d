//! The few requests that the plugin makes of the API server.

use std::cell::OnceCell;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{self as core, Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PartialObjectMeta, Patch, PatchParams};
use kube::{Resource, ResourceExt};
use serde_json::json;
use skiff_kube::blocking::Client;
use skiff_kube::{ApiError, Credentials};
use skiff_process::Silent;
use skiff_process::wait::{Look, Wait};

use crate::call::Call;
use crate::config::PLUGIN_TYPE;
use crate::definition::NetworkAttachmentDefinition;
use crate::error::{CniError, TRY_AGAIN};

/// The plugin reads only a pod's metadata.
pub type Pod = PartialObjectMeta<core::Pod>;

const RETRY_TIME: Duration = Duration::from_millis(2500);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Reads its credentials only when it is first used.
pub struct Api<'a> {
    kubeconfig: &'a Path,
    timeout: Duration,
    retry_time: Duration,
    client: OnceCell<Client>,
}

impl<'a> Api<'a> {
    /// For work that cannot be done without the API.
    pub fn with_retries(kubeconfig: &'a Path) -> Self {
        Self { kubeconfig, timeout: Duration::from_secs(30), retry_time: RETRY_TIME, client: OnceCell::new() }
    }

    /// For work that goes on without it.
    pub fn best_effort(kubeconfig: &'a Path) -> Self {
        Self { timeout: RETRY_TIME, retry_time: Duration::ZERO, ..Self::with_retries(kubeconfig) }
    }

    /// The pod that the runtime is calling about.
    pub fn pod(&self, call: &Call) -> Result<Pod> {
        let (namespace, name) = call.pod();
        ensure!(
            !namespace.is_empty() && !name.is_empty(),
            "CNI_ARGS lacks K8S_POD_NAMESPACE or K8S_POD_NAME"
        );
        // A pod that is not found is waited for too: a static pod's mirror may be late.
        let pod = self
            .retry(|client| {
                client.namespaced::<Pod>(namespace).get_opt(name)?.context("the API server does not know it")
            })
            .context(CniError::new(TRY_AGAIN, "cannot read the pod"))?;
        let is_static =
            pod.annotations().get("kubernetes.io/config.source").is_some_and(|source| source != "api");
        let (expected, found) = (call.arg("K8S_POD_UID"), pod.uid().unwrap_or_default());
        ensure!(
            is_static || expected.is_empty() || expected == found,
            "the pod with UID {expected} was replaced by {found}"
        );
        Ok(pod)
    }

    pub fn definition(&self, namespace: &str, name: &str) -> Result<Option<NetworkAttachmentDefinition>> {
        self.retry(|client| client.namespaced(namespace).get_opt(name))
    }

    /// Sets an annotation of `pod`, unless it is gone. The server itself retries a patch that meets a conflict.
    pub fn annotate(&self, pod: &Pod, key: &str, value: &str) -> Result<()> {
        // The UID keeps the patch off a successor with the same name.
        let patch = &Patch::Merge(json!({"metadata": {"uid": pod.uid(), "annotations": {key: value}}}));
        let patched = self.retry(|client| {
            client.run(|client| async move {
                let pods = kube::Api::<Pod>::namespaced(client, &pod.namespace().unwrap_or_default());
                pods.patch_status(&pod.name_any(), &PatchParams::default(), patch).await
            })
        });
        ApiError::allow(ApiError::NOT_FOUND, patched)?;
        Ok(())
    }

    /// Records an event of the type `Normal` or `Warning` about `pod`, if it can.
    pub fn record_event(&self, pod: &Pod, type_: &str, reason: &str, message: &str) {
        let now = Time(Timestamp::now());
        let event = Event {
            metadata: ObjectMeta { generate_name: pod.metadata.name.clone(), ..ObjectMeta::default() },
            involved_object: pod.object_ref(&()),
            type_: Some(type_.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message.to_owned()),
            source: Some(EventSource { component: Some(PLUGIN_TYPE.to_owned()), host: None }),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            count: Some(1),
            ..Event::default()
        };
        let namespace = pod.namespace().unwrap_or_default();
        if let Err(error) =
            self.client().and_then(|client| client.namespaced::<Event>(&namespace).create(&event))
        {
            crate::warn(format_args!("cannot record an event: {error:#}"));
        }
    }

    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = Client::new(&Credentials::from_kubeconfig(self.kubeconfig)?)?.with_timeout(self.timeout);
        Ok(self.client.get_or_init(|| client))
    }

    fn retry<T>(&self, request: impl Fn(&Client) -> Result<T>) -> Result<T> {
        let client = self.client()?;
        Wait::new(&Silent, self.retry_time).every(RETRY_PAUSE).poll(|| match request(client) {
            Err(error) if is_transient(&error) => Ok(Look::Pending(format!("the API server: {error:#}"))),
            answer => answer.map(Look::Done),
        })
    }
}

fn is_transient(error: &anyhow::Error) -> bool {
    ApiError::find(error).is_none_or(|refusal| {
        matches!(refusal.code, ApiError::CONFLICT | ApiError::TOO_MANY_REQUESTS | 500..)
    })
}
