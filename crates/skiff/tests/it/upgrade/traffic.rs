//! A Deployment with a disruption budget, and clients that use it and the API while something else happens.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use serde_json::json;
use skiff_testkit::{Cluster, eventually, seconds};

/// Each worker publishes the Deployment's NodePort.
pub const CONFIG: &str = "kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
- role: control-plane
- {role: worker, extraPortMappings: [{containerPort: 30080, hostPort: 8081, listenAddress: 127.0.0.1}]}
- {role: worker, extraPortMappings: [{containerPort: 30080, hostPort: 8082, listenAddress: 127.0.0.1}]}
";

pub fn deploy_web(cluster: &Cluster) {
    let mut pod =
        Cluster::pod_manifest("web", "echo hello >/tmp/index.html; trap exit TERM; httpd -f -h /tmp & wait");
    pod["spec"]["restartPolicy"] = "Always".into();
    pod["spec"]["terminationGracePeriodSeconds"] = 30.into();
    // As in production, a pod must serve on until kube-proxy has stopped sending to it.
    pod["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"exec": {"command": ["sleep", "4"]}}});
    pod["spec"]["containers"][0]["readinessProbe"] =
        json!({"httpGet": {"port": 80}, "periodSeconds": 2, "timeoutSeconds": 5});
    let (labels, metadata) = (json!({"app": "web"}), json!({"name": "web"}));
    let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
            "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata,
            "spec": {"minAvailable": 1, "selector": {"matchLabels": labels}}},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata,
            "spec": {"type": "NodePort", "selector": labels, "ports": [{"port": 80, "nodePort": 30080}]}},
    ]}));
    cluster.kubectl(&["rollout", "status", "deployment/web"]).deadline(seconds(180)).ok();
}

fn fetch(port: u16) -> std::io::Result<()> {
    let (mut stream, mut page) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, String::new());
    stream.set_read_timeout(Some(seconds(3)))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut page)?;
    if page.ends_with("hello\n") { Ok(()) } else { Err(std::io::Error::other(page)) }
}

/// Sets its flag also when the work panics, so that the clients end.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Fails if, during `work`, the Deployment ever answers through neither worker, as a load balancer would see it.
pub fn with_traffic<T>(cluster: &Cluster, work: impl FnOnce() -> T) -> T {
    let (host, has_ended) = (cluster.host, AtomicBool::new(false));
    host.in_network(|| eventually(seconds(30), "both workers", || fetch(8081).and_then(|()| fetch(8082))));
    std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            host.in_network(|| {
                let (start, mut asked, mut failures) = (std::time::Instant::now(), 0, Vec::new());
                while !has_ended.load(Ordering::Relaxed) {
                    asked += 1;
                    if let Err(error) = fetch(8081).or_else(|_| fetch(8082)) {
                        failures.push(format!("at {:.1?}: {error}", start.elapsed()));
                    }
                    std::thread::sleep(Duration::from_millis(200));
                }
                (asked, failures, start.elapsed())
            })
        });
        let ending = Ending(&has_ended);
        let result = with_writes(cluster, work);
        drop(ending);
        let (asked, failures, time) = client.join().unwrap();
        println!("{asked} requests in {time:.0?}");
        assert!(asked > 10 && failures.is_empty(), "of {asked} requests, these failed: {failures:#?}");
        result
    })
}

/// Fails if a write that the API acknowledged during `work` is gone afterwards.
pub fn with_writes<T>(cluster: &Cluster, work: impl FnOnce() -> T) -> T {
    static NUMBER: AtomicU32 = AtomicU32::new(0);
    let has_ended = AtomicBool::new(false);
    let (result, written) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut written = Vec::new();
            while !has_ended.load(Ordering::Relaxed) {
                let name = format!("write-{}", NUMBER.fetch_add(1, Ordering::Relaxed));
                if cluster.kubectl(&["create", "configmap", &name, "--request-timeout=5s"]).run().success() {
                    written.push(name);
                }
                std::thread::sleep(Duration::from_secs(3));
            }
            written
        });
        let ending = Ending(&has_ended);
        let result = work();
        drop(ending);
        (result, writer.join().unwrap())
    });
    println!("{} acknowledged writes", written.len());
    assert!(!written.is_empty(), "the API took no write");
    cluster.kubectl(&["get", "configmaps"]).args(&written).ok();
    result
}
