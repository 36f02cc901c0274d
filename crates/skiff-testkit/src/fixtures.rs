//! What all hosts share. It is downloaded and built on first need, outside every host.

use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use skiff_image::{Image, Store};
use skiff_process::Silent;

/// The binary under test, which Cargo builds one directory above the test.
pub fn skiff_binary() -> PathBuf {
    let beside_test = || std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("skiff");
    std::env::var_os("SKIFF_TEST_BINARY").map_or_else(beside_test, PathBuf::from)
}

/// Every host's `XDG_CACHE_HOME`.
pub fn cache_dir() -> PathBuf {
    let default = || std::env::home_dir().expect("a home directory").join(".cache/skiff-tests");
    std::env::var_os("SKIFF_TEST_CACHE").map_or_else(default, PathBuf::from)
}

/// The store that skiff finds in every host. A test can fill it with what a host could not download.
pub fn store() -> Store {
    Store::new(&cache_dir().join("skiff"))
}

/// The default node image, built if it is not cached.
pub fn ensure_node_image() -> Image {
    store().node_image(None, &Silent).unwrap_or_else(|error| panic!("cannot build the node image: {error:#}"))
}

pub(crate) fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts").join(name)
}

/// Keeps a copy of `engine`'s image store with the default node image in it, for sandboxes to start from.
pub(crate) fn ensure_seed(engine: &str) {
    let image = ensure_node_image();
    let seed = cache_dir().join("seeds").join(engine);
    fs_err::create_dir_all(seed.parent().unwrap()).unwrap();
    let lock = std::fs::File::create(seed.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    match fs_err::read_to_string(seed.join("id")) {
        Ok(id) if id.trim() == image.id => return,
        Ok(_) => fs_err::remove_dir_all(&seed).unwrap(),
        Err(_) => {}
    }
    let mut save = Command::new(script("sandbox"));
    save.arg(format!("--{engine}")).arg(script("host/seed")).args(["save", engine, &image.id]);
    let mut save = save.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let sent = image.write_archive(&mut BufWriter::new(save.stdin.take().unwrap()));
    let output = save.wait_with_output().unwrap();
    assert!(
        output.status.success(),
        "cannot load the node image into {engine}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    sent.unwrap();
}
