//! The volume provisioner.

use serde_json::{Value, json};
use skiff_testkit::Cluster;

use super::{expect_event, list};

fn claim(name: &str, class: Option<&str>) -> Value {
    json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
        "spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}},
    })
}

fn immediate_class(name: &str, policy: &str) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
        "provisioner": "microk8s.io/hostpath", "volumeBindingMode": "Immediate", "reclaimPolicy": policy,
    })
}

/// The claim's volume as `pv/NAME`, and its directory, which must be on the worker.
fn bound_volume(cluster: &Cluster, claim: &str) -> (String, String) {
    cluster.wait(&format!("pvc/{claim}"), "jsonpath={.status.phase}=Bound");
    let name = format!("pv/{}", cluster.get(&["pvc", claim])["spec"]["volumeName"].as_str().unwrap());
    let spec = &cluster.get(&[&name])["spec"];
    let term = &spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
    assert_eq!(term["matchExpressions"][0]["values"], json!([cluster.node("worker")]));
    (name, spec["hostPath"]["path"].as_str().unwrap().to_owned())
}

pub fn written_then_deleted(cluster: &Cluster) {
    let mut pod =
        Cluster::pod_manifest("writer", "ln -s /etc /data/link && echo kept > /data/file && sleep 1d");
    pod["spec"]["securityContext"] = json!({"runAsUser": 1000, "runAsGroup": 1000});
    pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    cluster.apply(claim("data", None));
    cluster.start_pod(&pod);
    cluster.exec_until_ok("writer", "test -s /data/file");
    let (volume, path) = bound_volume(cluster, "data");
    let on_worker = |script: &str| cluster.node_exec(&cluster.node("worker"), script).ok();
    assert_eq!(on_worker(&format!("cat {path}/file")), "kept\n");

    on_worker(&format!(
        "mkdir /tmp/other {path}/mount; touch /tmp/other/file; mount --bind /tmp/other {path}/mount"
    ));
    cluster.kubectl(&["delete", "pod/writer", "pvc/data"]).ok();
    expect_event(cluster, volume.trim_start_matches("pv/"), "VolumeFailedDelete something is mounted");
    on_worker(&format!("umount {path}/mount"));
    cluster.wait(&volume, "delete");
    on_worker(&format!("test ! -e {path}; test -e /etc/passwd; test -e /tmp/other/file"));
}

pub fn immediate_and_retained(cluster: &Cluster) {
    cluster.apply(list([immediate_class("keep", "Retain"), claim("kept", Some("keep"))]));
    let (volume, path) = bound_volume(cluster, "kept");
    cluster.kubectl(&["delete", "pvc/kept", "storageclass/keep"]).ok();
    cluster.wait(&volume, "jsonpath={.status.phase}=Released");
    cluster.node_exec(&cluster.node("worker"), &format!("test -d {path}")).ok();

    cluster
        .kubectl(&["patch", &volume, "--patch", r#"{"spec": {"persistentVolumeReclaimPolicy": "Delete"}}"#])
        .ok();
    cluster.wait(&volume, "delete");
    cluster.node_exec(&cluster.node("worker"), &format!("test ! -e {path}")).ok();
}

pub fn class_parameters(cluster: &Cluster) {
    let mut microk8s = immediate_class("disk", "Delete");
    microk8s["parameters"] = json!({"pvDir": "/data", "fsType": "xfs"});
    let mut local_path = immediate_class("pattern", "Delete");
    local_path["provisioner"] = "rancher.io/local-path".into();
    local_path["parameters"] =
        json!({"nodePath": "/data", "pathPattern": "{{ .PVC.Namespace }}/{{ .PVC.Name }}/db"});
    cluster.apply(list([
        microk8s,
        local_path,
        claim("on-disk", Some("disk")),
        claim("named", Some("pattern")),
    ]));
    let ((volume, path), (other, other_path)) =
        (bound_volume(cluster, "on-disk"), bound_volume(cluster, "named"));
    assert_eq!(path, format!("/data/default-on-disk-{}", volume.trim_start_matches("pv/")));
    assert_eq!(other_path, "/data/default/named/db");
    expect_event(cluster, "on-disk", "SettingIgnored the parameter fsType");

    let on_worker = |script: &str| cluster.node_exec(&cluster.node("worker"), script).ok();
    on_worker(&format!("test -d {path}; test -d {other_path}; touch /data/mine"));
    cluster.kubectl(&["delete", "pvc/on-disk", "pvc/named"]).ok();
    [volume, other].iter().for_each(|volume| cluster.wait(volume, "delete"));
    on_worker(&format!("test ! -e {path}; test ! -e {other_path}; test -e /data/mine"));
}

/// A volume of today's, and one as the first release made them.
pub fn lost_data(cluster: &Cluster) {
    let worker = cluster.node("worker");
    cluster.apply(list([immediate_class("lossy", "Delete"), claim("lost", Some("lossy"))]));
    let (volume, path) = bound_volume(cluster, "lost");
    cluster.node_exec(&worker, &format!("rmdir {path}")).ok();
    let mut spec = cluster.get(&[&volume])["spec"].take();
    spec["claimRef"] = json!({"namespace": "default", "name": "lost-earlier"});
    spec["hostPath"] = json!({"path": "/var/local-path-provisioner/pvc-0_default_lost-earlier", "type": "DirectoryOrCreate"});
    let annotations =
        json!({"skiff.internal/node": worker, "pv.kubernetes.io/provisioned-by": "rancher.io/local-path"});
    let metadata = json!({"name": "pvc-0", "annotations": annotations});
    cluster
        .apply(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}));
    let mut earlier = claim("lost-earlier", Some("lossy"));
    earlier["spec"]["volumeName"] = "pvc-0".into();
    cluster.apply(earlier);

    for claim in ["lost", "lost-earlier"] {
        expect_event(cluster, claim, "VolumeDataLost");
        let name = format!("reads-{claim}");
        let mut pod = Cluster::pod_manifest(&name, "sleep 1d");
        pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
        pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        cluster.apply(pod);
        expect_event(cluster, &name, "is not a directory");
        cluster.kubectl(&["delete", &format!("pod/{name}"), &format!("pvc/{claim}")]).ok();
    }
    cluster.wait("pv/pvc-0", "delete");
}

pub fn refusals_are_events(cluster: &Cluster) {
    let mut block = claim("block", Some("at-once"));
    block["spec"]["volumeMode"] = "Block".into();
    cluster.apply(list([immediate_class("at-once", "Delete"), block]));
    expect_event(cluster, "block", "ProvisioningFailed this class provides directories");
}
