//! Fetches the Linux build of this version of skiff, for a host that came without one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use skiff_image::{Digest, download_file, download_text};
use skiff_process::Reporter;

/// Names a directory of the release's files, in place of the project's own.
const URL_VARIABLE: &str = "SKIFF_RELEASE_URL";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The build for `architecture` in `cache`, which gets it from the release if it lacks it.
pub fn cached(architecture: &str, cache: &Path, reporter: &dyn Reporter) -> Result<PathBuf> {
    let path = cache.join("tools").join(package(architecture));
    if !path.exists() {
        let url = release_url().context("this build does not know where its release is")?;
        fetch(&url, &package(architecture), &path, reporter)?;
    }
    Ok(path)
}

/// How to get the build by hand, so that it ends up at `destination`.
pub fn instructions(architecture: &str, destination: &Path) -> String {
    let package = package(architecture);
    let release = release_url().unwrap_or_else(|| format!("the release v{VERSION}"));
    format!(
        "nodes need a static Linux build of skiff for {architecture}. Download {package}.tar.gz from {release}, and save \
         its file {package}/bin/skiff as {}. Or run `scripts/dist` in skiff's source on Linux, and name the binary in {}",
        destination.display(),
        super::NODE_BINARY_VARIABLE
    )
}

fn package(architecture: &str) -> String {
    format!("skiff-{VERSION}-linux-{architecture}")
}

fn release_url() -> Option<String> {
    let repository = env!("CARGO_PKG_REPOSITORY");
    let own = (!repository.is_empty()).then(|| format!("{repository}/releases/download/v{VERSION}"));
    std::env::var(URL_VARIABLE).ok().filter(|url| !url.is_empty()).or(own)
}

/// Nothing is left at `to` unless the archive matches the release's checksum.
fn fetch(release: &str, package: &str, to: &Path, reporter: &dyn Reporter) -> Result<()> {
    let (release, name) = (release.trim_end_matches('/'), format!("{package}.tar.gz"));
    let checksums = download_text(&format!("{release}/SHA256SUMS"), reporter)?;
    let digest = checksum_of(&name, &checksums)?;

    let folder = to.parent().context("the cache has no directory")?;
    fs_err::create_dir_all(folder)?;
    let scratch = tempfile::tempdir_in(folder)?;
    let (archive, program) = (scratch.path().join(&name), scratch.path().join("skiff"));
    download_file(&format!("{release}/{name}"), Some(&digest), &archive, reporter)?;
    let member = Path::new(package).join("bin/skiff");
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(fs_err::File::open(archive)?)).entries()? {
        let mut entry = entry?;
        if entry.path()? == member && entry.header().entry_type().is_file() {
            let mut file = fs_err::File::create(&program)?;
            std::io::copy(&mut entry, &mut file)?;
            file.sync_all()?;
            return Ok(fs_err::rename(program, to)?);
        }
    }
    bail!("{name} lacks {}", member.display())
}

/// Looks `name` up in the output of `sha256sum`.
fn checksum_of(name: &str, checksums: &str) -> Result<Digest> {
    let mut entries = checksums.lines().filter_map(|line| line.split_once(' '));
    let (hex, _) = entries
        .find(|(_, file)| file.trim().trim_start_matches('*') == name)
        .with_context(|| format!("the release's SHA256SUMS does not list {name}"))?;
    format!("sha256:{hex}").parse().with_context(|| format!("the release's checksum of {name} is damaged"))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use skiff_process::Silent;

    use super::*;

    const PACKAGE: &str = "skiff-1.0.0-linux-arm64";

    fn archive(program: &str) -> Vec<u8> {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        for (name, contents) in [("README.md", "words"), ("bin/skiff", program)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(contents.len() as u64);
            archive.append_data(&mut header, format!("{PACKAGE}/{name}"), contents.as_bytes()).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    /// The URL of a release that has `archive`, and lists the checksum of `listed`.
    fn serve(archive: Vec<u8>, listed: &[u8]) -> String {
        let checksums = format!("{}  {PACKAGE}.tar.gz\n", Digest::of(listed).hex());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1.0.0/", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut client in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&client).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let body =
                    if head[0].contains(" /v1.0.0/SHA256SUMS ") { checksums.as_bytes() } else { &archive };
                write!(
                    client,
                    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                )
                .and_then(|()| client.write_all(body))
                .unwrap();
            }
        });
        url
    }

    #[test]
    fn only_an_archive_with_the_listed_checksum_reaches_the_cache() {
        let cache = tempfile::tempdir().unwrap();
        let (to, released) = (cache.path().join("skiff"), archive("released"));

        let error = fetch(&serve(archive("replaced"), &released), PACKAGE, &to, &Silent).unwrap_err();
        assert!(format!("{error:#}").contains(Digest::of(&released).hex()), "{error:#}");
        let error =
            fetch(&serve(released.clone(), &released), "skiff-1.0.0-linux-s390x", &to, &Silent).unwrap_err();
        assert!(error.to_string().contains("does not list"), "{error:#}");
        assert_eq!(cache.path().read_dir().unwrap().count(), 0);

        fetch(&serve(released.clone(), &released), PACKAGE, &to, &Silent).unwrap();
        assert_eq!(fs_err::read_to_string(&to).unwrap(), "released");
        assert_eq!(cache.path().read_dir().unwrap().count(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_checksum_is_found_among_noise(noise in "[a-f0-9 *\r\n]{0,200}", mark in "[ *]", end in "\r?\n") {
            let digest = Digest::of(noise.as_bytes());
            let checksums = format!("{noise}\n0  my-x.tar.gz\n{} {mark}x.tar.gz{end}", digest.hex());
            prop_assert_eq!(checksum_of("x.tar.gz", &checksums).unwrap(), digest);
        }
    }
}
