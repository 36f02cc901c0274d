use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::Draft;
use crate::documents::INDEX;

fn open(bytes: &[u8]) -> Result<Archive> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    file.rewind()?;
    Archive::open(file, "amd64", &std::env::temp_dir())
}

fn written(text: &str) -> Vec<u8> {
    let mut layer = Layer::default();
    layer.text("greeting", text);
    let mut bytes = Vec::new();
    Draft::new("amd64", &json!({}), &[&layer]).unwrap().write(&["localhost/app:1"], &mut bytes).unwrap();
    bytes
}

/// Collects the members of a tar.
#[derive(Default)]
struct Members(Vec<(String, String)>);

impl Members {
    fn blob(&mut self, media_type: &str, document: &Value) -> Value {
        let descriptor = Descriptor::of(media_type, document.to_string().as_bytes());
        self.0.push((blob_path(&descriptor.digest), document.to_string()));
        json!(descriptor)
    }

    fn image(&mut self, os: &str, architecture: &str) -> Value {
        let platform = json!({ "os": os, "architecture": architecture, "rootfs": {} });
        let config = self.blob(CONFIG, &platform);
        let mut image = self.blob(MANIFEST, &json!({ "config": config, "layers": [] }));
        image["platform"] = platform;
        image
    }

    fn open(mut self, name: &str, document: &Value) -> Result<Archive> {
        self.0.push((name.to_owned(), document.to_string()));
        let mut layer = Layer::default();
        self.0.iter().for_each(|(path, text)| layer.text(path, text));
        let mut bytes = Vec::new();
        layer.into_tar().read_to_end(&mut bytes)?;
        open(&bytes)
    }
}

fn chosen_from(saved: &[&str], missing: &[&str]) -> Result<String> {
    let mut members = Members::default();
    let mut children = vec![members.image("unknown", "unknown")];
    children.extend(missing.iter().map(|architecture| Members::default().image("linux", architecture)));
    children.extend(saved.iter().map(|architecture| members.image("linux", architecture)));
    let mut index = members.blob(INDEX, &json!({ "manifests": children }));
    index["annotations"] = json!({ NAME_ANNOTATION: "app" });
    let archive = members.open("index.json", &json!({ "manifests": [index] }))?;
    Ok(archive.images.iter().map(|image| format!("{} {}", image.names.join(","), image.platform)).collect())
}

#[test]
fn a_multi_platform_image_gives_the_best_platform_that_was_saved() {
    assert_eq!(
        chosen_from(&["arm64", "amd64"], &["s390x"]).unwrap(),
        "docker.io/library/app:latest linux/amd64"
    );
    assert_eq!(chosen_from(&["arm64"], &["amd64"]).unwrap(), "docker.io/library/app:latest linux/arm64");
    assert!(chosen_from(&[], &["amd64"]).unwrap_err().to_string().starts_with("it lacks blobs/"));
}

#[test]
fn dockers_older_format_gets_a_manifest() {
    let config =
        json!({ "os": "linux", "architecture": "amd64", "rootfs": { "diff_ids": [Digest::of(b"layer")] } });
    let members =
        Members(vec![("c.json".into(), config.to_string()), ("1/layer.tar".into(), "layer".into())]);
    let manifest = json!([{ "Config": "c.json", "RepoTags": ["app:1"], "Layers": ["./1/layer.tar"] }]);
    let archive = members.open("manifest.json", &manifest).unwrap();
    assert_eq!(archive.images[0].names, ["docker.io/library/app:1"]);
    assert_eq!(archive.images[0].blobs().filter(|blob| archive.verify(&blob.digest).is_ok()).count(), 3);
}

#[test]
fn omitted_layers_are_not_written() {
    let archive = open(&written("hello")).unwrap();
    let mut bytes = Vec::new();
    archive
        .write(&archive.images, &archive.images[0].blobs().map(|it| it.digest.clone()).collect(), &mut bytes)
        .unwrap();
    let lacking = format!("it lacks {}", blob_path(&archive.images[0].layers[0].digest));
    assert_eq!(open(&bytes).err().unwrap().to_string(), lacking);
}

#[test]
fn a_preloaded_archive_packs_its_layers_from_their_trees() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    fs_err::write(&program, [7; 1000]).unwrap();
    let mut layer = Layer::default();
    layer.mirror(format!("usr/{}", "long".repeat(40)), &program).unwrap();
    layer.directory("tmp", 0o1777);
    layer.link("bin", "usr");
    layer.script("run", "#!/bin/sh");
    let path = folder.path().join("all/app.tar");
    Draft::new("amd64", &json!({}), &[&layer]).unwrap().write_preloaded("localhost/app:1", &path).unwrap();
    assert!(open(&fs_err::read(&path).unwrap()).is_err(), "the archive holds a second copy of the layer");

    let mut whole = Vec::new();
    Archive::open_preloaded(&path).unwrap().write_whole(&mut whole).unwrap();
    let whole = open(&whole).unwrap();
    assert_eq!(whole.images[0].blobs().filter(|blob| whole.verify(&blob.digest).is_ok()).count(), 3);
    assert_eq!(std::os::unix::fs::MetadataExt::nlink(&program.metadata().unwrap()), 2);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_is_written_reads_back(text in ".{0,600}") {
        let archive = open(&written(&text)).unwrap();
        let mut again = Vec::new();
        archive.write(&archive.images, &BTreeSet::new(), &mut again).unwrap();
        let copy = open(&again).unwrap();
        prop_assert_eq!(&copy.images[0].names, &["localhost/app:1"]);
        prop_assert_eq!(&copy.images[0].manifest, &archive.images[0].manifest);
        prop_assert!(copy.images[0].blobs().all(|blob| copy.verify(&blob.digest).is_ok()));
    }

    #[test]
    fn a_damaged_archive_never_passes_for_another_image(place: prop::sample::Index, flip in 1..=255u8, cut: bool) {
        let mut bytes = written("hello");
        let original = open(&bytes).unwrap().images.remove(0);
        let place = place.index(bytes.len());
        if cut { bytes.truncate(place) } else { bytes[place] ^= flip }
        if let Ok(archive) = open(&bytes) {
            for image in archive.images.iter().filter(|it| it.blobs().all(|it| archive.verify(&it.digest).is_ok())) {
                prop_assert_eq!((&image.config, &image.layers), (&original.config, &original.layers));
            }
        }
    }
}
