//! Lists the files in `stacks/` for `src/stack.rs`, so that adding a minor version is adding its file.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=stacks");
    let mut texts = Vec::new();
    for entry in fs::read_dir("stacks")? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "toml") {
            texts.push(fs::read_to_string(path)?);
        }
    }
    texts.sort();
    let out = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("OUT_DIR is not set"))?;
    fs::write(Path::new(&out).join("stacks.rs"), format!("&{texts:?}"))
}
