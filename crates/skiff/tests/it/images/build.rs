//! `build node-image`. Builds that download run outside a sandbox, and start no cluster.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;
use skiff_testkit::{Cluster, Host, Provider, cache_dir, ensure_node_image, skiff_binary};

use super::cached_kinds;

/// A host with an empty cache, whose conda mirror answers `response` and whose Debian mirror never answers.
fn host_with_mirror(response: &'static str) -> (Host, TcpListener) {
    let mut host = Host::without_image(&[]);
    let [conda, debian] = [(); 2].map(|()| host.in_network(|| TcpListener::bind("127.0.0.1:0").unwrap()));
    for (variable, mirror) in [("SKIFF_CONDA_MIRROR", &conda), ("SKIFF_DEBIAN_MIRROR", &debian)] {
        host.set_env(variable, &format!("http://{}", mirror.local_addr().unwrap()));
    }
    host.set_env("SKIFF_HOME", &host.path("skiff").to_string_lossy());
    std::thread::spawn(move || {
        for mut stream in conda.incoming().map_while(Result::ok) {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            // A build that has failed hangs up on its other downloads.
            let _ = stream.write_all(response.as_bytes());
        }
    });
    (host, debian)
}

fn assert_nothing_is_left(host: &Host) {
    assert_eq!(cached_kinds(host), [""; 0]);
}

#[test]
fn a_bad_download_caches_nothing() {
    for (response, complaint) in [
        ("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nwrong", "checksum mismatch"),
        ("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 999\r\n\r\nshort", "broke after 5 bytes"),
        ("HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", "404 Not Found"),
    ] {
        let (host, _debian) = host_with_mirror(response);
        host.skiff(&["build", "node-image"]).fails().says(complaint).says("SKIFF_CONDA_MIRROR");
        assert_nothing_is_left(&host);
    }
}

/// A folder of small programs under Kubernetes' names, for builds that are not meant to finish.
fn stand_in_programs(host: &Host) {
    host.sh("mkdir programs; cd programs
        for name in kube{adm,ctl,let} kube-{apiserver,controller-manager,scheduler,proxy}; do cp /bin/true $name; done")
        .ok();
}

#[test]
fn an_interrupted_build_caches_nothing() {
    let (mut host, debian) = host_with_mirror("");
    let silent = host.in_network(|| TcpListener::bind("127.0.0.1:0").unwrap());
    host.set_env("SKIFF_CONDA_MIRROR", &format!("http://{}", silent.local_addr().unwrap()));
    let mut build = host.skiff(&["build", "node-image"]).spawn();
    let download = silent.accept().unwrap();
    let _index = debian.accept().unwrap();
    build.signal(Signal::INT);
    drop(download);
    assert!(!build.wait().says("interrupted").success());
    assert_nothing_is_left(&host);
}

#[test]
fn bad_sources_are_refused() {
    let (host, _debian) = host_with_mirror("");
    let refusal = |source: &str| host.skiff(&["build", "node-image", source]).fails();
    refusal("1.29").says("no patch version").says("skiff get versions");
    refusal("nowhere").says("is not a file, a directory, a URL or a version");
    stand_in_programs(&host);
    host.sh(
        "echo text >programs/kubelet; tar -czf whole.tar.gz programs; head -c 9000 whole.tar.gz >cut.tar.gz",
    )
    .ok();
    refusal("whole.tar.gz").says("kubelet in whole.tar.gz is not a Linux program");
    refusal("cut.tar.gz").says("cannot read cut.tar.gz");
    host.sh("rm programs/kube-proxy").ok();
    refusal("programs").says("programs lacks kube-proxy");
    assert_nothing_is_left(&host);
}

#[test]
fn pasta_is_fetched_where_neither_the_host_nor_an_image_has_it() {
    if skiff_process::find("pasta").is_some() {
        return skiff_testkit::cannot_run("this machine has pasta");
    }
    let cache = tempfile::tempdir().unwrap();
    let store = skiff_image::Store::new(cache.path());
    store.ensure_pasta(&skiff_process::Silent).unwrap();
    let roots = store.pasta_roots().unwrap();
    let [root] = &roots[..] else { panic!("expected one tree: {roots:?}") };
    let mut inside = Command::new("unshare");
    inside.args(["--net", "--mount-proc", "--root"]).arg(root);
    let version = inside.args(["/usr/bin/pasta", "--version"]).output().unwrap();
    assert!(version.status.success(), "{version:?}");
}

/// Packs the programs of the node image `$1` as upstream's server tarball has them.
const PACK_RELEASE: &str = r#"mkdir -p kubernetes/server/bin; echo v1.34.3+mine >kubernetes/version
    cp "$1"/usr/bin/kube{adm,ctl,let} kubernetes/server/bin/
    for archive in "$1"/opt/skiff/images/*/kube-*.tar; do
        tar -xOf "$archive" "$(tar -xOf "$archive" manifest.json | grep -o 'blobs/[^"]*' | tail -1)" |
            tar -x -C kubernetes/server/bin --strip-components=3 "usr/local/bin/$(basename "$archive" .tar)"
    done
    tar -c kubernetes | gzip -1 >server.tar.gz"#;

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_release_tarball_becomes_a_cluster() {
    let mut host = Host::new();
    host.sh(PACK_RELEASE).arg(ensure_node_image().rootfs).ok();
    let cache = tempfile::tempdir_in(cache_dir()).unwrap();
    let mut build = Command::new(skiff_binary());
    build
        .args(["build", "node-image", "--image", "node:mine", "--no-addons"])
        .arg(host.path("server.tar.gz"));
    let built = build.env("XDG_CACHE_HOME", cache.path()).env_remove("SKIFF_HOME").output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    host.set_env("XDG_CACHE_HOME", &cache.path().to_string_lossy());
    let cluster = Cluster::create(&host, Provider::Native, &["--image", "node:mine"]);
    assert_eq!(cluster.node_exec(&cluster.node("control-plane"), "cat /kind/version").ok(), "v1.34.3+mine");
    cluster.run_pod("works", "sleep 1d");
    cluster.delete();
}
