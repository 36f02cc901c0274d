//! An image for another processor, cached under the wanted name.

use skiff_testkit::{Cluster, Feature, Host, Provider, Registry, TestImage, ensure_node_image};

use super::{ENGINES, containers, load};

const FOREIGN: &str = TestImage::ARCHITECTURES[1];

fn load_foreign(host: &Host, engine: Provider, name: &str) {
    load(host, engine, &TestImage::build(host, "").labelled(FOREIGN), name);
    let inspect = host.command(engine.name()).args(["image", "inspect", "--format={{.Architecture}}", name]);
    assert_eq!(inspect.ok().trim(), FOREIGN);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn skiffs_own_image_replaces_a_foreign_one_whatever_the_default_platform() {
    let mut host = Provider::Docker.host(&[]);
    let image = ensure_node_image();
    for name in [&image.name, &image.unique_name()] {
        load_foreign(&host, Provider::Docker, name);
    }
    host.set_env("DOCKER_DEFAULT_PLATFORM", &format!("linux/{FOREIGN}"));

    let cluster = Cluster::create(&host, Provider::Docker, &[]);
    cluster.created.as_ref().unwrap().says("wrong-architecture");
    let node = cluster.get(&["node", &cluster.node("control-plane")]);
    assert_eq!(node["status"]["nodeInfo"]["architecture"], TestImage::ARCHITECTURES[0]);
}

#[test]
fn an_image_that_exists_only_for_another_processor_is_refused_before_any_node() {
    let host = Host::with(&[Feature::Docker, Feature::Podman]);
    let name = "localhost/only-foreign:v1";
    for engine in ENGINES {
        load_foreign(&host, engine, name);
        let create =
            || host.skiff(&["create", "cluster", "--retain", "--provider", engine.name(), "--image", name]);
        for create in [create(), create().env("DOCKER_DEFAULT_PLATFORM", format!("linux/{FOREIGN}"))] {
            create.fails().says("wrong-architecture").says(FOREIGN).says(TestImage::ARCHITECTURES[0]);
            assert_eq!(containers(&host, engine), [""; 0]);
            host.skiff(&["delete", "cluster"]).ok();
        }
    }
}

#[test]
fn a_foreign_image_is_replaced_from_a_registry_that_has_both() {
    let host = Host::with(&[Feature::Uplink, Feature::Docker]);
    let (registry, own) = (Registry::start(&host), TestImage::build(&host, ""));
    let name = registry.push("node", "v1", &[&own.labelled(FOREIGN), &own]);
    for platform in [String::new(), format!("linux/{FOREIGN}")] {
        load_foreign(&host, Provider::Docker, &name);
        let create = host.skiff(&["create", "cluster", "--provider=docker", "--image", &name]);
        // The image holds only busybox, so its node starts and then finds no Kubernetes.
        create.env("DOCKER_DEFAULT_PLATFORM", platform).fails().says("Adapted to wrong-architecture");
        let now = host.docker(&["image", "inspect", "--format={{.Architecture}}", &name]).ok();
        assert_eq!(now.trim(), TestImage::ARCHITECTURES[0]);
    }
}
