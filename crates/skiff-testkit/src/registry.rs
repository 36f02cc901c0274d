//! Small images made on the spot, and a real registry to serve them.

use std::path::Path;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::{Background, Host, eventually, seconds};

/// Where [`Registry`] answers, in plain HTTP.
pub const REGISTRY: &str = "registry.example.test:5000";

const OCI: &str = "application/vnd.oci.image";

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, bytes)))
}

fn descriptor(kind: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": format!("{OCI}.{kind}"), "digest": sha256(bytes), "size": bytes.len()})
}

/// An image of one layer.
pub struct TestImage {
    layer: Vec<u8>,
    architecture: String,
}

impl TestImage {
    /// This machine's architecture and another one, as images name them.
    pub const ARCHITECTURES: [&str; 2] =
        if cfg!(target_arch = "aarch64") { ["arm64", "amd64"] } else { ["amd64", "arm64"] };

    /// busybox, and whatever `script` adds to the directory that it runs in. Needs [`crate::Feature::Tools`].
    pub fn build(host: &Host, script: &str) -> Self {
        let root = tempfile::tempdir_in(host.path("")).unwrap();
        let busybox = r#"mkdir bin tmp; cp "$(command -v busybox)" bin/
            for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "bin/$applet"; done"#;
        host.sh(&format!("{busybox}\n{script}")).dir(root.path()).ok();
        let mut layer = tar::Builder::new(Vec::new());
        layer.follow_symlinks(false);
        layer.sparse(false);
        layer.append_dir_all(".", root.path()).unwrap();
        Self { layer: layer.into_inner().unwrap(), architecture: Self::ARCHITECTURES[0].to_owned() }
    }

    /// The same files, claiming to be for `architecture`.
    pub fn labelled(&self, architecture: &str) -> Self {
        Self { layer: self.layer.clone(), architecture: architecture.to_owned() }
    }

    fn config(&self) -> Vec<u8> {
        let rootfs = json!({"type": "layers", "diff_ids": [sha256(&self.layer)]});
        let config = json!({"Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"], "Cmd": ["sh"]});
        json!({"architecture": self.architecture, "os": "linux", "config": config, "rootfs": rootfs})
            .to_string()
            .into()
    }

    /// The image as `docker save` would write it.
    pub fn archive(&self, name: &str) -> Vec<u8> {
        let manifest =
            json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]).to_string();
        pack([
            ("layer.tar", self.layer.clone()),
            ("config.json", self.config()),
            ("manifest.json", manifest.into()),
        ])
    }

    /// The image as an OCI archive whose index lists other platforms without holding them, and that index's digest.
    pub fn multi_platform_archive(&self, name: &str) -> (Vec<u8>, String) {
        let manifest = self.manifest().to_string().into_bytes();
        let entry = |manifest: &[u8], os: &str, architecture: &str| {
            let mut entry = descriptor("manifest.v1+json", manifest);
            entry["platform"] = json!({"os": os, "architecture": architecture});
            entry
        };
        let entries = [
            entry(b"32 bits", "linux", "386"),
            entry(&manifest, "linux", &self.architecture),
            entry(b"an attestation", "unknown", "unknown"),
        ];
        let index =
            json!({"schemaVersion": 2, "mediaType": format!("{OCI}.index.v1+json"), "manifests": entries});
        let index = index.to_string().into_bytes();
        let mut named = descriptor("index.v1+json", &index);
        named["annotations"] = json!({"io.containerd.image.name": name});
        let digest = sha256(&index);
        let blobs = [self.layer.clone(), self.config(), manifest, index]
            .map(|blob| (format!("blobs/{}", sha256(&blob).replace(':', "/")), blob));
        let top = json!({"schemaVersion": 2, "manifests": [named]}).to_string();
        (pack(blobs.into_iter().chain([("index.json".to_owned(), top.into())])), digest)
    }

    fn manifest(&self) -> Value {
        json!({
            "schemaVersion": 2, "mediaType": format!("{OCI}.manifest.v1+json"),
            "config": descriptor("config.v1+json", &self.config()), "layers": [descriptor("layer.v1.tar", &self.layer)],
        })
    }
}

fn pack(files: impl IntoIterator<Item = (impl AsRef<Path>, Vec<u8>)>) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, path, bytes.as_slice()).unwrap();
    }
    archive.into_inner().unwrap()
}

/// Debian's docker-registry on a host's [`crate::Feature::Uplink`], until it is dropped.
pub struct Registry<'h> {
    host: &'h Host,
    server: Background,
}

impl<'h> Registry<'h> {
    pub fn start(host: &'h Host) -> Self {
        let storage = json!({"filesystem": {"rootdirectory": host.path("registry/data")}});
        let config = json!({"version": "0.1", "storage": storage, "http": {"addr": ":5000"}});
        let config = host.write("registry/config.yaml", config.to_string());
        let server = host.uplink_command("docker-registry").arg("serve").arg(config).spawn();
        let ping = || host.command("curl").args(["-fsS", &format!("http://{REGISTRY}/v2/")]).attempt();
        eventually(seconds(60), "the registry to answer", ping);
        Self { host, server }
    }

    /// Serves `images`, one for each platform, as `REGISTRY/repository:tag`, and returns that name.
    pub fn push(&self, repository: &str, tag: &str, images: &[&TestImage]) -> String {
        let manifests: Vec<_> = images.iter().map(|image| self.push_platform(repository, image)).collect();
        let index =
            json!({"schemaVersion": 2, "mediaType": format!("{OCI}.index.v1+json"), "manifests": manifests});
        self.put_manifest(repository, tag, &index);
        format!("{REGISTRY}/{repository}:{tag}")
    }

    /// The requests that it has answered.
    pub fn log(&mut self) -> String {
        self.server.output().stdout
    }

    fn push_platform(&self, repository: &str, image: &TestImage) -> Value {
        let config = image.config();
        for blob in [&image.layer, &config] {
            let script = r#"upload=$(curl -fsS -X POST -o /dev/null -w '%header{location}' "$1/blobs/uploads/")
                curl -fsS -X PUT -H 'Content-Type: application/octet-stream' --data-binary @- "$upload&digest=$2""#;
            self.host
                .sh(script)
                .args([format!("http://{REGISTRY}/v2/{repository}"), sha256(blob)])
                .stdin(blob)
                .ok();
        }
        let manifest = image.manifest();
        let bytes = manifest.to_string().into_bytes();
        self.put_manifest(repository, &sha256(&bytes), &manifest);
        let mut entry = descriptor("manifest.v1+json", &bytes);
        entry["platform"] = json!({"os": "linux", "architecture": image.architecture});
        entry
    }

    fn put_manifest(&self, repository: &str, reference: &str, manifest: &Value) {
        let header = format!("Content-Type: {}", manifest["mediaType"].as_str().unwrap());
        let url = format!("http://{REGISTRY}/v2/{repository}/manifests/{reference}");
        let put =
            self.host.command("curl").args(["-fsS", "-X", "PUT", "-H", &header, "--data-binary", "@-", &url]);
        put.stdin(manifest.to_string()).ok();
    }
}
