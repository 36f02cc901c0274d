//! What is particular to Docker and Podman.

mod apart;
mod architecture;
mod beside_kind;
mod hosts;
mod lasting;
mod rootless;

use skiff_testkit::{Cluster, Host, Provider, TestImage};

const ENGINES: [Provider; 2] = [Provider::Docker, Provider::Podman];

/// The names of all of an engine's containers, sorted.
fn containers(host: &Host, engine: Provider) -> Vec<String> {
    let names = host.command(engine.name()).args(["ps", "--all", "--format={{.Names}}"]).ok();
    let mut names: Vec<_> = names.lines().map(str::to_owned).collect();
    names.sort();
    names
}

fn load(host: &Host, engine: Provider, image: &TestImage, name: &str) {
    host.command(engine.name()).arg("load").stdin(image.archive(name)).ok();
}

/// A container on the engine's network answers to its name, and the host to its own, from a node and a pod.
fn assert_names_resolve(cluster: &Cluster, engine: Provider) {
    let image = "localhost/neighbour:1";
    load(cluster.host, engine, &TestImage::build(cluster.host, "echo hello >tmp/index.html"), image);
    let run = |options: &[&str], port| {
        let run = cluster.host.command(engine.name()).args(["run", "--detach"]).args(options);
        run.args([image, "httpd", "-f", "-h", "/tmp", "-p", port]).ok()
    };
    run(&["--name=neighbour", "--network=skiff"], "80");
    run(&["--name=on-host", "--network=host"], "8099");
    cluster.run_pod("asker", "sleep 1d");
    for url in ["http://neighbour", "http://host.skiff.internal:8099"] {
        assert_eq!(cluster.exec_until_ok("asker", &format!("wget -qO- -T 5 {url}")), "hello\n");
        assert_eq!(
            cluster.node_exec(&cluster.node("control-plane"), &format!("curl -fsS -m 10 {url}")).ok(),
            "hello\n"
        );
    }
}
