//! Images that are assembled with nothing of the host's. The builds download, so they run outside a sandbox.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use skiff_testkit::{Cmd, Feature, Host, cache_dir, ensure_node_image, eventually, seconds, skiff_binary};
use tempfile::TempDir;

use crate::commands::readme;
use crate::hosts::rootless::User;

const NOBODY: u32 = 65534;
const ELF_AARCH64: [u8; 2] = [183, 0];

/// An ordinary user with an empty cache, and no program at all on `PATH`.
struct Newcomer(TempDir);

impl Newcomer {
    fn new() -> Self {
        let home = tempfile::tempdir_in("/var/tmp").unwrap();
        fs_err::copy(skiff_binary(), home.path().join("skiff")).unwrap();
        fs_err::set_permissions(home.path(), PermissionsExt::from_mode(0o777)).unwrap();
        Self(home)
    }

    fn build(&self, args: &[&str]) -> Cmd {
        let home = self.0.path();
        let mut skiff = Command::new(home.join("skiff"));
        skiff
            .uid(NOBODY)
            .gid(NOBODY)
            .env("PATH", home.join("empty"))
            .env("HOME", home)
            .env("SKIFF_HOME", home);
        Cmd::from(skiff).dir(home).args(["build", "node-image"]).args(args).deadline(seconds(900))
    }

    fn cache(&self) -> PathBuf {
        self.0.path().join("cache")
    }
}

fn files_in(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = walkdir::WalkDir::new(dir).into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
}

#[test]
fn two_first_runs_of_a_user_with_no_tools_share_one_build() {
    let user = Newcomer::new();
    let builds = [(); 2].map(|()| user.build(&["--kubernetes-version=1.33", "--no-addons"]).spawn());
    let outputs = builds.map(|build| build.wait());
    assert!(outputs.iter().all(|output| output.stdout == "localhost/skiff/node:v1.33.4\n"), "{outputs:#?}");
    let builders = outputs.iter().filter(|output| output.stderr.contains("Building the node image"));
    assert_eq!(builders.count(), 1, "{outputs:#?}");

    let images = skiff_image::Store::new(&user.cache()).images().unwrap();
    let [image] = &images[..] else { panic!("expected one image: {images:?}") };
    let kubelet = Cmd::from(Command::new(image.rootfs.join("usr/bin/kubelet")));
    assert_eq!(kubelet.arg("--version").ok(), "Kubernetes v1.33.4\n");
    for file in walkdir::WalkDir::new(&image.rootfs) {
        let (path, metadata) = file.and_then(|file| Ok((file.path().to_owned(), file.metadata()?))).unwrap();
        let is_plain = metadata.is_file() || metadata.is_dir() || metadata.is_symlink();
        assert!(is_plain && metadata.uid() == NOBODY && metadata.mode() & 0o6000 == 0, "{}", path.display());
    }
    let packages = fs_err::read_to_string(image.rootfs.join(skiff_image::INVENTORY)).unwrap();
    for package in ["\"containerd\"", "\"libc6\"", "\"kubernetes-server\""] {
        assert!(packages.contains(package), "{package} is not in {packages}");
    }
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn the_image_of_a_user_with_no_tools_runs_the_readme_and_ingress() {
    let newcomer = Newcomer::new();
    newcomer.build(&[]).ok();
    let host = Host::without_image(&[Feature::Uplink]);
    let user = User::add(&host);
    let install = r#"mkdir -p user/bin user/.cache; cp -a "$1" user/.cache/skiff; cp "$2" user/bin/skiff
        chown -R --reference=user user/.cache user/bin"#;
    host.sh(install).args([newcomer.cache(), skiff_binary()]).ok();
    let _profile = user.load_profile_if_needed();

    let (delete, others) =
        readme::commands().split_last().map(|(last, rest)| (*last, rest.join("\n"))).unwrap();
    assert!(user.sh(&others).ok().contains("Address: 10.96.0.1"));
    user.sh("skiff enable ingress
        skiff kubectl run web --image=localhost/skiff/busybox --port=80 --expose -- httpd -f -h /etc
        skiff kubectl create ingress web --rule='/*=web:80'")
        .ok();
    let fetch = || host.command("curl").args(["-fsS", "-m3", "http://127.0.0.1:8080/hostname"]).attempt();
    assert_eq!(eventually(seconds(90), "the ingress", fetch), "web\n");
    user.sh(delete).ok();
}

#[test]
#[ignore = "installs qemu-user; scripts/test-long runs it"]
fn an_arm64_base_is_arm64_throughout_and_runs() {
    Cmd::from(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/install-test-packages")))
        .arg("qemu-user")
        .ok();
    let user = Newcomer::new();
    let root = PathBuf::from(user.build(&["--base", "--platform=linux/arm64"]).ok().trim());
    let mut programs = 0;
    // The cache also holds the tools layer, and the unpacked layers of the images in both.
    for path in files_in(&user.cache()) {
        let mut head = Vec::new();
        fs_err::File::open(&path).unwrap().take(20).read_to_end(&mut head).unwrap();
        if head.starts_with(b"\x7fELF") {
            assert_eq!(head[18..], ELF_AARCH64, "{}", path.display());
            programs += 1;
        }
    }
    assert!(programs > 500, "only {programs} ELF files");
    let run =
        |program: &str| Cmd::from(Command::new("qemu-aarch64")).arg("-L").arg(&root).arg(root.join(program));
    assert_eq!(run("usr/bin/bash").args(["-c", "echo $HOSTTYPE"]).ok(), "aarch64\n");
    assert!(run("usr/bin/containerd").arg("--version").ok().contains(" 2."));
}

/// Serves Debian's archive on loopback, with what `tamper` does to each file. Returns the address.
fn mirror_that(tamper: fn(&str, &mut Vec<u8>)) -> String {
    let sources = fs_err::read_to_string(ensure_node_image().rootfs.join("etc/apt/sources.list")).unwrap();
    let origin = sources.split(' ').nth(1).unwrap().trim_end_matches('/').to_owned();
    let serve = move |mut client: TcpStream| {
        let head = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let head: Vec<_> = head.collect();
        let path = head.first()?.split(' ').nth(1)?;
        let fetched =
            Command::new("curl").args(["-fsSL", "-m120", &format!("{origin}{path}")]).output().ok()?;
        let (status, mut body) = (if fetched.status.success() { 200 } else { 404 }, fetched.stdout);
        tamper(path, &mut body);
        let head =
            format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
        client.write_all(&[head.as_bytes(), &body].concat()).ok()
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            let serve = serve.clone();
            std::thread::spawn(move || serve(client));
        }
    });
    address
}

#[test]
fn a_forged_index_or_package_is_refused_and_caches_nothing() {
    let forge_release: fn(&str, &mut Vec<u8>) = |path, body| {
        if path.ends_with("trixie/InRelease") {
            *body = str::from_utf8(body).unwrap().replacen("Label: Debian", "Label: Forged", 1).into();
        }
    };
    let forge_package: fn(&str, &mut Vec<u8>) = |path, body| {
        if path.contains("/base-files_") {
            body[100] ^= 1;
        }
    };
    for (tamper, complaint) in [(forge_release, "no valid signature"), (forge_package, "checksum mismatch")] {
        let home = tempfile::tempdir_in(cache_dir()).unwrap();
        let build = Cmd::from(Command::new(skiff_binary())).env("SKIFF_HOME", home.path());
        let build = build.args(["build", "node-image", "--base", "--platform=linux/arm64"]);
        build.env("SKIFF_DEBIAN_MIRROR", mirror_that(tamper)).fails().says(complaint);
        let left: Vec<_> = files_in(home.path()).filter(|path| path.metadata().unwrap().len() > 0).collect();
        assert!(left.is_empty(), "{left:?}");
    }
}
