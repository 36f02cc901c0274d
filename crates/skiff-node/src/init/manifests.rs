//! The control plane's static pods.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use skiff_spec::{layout, yaml};

use super::{containerd, system};

pub const API_SERVER: [&str; 1] = ["kube-apiserver.yaml"];
pub const API_CLIENTS: [&str; 2] = ["kube-controller-manager.yaml", "kube-scheduler.yaml"];
const HELD: &str = "/etc/skiff/held-manifests";

/// Takes the waiting and the idle work out of what kubeadm wrote, and drops no check.
pub fn shorten_start() -> Result<()> {
    for name in ["etcd.yaml"].into_iter().chain(API_SERVER).chain(API_CLIENTS) {
        edit(&Path::new(layout::MANIFESTS).join(name), |pod| {
            probe_every_second(pod);
            rest_once_ready(pod);
            share_shim(pod);
            API_CLIENTS.contains(&name).then(|| give_certificate(pod))?
        })?;
    }
    let gate = format!("https://127.0.0.1:{}", layout::CONTROLLER_GATE_PORT);
    ["/etc/kubernetes/controller-manager.conf", "/etc/kubernetes/scheduler.conf"].into_iter().try_for_each(
        |kubeconfig| {
            edit(Path::new(kubeconfig), |config| {
                config.pointer_mut("/clusters/0/cluster/server").map(|server| *server = json!(gate))
            })
        },
    )
}

/// Changes a YAML file, unless it is missing, as etcd's is where the user has one of their own.
fn edit(path: &Path, change: impl FnOnce(&mut Value) -> Option<()>) -> Result<()> {
    let Ok(text) = std::fs::read_to_string(path) else { return Ok(()) };
    let mut document = yaml::parse(&text)?;
    change(&mut document);
    system::replace(path, yaml::to_string(&document)?.as_bytes(), 0o600)
}

/// Instead of every ten seconds, and for as long in all as before.
fn probe_every_second(pod: &mut Value) -> Option<()> {
    let probe = pod.pointer_mut("/spec/containers/0/startupProbe")?.as_object_mut()?;
    let number = |key: &str| probe.get(key).and_then(Value::as_u64).unwrap_or(10);
    let seconds = number("periodSeconds").saturating_mul(number("failureThreshold"));
    probe.remove("initialDelaySeconds");
    probe.extend([("periodSeconds".into(), json!(1)), ("failureThreshold".into(), json!(seconds))]);
    Some(())
}

/// kubeadm's readiness probes run every second, each with a TLS handshake. A period that the user chose stays.
fn rest_once_ready(pod: &mut Value) -> Option<()> {
    let period = pod.pointer_mut("/spec/containers/0/readinessProbe/periodSeconds")?;
    (*period == 1).then(|| *period = json!(3))
}

fn share_shim(pod: &mut Value) -> Option<()> {
    let annotations = pod.get_mut("metadata")?.as_object_mut()?.entry("annotations").or_insert(json!({}));
    annotations.as_object_mut()?.entry(containerd::SHIM_GROUP).or_insert(json!("system"));
    Some(())
}

/// Without one, the component spends its first half second making two RSA keys.
fn give_certificate(pod: &mut Value) -> Option<()> {
    let file = layout::COMPONENT_SERVING;
    let command = pod.pointer_mut("/spec/containers/0/command")?.as_array_mut()?;
    if command
        .iter()
        .filter_map(Value::as_str)
        .any(|flag| flag.starts_with("--tls-cert-file") || flag.starts_with("--cert-dir"))
    {
        return None;
    }
    command.extend(
        [format!("--tls-cert-file={file}"), format!("--tls-private-key-file={file}")].map(Value::from),
    );
    let mounts = pod.pointer_mut("/spec/containers/0/volumeMounts")?.as_array_mut()?;
    mounts.push(json!({"name": "serving-cert", "mountPath": file, "readOnly": true}));
    let volumes = pod.pointer_mut("/spec/volumes")?.as_array_mut()?;
    volumes.push(json!({"name": "serving-cert", "hostPath": {"path": file, "type": "File"}}));
    Some(())
}

/// The controller manager's command line, while its manifest is held.
pub fn controller_manager_command() -> Option<Vec<String>> {
    let mut pod = yaml::parse(&std::fs::read_to_string(Path::new(HELD).join(API_CLIENTS[0])).ok()?).ok()?;
    let container = pod.pointer_mut("/spec/containers/0")?;
    let words = ["command", "args"].map(|key| serde_json::from_value::<Vec<String>>(container[key].take()));
    Some(words.into_iter().flatten().flatten().collect())
}

/// Keeps static pods from the kubelet until they are released.
pub fn hold(names: &[&str]) -> Result<()> {
    shift(names, layout::MANIFESTS, HELD)
}

pub fn release(names: &[&str]) -> Result<()> {
    shift(names, HELD, layout::MANIFESTS)
}

fn shift(names: &[&str], from: &str, to: &str) -> Result<()> {
    for name in names {
        let source = Path::new(from).join(name);
        // Copied, since the user may have mounted another file system on the manifests.
        if let Ok(manifest) = std::fs::read(&source) {
            system::replace(Path::new(to).join(name), &manifest, 0o600)?;
            fs_err::remove_file(source)?;
        }
    }
    Ok(())
}
