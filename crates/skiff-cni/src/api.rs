//! The few requests that the plugin makes of the API server.

use std::cell::OnceCell;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use skiff_kube::object::{annotation, name, namespace, uid};
use skiff_kube::url::escape;
use skiff_kube::{ApiError, Client, Notice};

use crate::call::Call;
use crate::config::PLUGIN_TYPE;
use crate::error::{CniError, TRY_AGAIN};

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
    pub fn patient(kubeconfig: &'a Path) -> Self {
        Self { kubeconfig, timeout: Duration::from_secs(30), retry_time: RETRY_TIME, client: OnceCell::new() }
    }

    /// For work that goes on without it.
    pub fn hasty(kubeconfig: &'a Path) -> Self {
        Self { timeout: RETRY_TIME, retry_time: Duration::ZERO, ..Self::patient(kubeconfig) }
    }

    /// The pod that the runtime is calling about.
    pub fn pod(&self, call: &Call) -> Result<Value> {
        let (namespace, name) = call.pod();
        ensure!(
            !namespace.is_empty() && !name.is_empty(),
            "CNI_ARGS lacks K8S_POD_NAMESPACE or K8S_POD_NAME"
        );
        // A pod that is not found is waited for too: a static pod's mirror may be late.
        let pod = self
            .retry(|client| {
                client.get_opt(&pod_path(namespace, name))?.context("the API server does not know it")
            })
            .context(CniError::new(TRY_AGAIN, "cannot read the pod"))?;
        let is_static = annotation(&pod, "kubernetes.io/config.source").is_some_and(|source| source != "api");
        let (expected, found) = (call.arg("K8S_POD_UID"), uid(&pod));
        ensure!(
            is_static || expected.is_empty() || expected == found,
            "the pod with UID {expected} was replaced by {found}"
        );
        Ok(pod)
    }

    pub fn definition(&self, namespace: &str, name: &str) -> Result<Option<Value>> {
        let (namespace, name) = (escape(namespace), escape(name));
        let path =
            format!("/apis/k8s.cni.cncf.io/v1/namespaces/{namespace}/network-attachment-definitions/{name}");
        self.retry(|client| client.get_opt(&path))
    }

    /// Sets an annotation of `pod`, unless it is gone. The server itself retries a patch that meets a conflict.
    pub fn annotate(&self, pod: &Value, key: &str, value: &str) -> Result<()> {
        let path = format!("{}/status", pod_path(namespace(pod), name(pod)));
        // The UID keeps the patch off a successor with the same name.
        let patch = json!({"metadata": {"uid": uid(pod), "annotations": {key: value}}});
        ApiError::allow(ApiError::NOT_FOUND, self.retry(|client| client.merge_patch(&path, &patch))).map(drop)
    }

    /// Records an event about `pod`, if it can.
    pub fn notify(&self, pod: &Value, warning: bool, reason: &str, message: &str) {
        let notice = Notice { source: PLUGIN_TYPE, warning, reason, message };
        if let Err(error) = self.client().and_then(|client| client.record("Pod", pod, notice)) {
            crate::warn(format_args!("cannot record an event: {error:#}"));
        }
    }

    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = Client::from_kubeconfig(self.kubeconfig)?.with_timeout(self.timeout);
        Ok(self.client.get_or_init(|| client))
    }

    fn retry<T>(&self, request: impl Fn(&Client) -> Result<T>) -> Result<T> {
        let (client, began) = (self.client()?, Instant::now());
        loop {
            match request(client) {
                Err(error) if is_transient(&error) && began.elapsed() < self.retry_time => {
                    thread::sleep(RETRY_PAUSE)
                }
                answer => return answer,
            }
        }
    }
}

fn is_transient(error: &anyhow::Error) -> bool {
    ApiError::find(error).is_none_or(|refusal| {
        matches!(refusal.code, ApiError::CONFLICT | ApiError::TOO_MANY_REQUESTS | 500..)
    })
}

fn pod_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", escape(namespace), escape(name))
}
