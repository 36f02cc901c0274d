//! How pods end when a cluster stops, and that they work again when it has started.

use serde_json::{Value, json};
use skiff_testkit::{Cluster, Provider, seconds};

use super::patiently;

const WORKER: &str = "test-worker";
const CONTROL_PLANE: &str = "test-control-plane";
const SERVE: &str = "mkdir -p /www/cgi-bin; echo served >/www/index.html
    printf '#!/bin/sh\\necho http-hook >>/log/%s\\necho\\n' $POD >/www/cgi-bin/hook; chmod +x /www/cgi-bin/hook; httpd -h /www";

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn native_ends_pods_in_order() {
    in_order(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn docker_ends_pods_in_order() {
    in_order(Provider::Docker);
}

/// A container that runs `last` on SIGTERM. `note WORD` adds a line to the pod's log, in the node's `/var/endings`.
fn container(pod: &str, name: &str, last: &str) -> Value {
    let script = format!(
        "note() {{ echo $1 >>/log/$POD; }}; last() {{ {last}; exit 0; }}; trap last TERM; [ {name} != main ] || {{ {SERVE}; }}; sleep 1d & wait"
    );
    json!({
        "name": name, "image": skiff_testkit::BUSYBOX, "command": ["sh", "-c", script],
        "env": [{"name": "POD", "value": pod}], "volumeMounts": [{"name": "log", "mountPath": "/log"}],
    })
}

pub fn pod(name: &str, node: &str, last: &str) -> Value {
    let mut pod = Cluster::pod_manifest(name, "");
    pod["spec"] = json!({
        "nodeName": node, "terminationGracePeriodSeconds": 60, "containers": [container(name, "main", last)],
        "volumes": [{"name": "log", "hostPath": {"path": "/var/endings", "type": "DirectoryOrCreate"}}],
    });
    pod
}

/// The pod `slow` has a hook, needs four seconds to end, and is Ready three seconds after it starts.
pub fn start_slow_pod(cluster: &Cluster, node: &str) {
    let mut slow = pod(
        "slow",
        node,
        "note term; sleep 4; nslookup kubernetes.default.svc.cluster.local && nc -w5 $KUBERNETES_SERVICE_HOST 443 </dev/null && note saved",
    );
    let main = &mut slow["spec"]["containers"][0];
    main["lifecycle"] = json!({"preStop": {"exec": {"command": ["sh", "-c", "echo hook >>/log/slow"]}}});
    main["readinessProbe"] =
        json!({"httpGet": {"port": 80}, "initialDelaySeconds": 3, "periodSeconds": 1, "timeoutSeconds": 10});
    let mut sidecar = container("slow", "sidecar", "note sidecar");
    sidecar["restartPolicy"] = "Always".into();
    slow["spec"]["initContainers"] = json!([sidecar]);
    cluster.start_pod(&slow);
    cluster.kubectl(&["expose", "pod/slow", "--port=80"]).ok();
}

/// Checks, without waiting, that `slow` works again and how it ended.
#[track_caller]
pub fn assert_slow_pod_is_back(cluster: &Cluster, node: &str) {
    let address = cluster.kubectl(&["get", "service/slow", "--output=jsonpath={.spec.clusterIP}"]).ok();
    assert_eq!(
        cluster.node_exec(CONTROL_PLANE, &format!("curl -fsS -m10 http://{address}")).ok(),
        "served\n"
    );
    assert_eq!(take_log(cluster, node, "slow"), "hook\nterm\nsaved\nsidecar\n");
}

fn take_log(cluster: &Cluster, node: &str, pod: &str) -> String {
    cluster.node_exec(node, &format!("cd /var/endings; touch {pod}; cat {pod}; rm {pod}")).ok()
}

fn in_order(provider: Provider) {
    let host = provider.host(&[]);
    let cluster = Cluster::create(&host, provider, &["--workers=1"]);
    start_slow_pod(&cluster, WORKER);
    let mut hooked = pod("hooked", WORKER, "note term");
    hooked["spec"]["restartPolicy"] = "OnFailure".into();
    hooked["spec"]["containers"][0]["ports"] = json!([{"name": "web", "containerPort": 80}]);
    hooked["spec"]["containers"][0]["lifecycle"] =
        json!({"preStop": {"httpGet": {"port": "web", "path": "/cgi-bin/hook"}}});
    cluster.start_pod(&hooked);
    let mut critical = pod(
        "critical",
        CONTROL_PLANE,
        "wget -qO- -T1 http://slow || note after-workloads; nc -w5 $KUBERNETES_SERVICE_HOST 443 </dev/null && note before-api",
    );
    critical["spec"]["priorityClassName"] = "system-cluster-critical".into();
    cluster.start_pod(&critical);
    let assert_ended_in_order = || {
        assert_slow_pod_is_back(&cluster, WORKER);
        assert_eq!(take_log(&cluster, WORKER, "hooked"), "http-hook\nterm\n");
        assert_eq!(take_log(&cluster, CONTROL_PLANE, "critical"), "after-workloads\nbefore-api\n");
        cluster.kubectl(&["wait", "--for=condition=Ready", "--timeout=0", "pods", "--all"]).ok();
    };

    cluster.skiff(&["pause"]).ok();
    patiently(&cluster, &["stop"]);
    patiently(&cluster, &["start"]);
    assert_ended_in_order();
    if provider == Provider::Native {
        patiently(&cluster, &["refresh-certs"]);
    } else {
        host.docker(&["stop", CONTROL_PLANE, WORKER]).ok();
        patiently(&cluster, &["start"]);
    }
    assert_ended_in_order();

    let mut stubborn = pod("stubborn", WORKER, "sleep 1d");
    stubborn["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    cluster.start_pod(&stubborn);
    let stopped = cluster.skiff(&["stop", "--grace-period=2"]).deadline(seconds(60)).run();
    assert!(stopped.says("default/stubborn").success(), "{stopped}");
}
