//! Where Debian's archive is. An address needs no trust, since all that comes from it is checked.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use deb822_fast::Deb822;
use skiff_oci::http::parse_url;
use skiff_oci::{Reference, decompressed, variable};
use skiff_process::Reporter;
use url::Url;

use crate::login;
use crate::resolve::manifest_for;

/// Where a Debian system names Debian's own archive. Other publishers add files of their own.
const ONE_LINE_SOURCES: &str = "etc/apt/sources.list";
const DEB822_SOURCES: &str = "etc/apt/sources.list.d/debian.sources";
const SUITES: [&str; 9] =
    ["bullseye", "bookworm", "trixie", "forky", "sid", "oldstable", "stable", "testing", "unstable"];

/// Debian's official image, whose sources name the official mirror.
const OFFICIAL_IMAGE: &str = "docker.io/library/debian:trixie-slim";
/// Its layer is sorted by name, so `/etc` is in the first of these.
const FIRST_BYTES: usize = 1 << 20;
const MOST_BYTES: usize = 100 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Mirror {
    pub main: Url,
    pub security: Option<Url>,
}

impl Mirror {
    pub fn chosen() -> Result<Option<Self>> {
        let address = variable(&["SKIFF_DEBIAN_MIRROR"]);
        let main = address
            .map(|address| parse_url(&address))
            .transpose()
            .context("cannot use SKIFF_DEBIAN_MIRROR")?;
        Ok(main.map(|main| Self { main, security: None }))
    }

    /// None unless the host runs Debian.
    pub fn of_host() -> Option<Self> {
        let read = |path| std::fs::read_to_string(Path::new("/").join(path)).ok();
        let newer = read(DEB822_SOURCES).and_then(|text| Self::in_deb822(&text));
        newer.or_else(|| Self::in_lines(&read(ONE_LINE_SOURCES)?))
    }

    pub async fn official(reporter: &dyn Reporter) -> Result<Self> {
        let look_up = async {
            let reference: Reference = OFFICIAL_IMAGE.parse()?;
            let repository = login::repository(&reference, reporter).await?;
            let manifest = manifest_for(&repository, &reference, "amd64").await?;
            let layer = manifest.layers.first().context("it has no layer")?;
            let (mut response, mut bytes) = (repository.blob(&layer.digest, 0).await?, Vec::new());
            for enough in [FIRST_BYTES, MOST_BYTES] {
                while bytes.len() < enough
                    && let Some(chunk) = response.chunk().await?
                {
                    bytes.extend_from_slice(&chunk);
                }
                if let Some(mirror) = Self::in_layer(&bytes) {
                    return Ok(mirror);
                }
            }
            anyhow::bail!("it has no /{DEB822_SOURCES}")
        };
        look_up
            .await
            .with_context(|| format!("cannot read the address of Debian's mirror from {OFFICIAL_IMAGE}"))
    }

    /// `layer` may be cut short anywhere.
    fn in_layer(layer: &[u8]) -> Option<Self> {
        let mut tar = tar::Archive::new(decompressed(layer).ok()?);
        let mut entries = tar.entries().ok()?.map_while(Result::ok);
        let sources = entries.find(|entry| entry.path().is_ok_and(|path| path.ends_with(DEB822_SOURCES)))?;
        Self::in_deb822(&std::io::read_to_string(sources.take(FIRST_BYTES as u64)).ok()?)
    }

    fn in_deb822(text: &str) -> Option<Self> {
        let paragraphs: Deb822 = text.parse().ok()?;
        let mut sources = Vec::new();
        for paragraph in paragraphs.iter().filter(|it| it.get("Enabled") != Some("no")) {
            let words = |name| paragraph.get(name).unwrap_or_default().split_whitespace();
            if words("Types").any(|it| it == "deb") {
                sources.extend(words("URIs").flat_map(|url| words("Suites").map(move |suite| (url, suite))));
            }
        }
        Self::among(&sources)
    }

    fn in_lines(text: &str) -> Option<Self> {
        let sources = text.lines().filter_map(|line| {
            let rest = line.trim_start().strip_prefix("deb")?.strip_prefix([' ', '\t'])?.trim_start();
            let rest = if rest.starts_with('[') { rest.split_once(']')?.1 } else { rest };
            let mut words = rest.split_whitespace();
            words.next().zip(words.next()).filter(|_| words.any(|component| component == "main"))
        });
        Self::among(&sources.collect::<Vec<_>>())
    }

    /// `sources` are addresses with their suites.
    fn among(sources: &[(&str, &str)]) -> Option<Self> {
        let first = |ending: &str| {
            let is_debian = |suite: &str| suite.strip_suffix(ending).is_some_and(|it| SUITES.contains(&it));
            sources.iter().filter(|(_, suite)| is_debian(suite)).find_map(|(url, _)| parse_url(url).ok())
        };
        Some(Self { main: first("")?, security: first("-security") })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use skiff_oci::Layer;

    use super::*;

    const SOURCES: &str = "Types: deb\n# a comment\nURIs: http://main.test/debian\nSuites: trixie trixie-updates\n\
        Components: main\n\nTypes: deb\nURIs: http://security.test/\nSuites: trixie-security\nComponents: main\n";

    fn both() -> Option<Mirror> {
        Some(Mirror {
            main: "http://main.test/debian".parse().ok()?,
            security: "http://security.test".parse().ok(),
        })
    }

    #[test]
    fn only_debians_suites_name_a_mirror() {
        assert_eq!(Mirror::in_deb822(SOURCES), both());
        let lines = "# deb http://old.test/ bookworm main\ndeb cdrom:[Debian]/ bookworm main\n\
            deb-src http://source.test/ bookworm main\ndeb http://docker.test/ bookworm stable\n\
            deb [arch=amd64 signed-by=/k] http://main.test/debian bookworm contrib main\r\n\
            deb http://security.test bookworm-security main";
        assert_eq!(Mirror::in_lines(lines), both());
        assert_eq!(Mirror::in_lines("deb http://ubuntu.test/ noble main"), None);
    }

    #[test]
    fn the_beginning_of_a_layer_is_enough() {
        let mut layer = Layer::default();
        layer.text(DEB822_SOURCES, SOURCES);
        layer.text("usr/filler", &(0..20_000).map(|number| number.to_string()).collect::<String>());
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::copy(&mut layer.into_tar(), &mut packed).unwrap();
        packed.flush().unwrap();
        let packed = packed.finish().unwrap();
        assert_eq!(Mirror::in_layer(&packed[..packed.len() / 2]), both());
        assert_eq!(Mirror::in_layer(&packed[..20]), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_mirror_is_always_reached_by_http(text in r"(deb|URIs:|\[|\]|http://a|file:/b|sid|main|é| |\n){0,14}") {
            for mirror in Mirror::in_lines(&text).into_iter().chain(Mirror::in_deb822(&text)) {
                prop_assert_eq!(mirror.main.scheme(), "http");
            }
        }
    }
}
