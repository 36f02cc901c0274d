//! `--image`: node images from registries and engines.

use serde_json::json;
use skiff_image::Store;
use skiff_process::Silent;
use skiff_spec::stack::Stack;
use skiff_testkit::ensure_node_image;
use skiff_testkit::{Cluster, Cmd, Feature, Host, Provider, REGISTRY, Registry, TestImage};

use super::registries::{HUB, PRIVATE, Registries, make_keys};
use super::{cached_kinds, greeting_in, pod_of, use_own_cache};

/// What skiff says once it has pulled and unpacked a test image.
const ARRIVED: &str = "it is not a node image";

fn create(host: &Host, image: &str) -> Cmd {
    host.skiff(&["create", "cluster", "--provider", "native", "--image", image])
}

fn credentials_are_dockers(host: &Host) {
    let private = format!("{PRIVATE}/public:1");
    create(host, &private).fails().says("401 Unauthorized").says("docker login");
    host.write(
        ".docker/config.json",
        json!({ "auths": { PRIVATE: { "auth": "bWU6c2VjcmV0" } } }).to_string(),
    );
    create(host, &private).fails().says(ARRIVED);

    host.write(".docker/config.json", json!({ "credHelpers": { PRIVATE: "test" } }).to_string());
    let helper = format!(
        "#!/bin/sh\n[ \"$(cat)\" = {PRIVATE} ] && echo '{}'",
        json!({ "Username": "me", "Secret": "secret" })
    );
    host.sh(r#"install /dev/stdin "$SANDBOX/bin/docker-credential-test""#).stdin(helper).ok();
    create(host, &private).fails().says(ARRIVED);
}

fn a_damaged_layer_is_refused(host: &Host) {
    host.sh(r#"for layer in $(find registry/data -name data -type f -size +100k); do
            printf x | dd of="$layer" bs=1 seek=50000 conv=notrunc
        done"#)
        .ok();
    create(host, &format!("{HUB}/public:1")).fails().says("checksum mismatch");
}

#[test]
fn a_bad_image_is_refused_before_any_node_starts() {
    let mut host = Host::without_image(&[Feature::Uplink]);
    host.set_env("SKIFF_HOME", &host.path("skiff").to_string_lossy());
    make_keys(&mut host);
    let registries = Registries::start(&host);
    let own = TestImage::build(&host, "");
    let foreign = own.labelled(TestImage::ARCHITECTURES[1]);
    registries.plain.push("public", "1", &[&foreign, &own]);
    registries.plain.push("public", "foreign", &[&foreign]);

    create(&host, &format!("{HUB}/public:1")).fails().says(ARRIVED);
    create(&host, &format!("{HUB}/public:2")).fails().says("404 Not Found");
    let is_for = format!("is for linux/{}", TestImage::ARCHITECTURES[1]);
    create(&host, &format!("{HUB}/public:foreign")).fails().says("wrong-architecture").says(&is_for);
    create(&host, &format!("{HUB}/public:1"))
        .env("SSL_CERT_FILE", "/dev/null")
        .fails()
        .says("tls-interception");
    create(&host, &format!("{REGISTRY}/public:1")).fails().says("cannot reach https://");
    create(&host, "Not/A/Name").fails().says("is not an image name");
    credentials_are_dockers(&host);
    a_damaged_layer_is_refused(&host);
    assert!(cached_kinds(&host).iter().all(|kind| kind == "kit"));
}

/// Flags as a mapping, which kind converts, and as v1beta4's list.
const KUBEADM_PATCHES: [&str; 2] = [
    "{kind: ClusterConfiguration, apiServer: {extraArgs: {event-ttl: 7h}}}",
    "{apiVersion: kubeadm.k8s.io/v1beta4, kind: JoinConfiguration,
      nodeRegistration: {kubeletExtraArgs: [{name: max-pods, value: '77'}]}}",
];

fn kubeadm_took_v1beta4(cluster: &Cluster<'_>) {
    for node in cluster.nodes() {
        // The look-alike refuses v1beta3. Validation wants the discovery file, which is gone after the join.
        let script = "touch /etc/skiff/discovery.conf; kubeadm config validate --config /kind/kubeadm.conf";
        cluster.node_exec(&node, script).ok();
    }
    let manifest = "cat /etc/kubernetes/manifests/kube-apiserver.yaml";
    assert!(cluster.node_exec(&cluster.node("control-plane"), manifest).ok().contains("--event-ttl=7h"));
    assert_eq!(cluster.get(&["node", &cluster.node("worker")])["status"]["capacity"]["pods"], "77");
}

/// No image here has the published digest, so the look-alike is filed under it in the cache.
fn latest_comes_from_the_published_image(host: &Host, version: &str) {
    let offers = host.skiff(&["get", "versions", "--format", "json"]).json();
    let published = offers[0]["image"].as_str().unwrap();
    let store = Store::new(&host.path("cache/skiff"));
    let image =
        store.images().unwrap().into_iter().find(|image| image.kubernetes_version == version).unwrap();
    store.tag(&image, &published.parse().unwrap(), &Silent).unwrap();
    let cluster = Cluster::create(host, Provider::Native, &["--kubernetes-version", "latest"]);
    cluster.created.as_ref().unwrap().says(&format!("Using kindest/node:{version}"));
    assert_eq!(host.skiff(&["get", "clusters", "--format", "json"]).json()[0]["kubernetesVersion"], version);
}

/// The look-alike has no busybox image, no pasta, and four CNI plugins.
fn it_has_got_the_tools(cluster: &Cluster<'_>) {
    let node = cluster.node("worker");
    cluster.node_exec(&node, "pasta --version").ok();
    cluster.skiff(&["enable", "multus"]).ok();
    let ipam = json!({"type": "host-local", "subnet": "192.0.2.0/24"});
    let network = json!({"cniVersion": "1.0.0", "type": "macvlan", "master": "eth0", "ipam": ipam});
    cluster.apply(json!({
        "apiVersion": "k8s.cni.cncf.io/v1", "kind": "NetworkAttachmentDefinition",
        "metadata": {"name": "lan"}, "spec": {"config": network.to_string()},
    }));
    let mut pod = Cluster::pod_manifest("two", "sleep 1d");
    pod["metadata"]["annotations"] = json!({"k8s.v1.cni.cncf.io/networks": "lan"});
    cluster.start_pod(&pod);
    assert!(cluster.exec("two", "ip address show net1").ok().contains("192.0.2."));
}

fn an_image_like_the_published_ones_runs(provider: Provider) {
    let (rootfs, version) = (ensure_node_image().rootfs, Stack::newest().version.as_str());
    let mut host = provider.host(&[Feature::Uplink]);
    skiff_testkit::store().tools_layer(skiff_image::host_architecture(), &Silent).unwrap();
    host.use_own_cache(&skiff_testkit::cache_dir());
    host.set_env("SKIFF_INSECURE_REGISTRIES", REGISTRY);
    let recipe = host.write("like-published.sh", include_str!("like-published.sh"));
    let node = TestImage::build(&host, &format!("bash {recipe:?} {rootfs:?} {version}"));
    let registry = Registry::start(&host);
    let image = registry.push("node", version, &[&node]);
    let config = json!({
        "kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "kubeadmConfigPatches": KUBEADM_PATCHES,
        "nodes": [{ "role": "control-plane" }, { "role": "worker" }],
    });
    let config = host.write("cluster.yaml", config.to_string());
    let cluster =
        Cluster::create(&host, provider, &["--image", &image, "--config", config.to_str().unwrap()]);

    kubeadm_took_v1beta4(&cluster);
    let system = cluster.kubectl(&["get", "pods", "-n", "kube-system", "-o", "jsonpath={..image}"]).ok();
    assert!(system.contains(&format!("registry.k8s.io/kube-apiserver:{version}")), "{system}");
    let subject = "openssl x509 -noout -subject -in /etc/kubernetes/pki/apiserver-kubelet-client.crt";
    let subject = cluster.node_exec(&cluster.node("control-plane"), subject).ok();
    assert_eq!(subject.trim(), "subject=CN=kube-apiserver-kubelet-client");

    let app = TestImage::build(&host, "echo hello >greeting");
    cluster.skiff(&["load", "image-archive", "-"]).stdin(app.archive("app:1")).ok();
    assert_eq!(
        greeting_in(&cluster, &pod_of(&cluster, "loaded", "control-plane", "app:1", "Never")),
        "hello"
    );
    cluster.exec_until_ok("loaded", "nslookup kubernetes.default.svc.cluster.local");
    it_has_got_the_tools(&cluster);
    super::cache::route_to_plain_registry(&cluster);
    let pulled = registry.push("app", "1", &[&TestImage::build(&host, "echo pulled >greeting")]);
    assert_eq!(
        greeting_in(&cluster, &pod_of(&cluster, "pulled", "control-plane", &pulled, "Always")),
        "pulled"
    );
    assert!(cached_kinds(&host).iter().any(|kind| kind == "pulled-images"));
    if provider == Provider::Native {
        cluster.delete();
        latest_comes_from_the_published_image(&host, version);
    }
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn an_image_like_the_published_ones_runs_natively() {
    an_image_like_the_published_ones_runs(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn an_image_like_the_published_ones_runs_in_docker() {
    an_image_like_the_published_ones_runs(Provider::Docker);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn an_image_in_docker_runs_natively() {
    let mut host = Host::with(&[Feature::Docker]);
    use_own_cache(&mut host);
    let script = r#"docker run --name change --network none "$1" sh -c 'rm /usr/bin/curl; echo mine >/marker'
        docker commit change node:mine"#;
    host.sh(script).arg(ensure_node_image().name).ok();
    let cluster = Cluster::create(&host, Provider::Native, &["--image", "node:mine"]);
    let node = cluster.node("control-plane");
    assert_eq!(cluster.node_exec(&node, "test ! -e /usr/bin/curl && cat /marker").ok(), "mine\n");
}
