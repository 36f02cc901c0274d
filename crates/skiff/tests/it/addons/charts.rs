//! Add-ons that are Helm charts.

use serde_json::{Value, json};
use skiff_testkit::*;

use super::{exists, object, status, write_addon};

/// Writes an add-on whose chart is installed into the namespace `name`, with the value `size`.
fn write_chart(
    host: &Host,
    name: &str,
    definition: &str,
    templates: &[String],
    manifests: &[Value],
) -> String {
    let chart =
        "arguments: [{name: size, default: small}]\nchart: {source: ./chart, values: {size: '${args.size}'}}";
    let addon = write_addon(host, name, &format!("{chart}\n{definition}"), manifests);
    host.write(
        format!("{addon}/chart/Chart.yaml"),
        format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"),
    );
    host.write(format!("{addon}/chart/templates/all.yaml"), templates.join("\n---\n"));
    addon
}

/// A ConfigMap with these annotations and data, in YAML's flow style.
fn config_map(name: &str, annotations: &str, data: &str) -> String {
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, annotations: {{ {annotations} }} }}\ndata: {{ {data} }}"
    )
}

fn hook(event: &str, annotations: &str) -> String {
    config_map(event, &format!("helm.sh/hook: {event}, {annotations}"), "")
}

fn hook_job(name: &str, event: &str, script: &str) -> String {
    let mut pod = Cluster::pod_manifest(name, script)["spec"].take();
    pod["restartPolicy"] = "Never".into();
    let metadata = json!({"name": name, "annotations": {"helm.sh/hook": event}});
    format!(
        "apiVersion: batch/v1\nkind: Job\nmetadata: {metadata}\nspec: {{backoffLimit: 0, template: {{spec: {pod} }} }}"
    )
}

const MADE_UP_PASSWORD: &str = r#"{{ $old := lookup "v1" "Secret" .Release.Namespace "made-up" }}
apiVersion: v1
kind: Secret
metadata: {name: made-up}
data:
  password: {{ if $old }}{{ $old.data.password }}{{ else }}{{ randAlpha 12 | b64enc }}{{ end }}"#;
const CLAIM: &str = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi} } }";
const SIZED: &str = "size: '{{ .Values.size }}'";

/// A definition for `crds/`, and a template for an object of its kind.
fn write_definition(host: &Host, addon: &str, group: &str) -> String {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    host.write(format!("addons/{addon}/chart/crds/widgets.yaml"), definition.to_string());
    format!("apiVersion: {group}/v1\nkind: Widget\nmetadata: {{name: one}}\nspec: {{ {SIZED} }}")
}

/// The status of each revision of the release, oldest first.
fn history(cluster: &Cluster, name: &str) -> Vec<String> {
    let revisions = cluster.skiff(&["helm", "history", name, "--namespace", name, "--output=json"]).json();
    revisions
        .as_array()
        .unwrap()
        .iter()
        .map(|revision| revision["status"].as_str().unwrap().to_owned())
        .collect()
}

fn is_listed(cluster: &Cluster, name: &str) -> bool {
    cluster.skiff(&["helm", "list", "--all-namespaces", "--short"]).ok().lines().any(|line| line == name)
}

pub fn a_chart_is_a_release(cluster: &Cluster) {
    let keep = "helm.sh/resource-policy: keep";
    let templates = [
        hook("pre-install", ""),
        hook("post-install", "helm.sh/hook-delete-policy: hook-succeeded"),
        hook("post-upgrade", ""),
        hook("pre-delete", keep),
        hook("test", ""),
        config_map("kept", keep, ""),
        config_map("tuned", "", "colour: red, shape: round"),
        config_map("replaced", "", "from: chart, only: chart"),
        config_map("revision-{{ .Release.Revision }}", "", ""),
        write_definition(cluster.host, "real", "real.test"),
        MADE_UP_PASSWORD.to_owned(),
        CLAIM.to_owned(),
    ];
    let rewrite =
        "rewrites: [{kind: ConfigMap, name: tuned, field: /data/shape, find: round, replace: flat}]";
    let replacement = object("ConfigMap", "real", "replaced", json!({"data": {"from": "manifest"}}));
    let addon = write_chart(cluster.host, "real", rewrite, &templates, &[replacement]);
    let get = |object: &str| cluster.get(&["-n", "real", object]);
    let has = |object: &str| exists(cluster, &["-n", "real", object]);

    cluster.skiff(&["enable", &addon]).ok();
    assert!(is_listed(cluster, "real"));
    assert!(has("configmap/pre-install") && !has("configmap/post-install") && !has("configmap/test"));
    assert_eq!(get("configmap/replaced")["data"], json!({"from": "manifest"}));
    assert_eq!(get("configmap/tuned")["data"], json!({"colour": "red", "shape": "flat"}));
    let password = get("secret/made-up")["data"].take();

    let edit = r#"{"data": {"colour": "blue", "shape": null}}"#;
    cluster.kubectl(&["-n", "real", "patch", "configmap/tuned", "--patch", edit]).ok();
    cluster
        .skiff(&["enable", &addon, "--size=large"])
        .run()
        .says("Keeping your changes to ConfigMap real/tuned");
    assert_eq!(get("configmap/tuned")["data"], json!({"colour": "blue"}));
    assert_eq!(get("widget.real.test/one")["spec"]["size"], "large");
    assert_eq!(get("secret/made-up")["data"], password);
    assert!(has("configmap/post-upgrade") && has("configmap/revision-2") && !has("configmap/revision-1"));
    assert_eq!(status(cluster, "real"), "enabled");

    let edit = r#"{"spec": {"size": "mine"}}"#;
    cluster.kubectl(&["-n", "real", "patch", "widget.real.test/one", "--type=merge", "--patch", edit]).ok();
    cluster.skiff(&["enable", &addon, "--size=huge"]).fails().says("-  size: mine").says("+  size: huge");
    cluster.skiff(&["enable", &addon, "--overwrite"]).ok();
    assert_eq!(get("configmap/tuned")["data"], json!({"colour": "red", "shape": "flat"}));
    assert_eq!(get("widget.real.test/one")["spec"]["size"], "large");

    cluster.kubectl(&["-n", "real", "annotate", "configmap/tuned", "helm.sh/resource-policy=keep"]).ok();
    let disabled = cluster.skiff(&["disable", "real"]).run();
    disabled.says("Kept ConfigMap real/kept").says("Kept PersistentVolumeClaim real/data: it holds data");
    assert!(!is_listed(cluster, "real"));
    assert!(
        has("configmap/pre-delete") && has("configmap/kept") && has("configmap/tuned") && has("pvc/data")
    );
    assert!(!has("configmap/pre-install") && !has("secret/made-up") && !has("crd/widgets.real.test"));
    cluster.skiff(&["disable", "real", "--purge"]).ok();
    assert!(!exists(cluster, &["namespace/real"]));
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn charts_that_fail() {
    let host = super::host_with(&[]);
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    run_checks(&cluster, checks![failed_hooks, killed_in_a_hook, somebody_elses_release]);
}

fn failed_hooks(cluster: &Cluster) {
    let script = "test {{ .Values.size }} != wrong || { echo no such size; exit 3; }";
    let fixed = format!("{}\nimmutable: true", config_map("fixed", "", SIZED));
    let templates = [
        hook_job("check", "post-install,post-upgrade", script),
        hook_job("undo", "post-rollback", "true"),
        config_map("sized", "", SIZED),
        fixed,
    ];
    let addon = write_chart(cluster.host, "picky", "", &templates, &[]);
    let sizes = || {
        ["configmap/sized", "configmap/fixed"]
            .map(|it| cluster.get(&["-n", "picky", it])["data"]["size"].take())
    };

    cluster.skiff(&["enable", &addon, "--size=wrong"]).fails().says("no such size").says("rolled back");
    assert!(!is_listed(cluster, "picky"));
    cluster.wait("namespace/picky", "delete");

    cluster.skiff(&["enable", &addon]).ok();
    cluster.skiff(&["enable", &addon, "--size=wrong"]).fails().says("no such size").says("rolled back");
    assert_eq!(sizes(), ["small", "small"]);
    assert_eq!(history(cluster, "picky").last().unwrap(), "deployed");
    assert!(exists(cluster, &["-n", "picky", "events", "--field-selector=involvedObject.name=undo"]));
    assert_eq!(status(cluster, "picky"), "enabled");

    cluster.skiff(&["enable", &addon, "--size=large"]).ok();
    assert_eq!(sizes(), ["large", "large"]);
    cluster.skiff(&["disable", "picky"]).ok();
    assert!(!exists(cluster, &["namespace/picky"]));
}

fn killed_in_a_hook(cluster: &Cluster) {
    let script = "test {{ .Values.size }} != slow || sleep 1d";
    let templates = [hook_job("prepare", "pre-install", script), config_map("sized", "", SIZED)];
    let addon = write_chart(cluster.host, "killed", "", &templates, &[]);
    let mut enable = cluster.skiff(&["enable", &addon, "--size=slow"]).spawn();
    eventually(seconds(60), "the hook", || {
        cluster.kubectl(&["-n", "killed", "get", "job/prepare"]).attempt()
    });
    enable.signal(rustix::process::Signal::KILL);
    enable.wait();
    eventually(seconds(30), "Helm to end", || cluster.host.sh("! pgrep '^helm'").attempt());
    assert_eq!(history(cluster, "killed"), ["pending-install"]);

    cluster.skiff(&["enable", &addon, "--defaults"]).ok();
    assert_eq!(history(cluster, "killed"), ["deployed"]);
    cluster.skiff(&["disable", "killed"]).ok();
}

fn somebody_elses_release(cluster: &Cluster) {
    let addon = write_chart(cluster.host, "theirs", "", &[], &[]);
    let chart = format!("{addon}/chart");
    cluster.skiff(&["helm", "install", "theirs", &chart, "--namespace=theirs", "--create-namespace"]).ok();
    cluster.skiff(&["enable", &addon]).fails().says("the Helm release theirs/theirs exists");
    assert_eq!(history(cluster, "theirs"), ["deployed"]);

    cluster.skiff(&["helm", "uninstall", "theirs", "--namespace=theirs"]).ok();
    cluster.skiff(&["enable", &addon]).ok();
    assert!(is_listed(cluster, "theirs"));
}

#[test]
#[ignore = "builds the released skiff and its image; scripts/test-long runs it"]
fn charts_that_the_release_enabled_become_releases() {
    let mut host = super::host_with(&[]);
    let release = Release::install(&mut host);
    let write = |name: &str| {
        let broken = format!(
            "{{{{ if eq .Values.size \"wrong\" }}}}\n{}\n{{{{ end }}}}",
            hook_job("fail", "post-upgrade", "false")
        );
        let widget = write_definition(&host, name, &format!("{name}.test"));
        let templates = [
            hook("pre-install", ""),
            config_map("sized", "", SIZED),
            widget,
            MADE_UP_PASSWORD.into(),
            CLAIM.into(),
            broken,
        ];
        write_chart(&host, name, "", &templates, &[])
    };
    let (adopted, disabled) = (write("adopted"), write("disabled"));
    let example = format!("{}/hello", super::lifecycle::EXAMPLE);
    release.skiff(&host, &["create", "cluster", "--wait=15m", "--provider=native"]).ok();
    release.skiff(&host, &["enable", &adopted, &disabled, &example]).ok();
    host.use_own_cache(&cache_dir());

    let cluster = Cluster::attach(&host, "test");
    let get = |object: &str| cluster.get(&["-n", "adopted", object]);
    let uids = || {
        ["configmap/pre-install", "secret/made-up", "pvc/data"].map(|it| get(it)["metadata"]["uid"].take())
    };
    let pod = || cluster.kubectl(&["-n", "hello", "get", "pods", "--output=name"]).ok();
    let before = (uids(), get("secret/made-up")["data"].take(), pod());
    assert_eq!(["adopted", "disabled", "hello"].map(|name| status(&cluster, name)), ["enabled"; 3]);

    cluster.skiff(&["enable", &adopted, "--size=wrong"]).fails().says("rolled back");
    assert!(!is_listed(&cluster, "adopted"));
    assert_eq!(get("configmap/sized")["data"]["size"], "small");

    cluster.skiff(&["enable", &adopted, "--size=large", &example]).ok();
    assert!(is_listed(&cluster, "adopted") && is_listed(&cluster, "hello"));
    assert_eq!(get("widget.adopted.test/one")["spec"]["size"], "large");
    assert_eq!((uids(), get("secret/made-up")["data"].take(), pod()), before);
    assert_eq!(super::fetch(&host, &["http://127.0.0.1:8088/"]), "Hello");

    cluster.skiff(&["disable", "adopted", "disabled", "hello"]).ok();
    for name in ["adopted", "disabled"] {
        assert!(exists(&cluster, &["-n", name, "pvc/data"]), "{name}");
        assert!(!exists(&cluster, &["-n", name, "configmap/sized", "configmap/pre-install"]), "{name}");
    }
    assert!(!exists(&cluster, &["namespace/hello"]));
}
