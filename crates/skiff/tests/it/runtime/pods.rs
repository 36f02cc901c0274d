//! Fields of a pod that need the runtime's or the node's help.

use serde_json::json;
use skiff_testkit::{Cluster, TestImage, eventually, seconds};

use super::in_node;

pub fn user_namespace(cluster: &Cluster<'_>) {
    // On a machine with DMI, the node covers a file in /sys as well.
    in_node(cluster, "mount --bind /etc/hostname /sys/class/net/lo/ifalias").ok();
    let mut pod = Cluster::pod_manifest("userns", "echo mine >/data/file; sleep 1d");
    pod["spec"]["hostUsers"] = json!(false);
    pod["spec"]["volumes"] = json!([{ "name": "data", "emptyDir": {} }]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{ "name": "data", "mountPath": "/data" }]);
    cluster.start_pod(&pod);
    let map = cluster.exec("userns", "cat /proc/self/uid_map").ok();
    let map: Vec<_> = map.split_whitespace().collect();
    assert!(matches!(map[..], ["0", outside, "65536"] if outside != "0"), "{map:?}");
    assert_eq!(cluster.exec_until_ok("userns", "stat -c %u /data/file /bin/busybox"), "0\n0\n");
    cluster.exec_until_ok("userns", "nslookup kubernetes.default.svc.cluster.local");
}

pub fn sidecar(cluster: &Cluster<'_>) {
    let mut pod = Cluster::pod_manifest("sidecar", "wget -qO- 127.0.0.1:8080/passwd");
    pod["spec"]["restartPolicy"] = json!("Never");
    pod["spec"]["initContainers"] = json!([{
        "name": "side", "image": pod["spec"]["containers"][0]["image"], "restartPolicy": "Always",
        "command": ["httpd", "-f", "-p", "8080", "-h", "/etc"],
        "startupProbe": { "tcpSocket": { "port": 8080 }, "periodSeconds": 1, "failureThreshold": 120 },
    }]);
    cluster.apply(pod);
    cluster.wait("pod/sidecar", "jsonpath={.status.phase}=Succeeded");
    assert!(cluster.kubectl(&["logs", "sidecar", "-c", "main"]).ok().starts_with("root:"));
}

pub fn resize_in_place(cluster: &Cluster<'_>) {
    let resources =
        |memory: &str| json!({ "limits": { "memory": memory }, "requests": { "memory": memory } });
    let mut pod = Cluster::pod_manifest("resized", "sleep 1d");
    pod["spec"]["containers"][0]["resources"] = resources("32Mi");
    cluster.start_pod(&pod);
    let patch = json!({ "spec": { "containers": [{ "name": "main", "resources": resources("64Mi") }] } });
    cluster.kubectl(&["patch", "pod/resized", "--subresource=resize", "--patch", &patch.to_string()]).ok();
    let limit =
        "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>/dev/null | grep -x 67108864";
    cluster.exec_until_ok("resized", limit);
    assert_eq!(cluster.get(&["pod/resized"])["status"]["containerStatuses"][0]["restartCount"], 0);
}

pub fn image_volume(cluster: &Cluster<'_>) {
    let image = TestImage::build(cluster.host, "echo weights >model");
    cluster.skiff(&["load", "image-archive", "-"]).stdin(image.archive("model:1")).ok();
    let mut pod = Cluster::pod_manifest("image-volume", "sleep 1d");
    pod["spec"]["volumes"] = json!([{ "name": "model", "image": { "reference": "model:1" } }]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{ "name": "model", "mountPath": "/mnt" }]);
    cluster.start_pod(&pod);
    assert_eq!(cluster.exec("image-volume", "cat /mnt/model").ok(), "weights\n");
}

pub fn low_ports_and_ping_without_root(cluster: &Cluster<'_>) {
    let mut pod = Cluster::pod_manifest("unprivileged", "httpd -f -p 80 -h /etc");
    pod["spec"]["containers"][0]["securityContext"] =
        json!({ "runAsUser": 1000, "runAsGroup": 1000, "capabilities": { "drop": ["ALL"] } });
    cluster.start_pod(&pod);
    cluster.exec_until_ok("unprivileged", "wget -qO- 127.0.0.1/passwd");
    // busybox's ping opens only raw sockets, so the node's Perl sends the echo request from the pod's network.
    let ping = r#"socket my $s, AF_INET, SOCK_DGRAM, 1 or die "socket: $!";
        send $s, pack("C2n3", 8, 0, 0, 0, 1), 0, pack_sockaddr_in(0, INADDR_LOOPBACK) or die "send: $!";
        alarm 30; recv $s, my $reply, 8, 0; print "type ", ord $reply"#;
    let script = format!(
        "nsenter --net --target \"$(pgrep -u 1000 -x httpd | head -n 1)\" --setuid 1000 --setgid 1000 perl -MSocket -e '{ping}'"
    );
    assert_eq!(in_node(cluster, &script).ok(), "type 0");
}

pub fn limits_are_the_highest_allowed(cluster: &Cluster<'_>) {
    cluster.run_pod("limits", "sleep 1d");
    let limits = |flag: &str| format!("ulimit -{flag}n; ulimit -{flag}c");
    assert_eq!(cluster.exec("limits", &limits("S")).ok(), cluster.exec("limits", &limits("H")).ok());
    let files: u64 = cluster.exec("limits", "ulimit -n").ok().trim().parse().unwrap();
    assert!(files > 1024, "{files}");
}

/// No NFS server runs here, and many kernels that run the tests have no client. So this stops at the helper's own error.
pub fn nfs_volume_reaches_the_mount_helper(cluster: &Cluster<'_>) {
    cluster.apply(
        "{apiVersion: v1, kind: PersistentVolume, metadata: {name: nfs}, spec: {capacity: {storage: 1Mi},
          accessModes: [ReadWriteMany], mountOptions: [retry=0, vers=4], nfs: {server: 127.0.0.1, path: /export}}}",
    );
    cluster.apply(
        "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: nfs}, spec: {storageClassName: '',
          volumeName: nfs, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Mi}}}}",
    );
    let mut pod = Cluster::pod_manifest("nfs", "sleep 1d");
    pod["spec"]["volumes"] = json!([{ "name": "nfs", "persistentVolumeClaim": { "claimName": "nfs" } }]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{ "name": "nfs", "mountPath": "/mnt" }]);
    cluster.apply(pod);
    eventually(seconds(120), "an error of mount.nfs", || {
        let events = cluster.kubectl(&["events", "--for=pod/nfs"]).ok();
        if events.contains("Output: mount.nfs: ") { Ok(()) } else { Err(events) }
    });
    // For version 3, mount.nfs runs this script and then asks for the lock service that it starts.
    let answer = in_node(cluster, "start-statd >/dev/null 2>&1; rpcinfo -T tcp 127.0.0.1 100024").ok();
    assert!(answer.contains("ready and waiting"), "{answer}");
}

pub fn no_pod_joins_a_shim(cluster: &Cluster<'_>) {
    let shims = ["grouped-1", "grouped-2"].map(|name| {
        let mut pod = Cluster::pod_manifest(name, &format!("sleep 1d; echo {name}"));
        pod["metadata"]["annotations"] = json!({ "io.containerd.runc.v2.group": "system" });
        cluster.start_pod(&pod);
        in_node(cluster, &format!("ps -o ppid= -p \"$(pgrep -f '^sh -c sleep 1d; echo {name}')\"")).ok()
    });
    assert_ne!(shims[0], shims[1]);
}
