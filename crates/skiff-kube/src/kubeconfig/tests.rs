use std::fs::Permissions;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::Credentials;

fn entry(name: &str) -> Value {
    let pem = || "pem".to_owned();
    Credentials { server: "https://127.0.0.1:1".into(), ca_pem: pem(), cert_pem: pem(), key_pem: pem() }
        .to_kubeconfig(name, name, name)
}

fn place() -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("config");
    (dir, path)
}

fn load(path: &Path) -> Value {
    skiff_spec::yaml::parse(&fs_err::read_to_string(path).unwrap()).unwrap()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn other_entries_and_unknown_fields_survive() {
    let (_dir, path) = place();
    let mut theirs = entry("theirs");
    theirs["extra"] = json!({"quoted": ["yes", "0123", "1e3", "null", ""], "number": 7});
    fs_err::write(&path, theirs.to_string()).unwrap();
    merge(Some(&path), &entry("ours")).unwrap();
    merge(Some(&path), &entry("ours")).unwrap();
    assert_eq!(load(&path)["users"].as_array().unwrap().len(), 2);
    assert_eq!(load(&path)["current-context"], "ours");

    remove(Some(&path), "ours", "ours", "ours").unwrap();
    theirs.as_object_mut().unwrap().remove("current-context");
    assert_eq!(load(&path), theirs);
}

#[test]
fn links_and_modes_are_kept() {
    let (dir, link) = place();
    symlink("new/real", &link).unwrap();
    let real = dir.path().join("new/real");
    merge(Some(&link), &entry("a")).unwrap();
    assert_eq!(mode(&real), 0o600);
    fs_err::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    merge(Some(&link), &entry("b")).unwrap();
    assert!(link.is_symlink());
    assert_eq!((mode(&real), load(&real)["contexts"].as_array().unwrap().len()), (0o640, 2));
    assert_eq!(fs_err::read_dir(dir.path()).unwrap().count(), 2);
    assert_eq!(fs_err::read_dir(dir.path().join("new")).unwrap().count(), 1);
}

#[test]
fn a_file_that_is_no_kubeconfig_is_left_alone() {
    let (_dir, path) = place();
    for text in ["a: [", "just text", "clusters: 3", "kind: Pod", "a: 1\n---\nb: 2", "users: [x]"] {
        fs_err::write(&path, text).unwrap();
        assert!(check(Some(&path)).is_err(), "{text}");
        assert!(merge(Some(&path), &entry("a")).is_err(), "{text}");
        assert_eq!(fs_err::read_to_string(&path).unwrap(), text);
    }
}

#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    let (_dir, path) = place();
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    thread::scope(|scope| {
        scope.spawn(|| merge(Some(&path), &entry("a")).unwrap());
        assert_eq!(load(&path), entry("a"));
    });
    assert!(path.metadata().unwrap().file_type().is_fifo());
}

#[test]
fn five_merges_at_once_all_succeed() {
    let (_dir, path) = place();
    thread::scope(|scope| {
        for name in ["a", "b", "c", "d", "e"] {
            scope.spawn(|| merge(Some(&path), &entry(name)).unwrap());
        }
    });
    assert_eq!(load(&path)["clusters"].as_array().unwrap().len(), 5);
}

#[test]
fn a_foreign_lock_is_waited_for_and_never_taken() {
    let (_dir, path) = place();
    let lock = path.with_added_extension("lock");
    fs_err::write(&lock, "").unwrap();
    let error = merge(Some(&path), &entry("a")).unwrap_err();
    assert!(format!("{error:#}").contains("config.lock"), "{error:#}");
    assert!(lock.exists() && !path.exists());

    thread::scope(|scope| {
        scope.spawn(|| merge(Some(&path), &entry("a")).unwrap());
        thread::sleep(Duration::from_millis(100));
        fs_err::remove_file(&lock).unwrap();
    });
    assert_eq!(load(&path), entry("a"));
}

#[test]
fn the_lock_of_a_killed_run_is_taken_over() {
    let (_dir, path) = place();
    let lock = path.with_added_extension("lock");
    symlink(lock::MARKER, &lock).unwrap();
    merge(Some(&path), &entry("a")).unwrap();
    assert!(!lock.is_symlink());
}

#[test]
fn the_first_file_that_exists_is_chosen_else_the_last() {
    let (dir, _) = place();
    let [a, b, c] = ["a", "b", "c"].map(|name| dir.path().join(name));
    let listed = split_list(&env::join_paths([&a, Path::new(""), &b, &c, &a]).unwrap());
    assert_eq!(choose(&listed), Some(&c));
    fs_err::write(&b, "").unwrap();
    assert_eq!(choose(&listed), Some(&b));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_name_survives_a_rewrite(name in "\\PC{0,12}|[0-9.exo_:~-]{1,5}") {
        let mut config = document::Document::default();
        config.merge(&entry(&name));
        prop_assert!(document::Document::parse(&config.to_yaml().unwrap()).unwrap() == config);
    }
}
