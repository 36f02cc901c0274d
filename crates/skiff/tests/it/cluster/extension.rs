//! Extending the API, and installing with Helm.

use serde_json::json;
use skiff_testkit::{Cluster, TestImage, eventually, seconds, store};

use super::{CLIENT, fetch, service, web_pod};

pub fn custom_resource(cluster: &Cluster) {
    let schema = json!({"type": "object", "properties": {"size": {"type": "integer", "maximum": 9}}});
    cluster.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "boats.example.test"},
        "spec": {
            "group": "example.test", "scope": "Namespaced", "names": {"kind": "Boat", "plural": "boats"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    }));
    cluster.wait("crd/boats.example.test", "condition=Established");
    let apply = |size: u32| {
        let boat = json!({"apiVersion": "example.test/v1", "kind": "Boat", "metadata": {"name": "dinghy"}, "size": size});
        cluster.kubectl(&["apply", "--filename=-"]).stdin(boat.to_string())
    };
    eventually(seconds(30), "the new kind to be discovered", || apply(3).attempt());
    apply(10).fails().says("less than or equal to 9");
    assert_eq!(cluster.get(&["boat/dinghy"])["size"], 3);
}

/// Adds socat, a certificate, and a handler that refuses every review that holds the word "contraband".
const WEBHOOK_IMAGE: &str = r#"
libraries=$(echo "$SANDBOX_TOOLS"/usr/lib/*-linux-gnu)
mkdir lib
cp "$SANDBOX_TOOLS/usr/bin/socat" bin/
cp "$libraries"/ld-linux-* lib/loader
lib/loader --library-path "$libraries" --list bin/socat | grep -o "$libraries/[^ ]*" | xargs cp -t lib
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
    -subj /CN=webhook -addext subjectAltName=DNS:webhook.default.svc
base64 -w0 cert.pem >"$HOME/webhook-ca"
cat >review <<'END'
#!/bin/sh
length=0
while read -r name value && [ "${#name}" -gt 1 ]; do
    [ "$name" != Content-Length: ] || length=${value%?}
done
request=$(head -c "$length")
uid=$(echo "$request" | grep -o '"uid":"[^"]*"' | head -n 1)
case $request in *contraband*) allowed=false ;; *) allowed=true ;; esac
answer='{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{'$uid',"allowed":'$allowed'}}'
printf 'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %s\r\nConnection: close\r\n\r\n%s' \
    "${#answer}" "$answer"
END
chmod +x review
"#;

pub fn admission_webhook(cluster: &Cluster) {
    let image = "example.test/webhook:1";
    let archive = TestImage::build(cluster.host, WEBHOOK_IMAGE).archive(image);
    cluster.skiff(&["load", "image-archive", "-"]).stdin(archive).ok();
    let listen = "OPENSSL-LISTEN:8443,fork,cert=/cert.pem,key=/key.pem,verify=0";
    let mut pod = Cluster::pod_manifest(
        "webhook",
        &format!("exec /lib/loader --library-path /lib /bin/socat {listen} EXEC:/review"),
    );
    pod["spec"]["containers"][0]["image"] = image.into();
    cluster.apply(service("webhook", 443, 8443));
    cluster.start_pod(&pod);

    let authority = fs_err::read_to_string(cluster.host.path("webhook-ca")).unwrap();
    cluster.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "customs"},
        "webhooks": [{
            "name": "customs.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"service": {"namespace": "default", "name": "webhook"}, "caBundle": authority},
            "objectSelector": {"matchLabels": {"inspect": "yes"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
        }],
    }));
    let create = |name: &str| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"inspect": "yes"}}});
        cluster.kubectl(&["create", "--dry-run=server", "--filename=-"]).stdin(map.to_string())
    };
    eventually(seconds(60), "the webhook to refuse", || {
        let output = create("contraband").run();
        if output.stderr.contains("denied the request") { Ok(()) } else { Err(output) }
    });
    create("groceries").ok();
}

pub fn helm_chart(cluster: &Cluster) {
    let helm = store().tool("helm", None, &skiff_process::Silent).unwrap();
    let host = cluster.host;
    host.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n");
    host.write("chart/templates/pod.yaml", web_pod("{{ .Release.Name }}").to_string());
    host.write("chart/templates/service.yaml", service("{{ .Release.Name }}", 80, 8080).to_string());
    let helm = |args: &[&str]| host.command(&helm).args(args).env("HELM_CACHE_HOME", host.path("helm")).ok();
    helm(&["install", "charted", "./chart", "--wait"]);
    assert_eq!(fetch(cluster, CLIENT, "http://charted"), "charted");
    helm(&["uninstall", "charted", "--wait"]);
    cluster.kubectl(&["get", "service/charted"]).fails().says("NotFound");
}
