//! The pull-through cache that nodes share, `cache list` and `prune`.

use serde_json::json;
use skiff_testkit::{Cluster, Feature, Host, Provider, REGISTRY, Registry, TestImage, eventually, seconds};

use super::registries::{HUB, PRIVATE, Registries, make_keys};
use super::{cached_kinds, greeting_in, pod_of, use_own_cache};

fn greeting_of(cluster: &Cluster<'_>, pod: &str, node: &str, image: &str) -> String {
    greeting_in(cluster, &pod_of(cluster, pod, node, image, "Always"))
}

fn push(host: &Host, registries: &Registries<'_>, repository: &str, greeting: &str) {
    registries.plain.push(repository, "1", &[&TestImage::build(host, &format!("echo {greeting} >greeting"))]);
}

/// How many layers and configs of `repository` a registry has sent, by its access log.
fn blobs_sent(log: &str, repository: &str) -> usize {
    log.lines()
        .filter(|line| line.contains(&format!("GET /v2/{repository}/blobs/")) && line.contains("\" 200 "))
        .count()
}

pub fn route_to_plain_registry(cluster: &Cluster<'_>) {
    let script = format!(
        "mkdir -p /etc/containerd/certs.d/{REGISTRY}
         echo '[host.\"http://{REGISTRY}\"]' >/etc/containerd/certs.d/{REGISTRY}/hosts.toml"
    );
    cluster.nodes().iter().for_each(|node| drop(cluster.node_exec(node, &script).ok()));
}

fn two_nodes_download_once(cluster: &Cluster<'_>, registries: &mut Registries<'_>) {
    route_to_plain_registry(cluster);
    push(cluster.host, registries, "public", "first");
    push(cluster.host, registries, "plain", "plain");
    let pods = ["control-plane", "worker"].map(|node| {
        [("hub", format!("{HUB}/public:1")), ("plain", format!("{REGISTRY}/plain:1"))]
            .map(|(name, image)| pod_of(cluster, &format!("{name}-{node}"), node, &image, "Always"))
    });
    cluster.apply(json!({ "apiVersion": "v1", "kind": "List", "items": pods.concat() }));
    let greetings: Vec<_> = pods.concat().iter().map(|pod| greeting_in(cluster, pod)).collect();
    assert_eq!(greetings, ["first", "plain", "first", "plain"]);
    assert_eq!(blobs_sent(&registries.hub.output().stdout, "public"), 2, "one config and one layer");
    assert_eq!(blobs_sent(&registries.plain.log(), "plain"), 2, "one config and one layer");
}

fn a_moved_tag_is_noticed(cluster: &Cluster<'_>, registries: &Registries<'_>) {
    push(cluster.host, registries, "public", "second");
    assert_eq!(greeting_of(cluster, "moved", "worker", &format!("{HUB}/public:1")), "second");
}

fn a_private_image_is_pulled_with_its_secret(cluster: &Cluster<'_>, registries: &Registries<'_>) {
    push(cluster.host, registries, "private", "classified");
    let secret = ["create", "secret", "docker-registry", "login", "--docker-server", PRIVATE];
    cluster.kubectl(&secret).args(["--docker-username=me", "--docker-password=secret"]).ok();
    let mut pod = pod_of(cluster, "allowed", "worker", &format!("{PRIVATE}/private:1"), "Always");
    pod["spec"]["imagePullSecrets"] = json!([{ "name": "login" }]);
    assert_eq!(greeting_in(cluster, &pod), "classified");
    assert_private_image_is_refused(cluster);
}

fn assert_private_image_is_refused(cluster: &Cluster<'_>) {
    cluster.apply(pod_of(cluster, "denied", "control-plane", &format!("{PRIVATE}/private:1"), "Always"));
    eventually(seconds(60), "the pull to fail", || {
        let state = cluster.get(&["pod", "denied"])["status"]["containerStatuses"][0]["state"].clone();
        let reason = state["waiting"]["reason"].as_str().unwrap_or_default();
        if ["ErrImagePull", "ImagePullBackOff"].contains(&reason) { Ok(()) } else { Err(state) }
    });
}

fn prune_frees_only_what_no_cluster_needs(cluster: Cluster<'_>) {
    let host = cluster.host;
    let has = |kind: &str| cached_kinds(host).iter().any(|listed| listed == kind);
    host.skiff(&["prune", "--dry-run"]).run().says("Would remove pulled-images");
    assert!(has("pulled-images") && has("cluster"));
    host.skiff(&["prune", "--all"]).ok();
    assert!(!has("pulled-images") && has("node-image"));
    cluster.run_pod("after-prune", "sleep 1d");
    cluster.delete();
    host.skiff(&["prune"]).ok();
    assert!(has("node-image"));
    host.skiff(&["prune", "--all"]).ok();
    assert_eq!(cached_kinds(host), [""; 0]);
}

fn pulled_images_are_shared(provider: Provider) {
    let mut host = provider.host(&[Feature::Uplink]);
    use_own_cache(&mut host);
    make_keys(&mut host);
    let mut registries = Registries::start(&host);
    let first = Cluster::create_named(&host, "first", provider, &["--workers", "1"]);
    two_nodes_download_once(&first, &mut registries);
    a_moved_tag_is_noticed(&first, &registries);
    a_private_image_is_pulled_with_its_secret(&first, &registries);
    first.delete();
    drop(registries);

    let second = Cluster::create_named(&host, "second", provider, &[]);
    route_to_plain_registry(&second);
    assert_eq!(greeting_of(&second, "hub", "control-plane", &format!("{HUB}/public:1")), "second");
    assert_eq!(greeting_of(&second, "plain", "control-plane", &format!("{REGISTRY}/plain:1")), "plain");
    assert_private_image_is_refused(&second);
    prune_frees_only_what_no_cluster_needs(second);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn native_nodes_share_pulled_images() {
    pulled_images_are_shared(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn docker_nodes_share_pulled_images() {
    pulled_images_are_shared(Provider::Docker);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn native_nodes_keep_the_cache_within_its_size() {
    the_cache_keeps_to_its_size(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn docker_nodes_keep_the_cache_within_its_size() {
    the_cache_keeps_to_its_size(Provider::Docker);
}

/// There is room for two of the three images, and none for the large one.
fn the_cache_keeps_to_its_size(provider: Provider) {
    let mut host = provider.host(&[Feature::Uplink]);
    use_own_cache(&mut host);
    host.set_env("SKIFF_PULL_CACHE_SIZE", "30Mi");
    let mut registry = Registry::start(&host);
    let cluster = Cluster::create(&host, provider, &[]);
    route_to_plain_registry(&cluster);
    for (name, size) in [("a", 10), ("b", 10), ("c", 10), ("large", 31)] {
        registry.push(
            name,
            "1",
            &[&TestImage::build(&host, &format!("head -c {size}M /dev/urandom >filler"))],
        );
    }
    let node = cluster.node("control-plane");
    for name in ["a", "b", "a", "c", "large", "a", "b"] {
        let pull_and_forget = format!(
            "crictl pull {REGISTRY}/{name}:1; crictl rmi {REGISTRY}/{name}:1
             ctr -n k8s.io leases create --id gc; ctr -n k8s.io leases delete --sync gc"
        );
        cluster.node_exec(&node, &pull_and_forget).ok();
        let used = cluster.node_exec(&node, "du -sm /var/cache/skiff/registry/v1/blobs | cut -f1").ok();
        assert!(used.trim().parse::<u32>().unwrap() <= 30, "{used} MiB after {name}");
    }
    let log = registry.log();
    assert_eq!(blobs_sent(&log, "a"), 2, "the image in use was downloaded again");
    assert!(blobs_sent(&log, "b") > 2, "the least recently used image stayed");
}
