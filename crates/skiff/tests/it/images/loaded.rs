//! A loaded image is the one that runs, under every name that it had.

use serde_json::json;
use skiff_testkit::{Cluster, Feature, Provider, REGISTRY, Registry, TestImage, checks, run_checks};

use super::{greeting_in, pod_of};

fn image(cluster: &Cluster<'_>, greeting: &str) -> TestImage {
    TestImage::build(cluster.host, &format!("echo {greeting} >greeting"))
}

fn load(cluster: &Cluster<'_>, archive: &[u8]) {
    let loaded = cluster.skiff(&["load", "image-archive", "-"]).stdin(archive).run();
    assert!(loaded.success() && !loaded.stderr.to_lowercase().contains("warning"), "{loaded}");
}

/// What a new pod on `node` finds in `image`.
#[track_caller]
fn run_on(cluster: &Cluster<'_>, node: &str, image: &str, pull_policy: &str) -> String {
    let name = format!("loaded-{}", fastrand::u32(..));
    let greeting = greeting_in(cluster, &pod_of(cluster, &name, node, image, pull_policy));
    cluster.kubectl(&["delete", "pod", &name, "--wait=false"]).ok();
    greeting
}

#[track_caller]
fn pull(cluster: &Cluster<'_>, image: &str) -> String {
    run_on(cluster, "control-plane", image, "Always")
}

fn in_control_plane(cluster: &Cluster<'_>, script: &str) -> skiff_testkit::Cmd {
    cluster.node_exec(&cluster.node("control-plane"), script)
}

pub fn latest_runs_with_no_registry(cluster: &Cluster<'_>) {
    for greeting in ["first", "second"] {
        load(cluster, &image(cluster, greeting).archive("newest:latest"));
        assert_eq!(pull(cluster, "newest"), greeting);
    }
}

pub fn a_digest_from_the_archive_runs(cluster: &Cluster<'_>) {
    let (archive, digest) = image(cluster, "pinned").multi_platform_archive("docker.io/library/pinned:1.0");
    load(cluster, &archive);
    assert_eq!(run_on(cluster, "control-plane", &format!("pinned:1.0@{digest}"), "Never"), "pinned");
    assert_eq!(pull(cluster, &format!("pinned@{digest}")), "pinned");
    let listed =
        in_control_plane(cluster, "ctr -n k8s.io images list name==docker.io/library/pinned:1.0").ok();
    assert!(listed.contains(&digest), "{listed}");
}

/// The file has a header, which the cache cannot follow.
pub fn a_loaded_name_wins_until_it_is_removed(cluster: &Cluster<'_>) {
    let registry = Registry::start(cluster.host);
    let name = registry.push("contested", "latest", &[&image(cluster, "published")]);
    let folder = format!("/etc/containerd/certs.d/{REGISTRY}");
    let hosts = format!("[host.'http://{REGISTRY}']\n[host.'http://{REGISTRY}'.header]\nx-team = 'a'\n");
    in_control_plane(cluster, &format!("mkdir -p {folder}; cat >{folder}/hosts.toml")).stdin(hosts).ok();
    assert_eq!(pull(cluster, &name), "published");
    registry.push("contested", "latest", &[&image(cluster, "moved")]);
    assert_eq!(pull(cluster, &name), "moved");

    load(cluster, &image(cluster, "mine").archive(&name));
    assert_eq!([pull(cluster, &name), pull(cluster, &name)], ["mine", "mine"]);
    in_control_plane(cluster, &format!("ctr -n k8s.io images rm {name}")).ok();
    assert_eq!(pull(cluster, &name), "moved");
}

fn an_image_that_ctr_imported_counts_as_loaded(cluster: &Cluster<'_>) {
    let archive = image(cluster, "imported").archive("imported:latest");
    in_control_plane(cluster, "ctr -n k8s.io images import -").stdin(archive).ok();
    assert_eq!([pull(cluster, "imported"), pull(cluster, "imported")], ["imported", "imported"]);
}

fn a_push_to_the_add_on_ends_it(cluster: &Cluster<'_>) {
    const NAME: &str = "localhost:32000/app:latest";
    cluster.skiff(&["enable", "registry"]).ok();
    let push = |greeting| {
        cluster.host.docker(&["load"]).stdin(image(cluster, greeting).archive(NAME)).ok();
        cluster.host.docker(&["push", NAME]).ok();
    };
    push("pushed-before");
    load(cluster, &image(cluster, "loaded").archive(NAME));
    assert_eq!(pull(cluster, NAME), "loaded");
    push("pushed-after");
    assert_eq!(pull(cluster, NAME), "pushed-after");
}

fn it_lasts_through_a_restore_and_reaches_a_new_node(cluster: &Cluster<'_>) {
    let (archive, digest) =
        image(cluster, "saved").multi_platform_archive("docker.io/library/lasting:latest");
    load(cluster, &archive);
    assert_eq!(pull(cluster, "lasting"), "saved");
    cluster.skiff(&["snapshot", "save", "a"]).ok();
    load(cluster, &image(cluster, "later").archive("lasting:latest"));
    assert_eq!(pull(cluster, "lasting"), "later");
    cluster.skiff(&["snapshot", "restore", "a"]).ok();
    assert_eq!(pull(cluster, "lasting"), "saved");
    cluster.skiff(&["create", "node"]).ok();
    assert_eq!(run_on(cluster, "worker", "lasting", "Always"), "saved");
    assert_eq!(run_on(cluster, "worker", &format!("lasting@{digest}"), "Never"), "saved");
}

/// It also has an image whose layers containerd dropped, and which only the shared cache still has.
fn an_export_of_everything_imports_again(cluster: &Cluster<'_>) {
    let registry = Registry::start(cluster.host);
    super::cache::route_to_plain_registry(cluster);
    let pulled = registry.push("exported", "1", &[&image(cluster, "pulled")]);
    assert_eq!(pull(cluster, &pulled), "pulled");
    drop(registry);
    let (archive, digest) = image(cluster, "kept").multi_platform_archive("docker.io/library/kept:1");
    load(cluster, &archive);

    let microk8s = |args: &[&str]| cluster.host.microk8s(args).env("SKIFF_CLUSTER_NAME", &cluster.name);
    let file = cluster.host.write("exports/all.tar", "older");
    microk8s(&["images", "export-local", "exports/all.tar", "kept:1", "absent:1"]).fails().says("absent:1");
    assert_eq!(fs_err::read_to_string(&file).unwrap(), "older");
    microk8s(&["images", "export-local", "exports/all.tar"]).ok();
    assert_eq!(cluster.host.sh("ls -A exports").ok(), "all.tar\n");
    assert!(cluster.host.sh("tar -xOf exports/all.tar index.json").ok().contains("/kube-apiserver"));

    in_control_plane(cluster, &format!("crictl rmi {pulled} kept:1")).ok();
    microk8s(&["images", "import", "exports/all.tar"]).ok();
    assert_eq!(run_on(cluster, "control-plane", &pulled, "Never"), "pulled");
    assert_eq!(run_on(cluster, "control-plane", &format!("kept@{digest}"), "Never"), "kept");
}

fn loaded_images_run(provider: Provider) {
    let host = skiff_testkit::Host::with(&[Feature::Docker, Feature::Uplink]);
    let cluster = Cluster::create(&host, provider, &[]);
    run_checks(
        &cluster,
        checks![
            latest_runs_with_no_registry,
            a_digest_from_the_archive_runs,
            an_image_that_ctr_imported_counts_as_loaded,
            an_export_of_everything_imports_again,
            a_loaded_name_wins_until_it_is_removed,
            a_push_to_the_add_on_ends_it,
            it_lasts_through_a_restore_and_reaches_a_new_node,
        ],
    );
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn native_nodes_run_loaded_images() {
    loaded_images_run(Provider::Native);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn docker_nodes_run_loaded_images() {
    loaded_images_run(Provider::Docker);
}

/// Both of containerd's ways to name a mirror of Docker Hub, other than the usual folder.
#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_loaded_image_comes_before_the_users_mirrors() {
    let host = Provider::Native.host(&[Feature::Uplink]);
    let registry = Registry::start(&host);
    host.write("hosts/_default/hosts.toml", format!("[host.'http://{REGISTRY}']\n"));
    let table = "plugins.\"io.containerd.grpc.v1.cri\".registry";
    for patch in [
        format!("[{table}.mirrors.\"docker.io\"]\nendpoint = ['http://{REGISTRY}']"),
        format!("[{table}]\nconfig_path = '/opt/hosts'"),
    ] {
        let mounts = json!([{"hostPath": host.path("hosts"), "containerPath": "/opt/hosts"}]);
        let config = json!({
            "kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4",
            "containerdConfigPatches": [patch], "nodes": [{"role": "control-plane", "extraMounts": mounts}],
        });
        let config = host.write("cluster.yaml", config.to_string());
        let cluster = Cluster::create(&host, Provider::Native, &["--config", config.to_str().unwrap()]);
        registry.push("library/app", "latest", &[&image(&cluster, "mirrored")]);
        assert_eq!(pull(&cluster, "app"), "mirrored");
        for name in ["app:latest", "quay.example.test/app:latest"] {
            load(&cluster, &image(&cluster, "mine").archive(name));
            assert_eq!(pull(&cluster, name), "mine");
        }
        cluster.delete();
    }
}
