//! An index of packages, and following their dependencies.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use deb822_fast::Paragraph;
use debversion::Version;
use skiff_oci::Digest;
use url::Url;

use crate::build::inventory;
use crate::build::job::url_below;

/// Ten times the size of Debian's.
const LIMIT: u64 = 600 << 20;
/// Fields that describe a package's file or its place in the archive, which dpkg's database does not have.
const ARCHIVE_FIELDS: [&str; 7] = ["Description-md5", "Filename", "MD5sum", "SHA1", "SHA256", "Size", "Tag"];

#[derive(Debug, Clone)]
pub struct Package {
    fields: Paragraph,
    version: Version,
    suite: &'static str,
    pub url: Url,
    pub digest: Digest,
    pub size: u64,
}

impl Package {
    pub fn name(&self) -> &str {
        self.field("Package")
    }

    fn field(&self, name: &str) -> &str {
        self.fields.get(name).unwrap_or_default()
    }

    /// The version that its makers gave it: `3.5.16` for `1:3.5.16+ds-4`.
    pub fn upstream_version(&self) -> &str {
        self.version.upstream_version.split(['-', '+', '~']).next().unwrap_or_default()
    }

    /// Its paragraph in `/var/lib/dpkg/status`.
    pub fn dpkg_status(&self) -> String {
        let mut fields = self.fields.clone();
        ARCHIVE_FIELDS.iter().for_each(|name| fields.remove(name));
        fields.insert("Status", "install ok installed");
        format!("{fields}\n")
    }

    pub fn entry(&self) -> inventory::Entry {
        inventory::Entry {
            name: self.name().to_owned(),
            version: self.field("Version").to_owned(),
            source: format!("debian/{}", self.suite),
            digest: self.digest.clone(),
        }
    }

    fn satisfies(&self, wanted: &Relation<'_>) -> bool {
        if self.name() == wanted.name {
            return wanted.accepts(Some(&self.version));
        }
        let provided =
            self.field("Provides").split(',').filter(|it| it.trim_start().starts_with(wanted.name));
        let mut provided = provided.filter_map(|it| Relation::parse(it).ok());
        provided
            .any(|it| it.name == wanted.name && wanted.accepts(it.bound.as_ref().map(|(_, version)| version)))
    }
}

/// Such as `libc6:any (>= 2.38)`.
struct Relation<'a> {
    name: &'a str,
    bound: Option<(&'a str, Version)>,
}

impl<'a> Relation<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let (name, bound) = text.split_once('(').map_or((text, None), |(name, bound)| (name, Some(bound)));
        let name = name.split(':').next().unwrap_or_default().trim();
        let Some(bound) = bound.map(|bound| bound.trim().trim_end_matches(')')) else {
            return Ok(Self { name, bound: None });
        };
        let version = bound.trim_start_matches(['<', '=', '>']);
        Ok(Self {
            name,
            bound: Some((&bound[..bound.len() - version.len()], parse_version(version.trim())?)),
        })
    }

    fn accepts(&self, version: Option<&Version>) -> bool {
        let Some((operator, bound)) = &self.bound else { return true };
        version.is_some_and(|version| match version.cmp(bound) {
            std::cmp::Ordering::Less => operator.starts_with('<'),
            std::cmp::Ordering::Equal => operator.ends_with('='),
            std::cmp::Ordering::Greater => operator.starts_with('>'),
        })
    }
}

fn parse_version(text: &str) -> Result<Version> {
    text.parse().map_err(|_| anyhow!("{text:?} is not a version"))
}

/// A `Packages` file. Of its 70,000 paragraphs, only those that are asked for are parsed.
pub struct Index {
    pub suite: &'static str,
    mirror: Url,
    architecture: String,
    text: String,
    paragraphs: HashMap<String, Vec<Range<usize>>>,
}

impl Index {
    pub fn read(suite: &'static str, mirror: Url, architecture: &str, contents: impl Read) -> Result<Self> {
        let mut text = String::new();
        ensure!((contents.take(LIMIT).read_to_string(&mut text)? as u64) < LIMIT, "it is too large");
        let mut paragraphs: HashMap<_, Vec<_>> = HashMap::new();
        let mut start = 0;
        for end in memchr::memmem::find_iter(text.as_bytes(), b"\n\n").map(|at| at + 2).chain([text.len()]) {
            if let Some(name) =
                text[start..end].strip_prefix("Package: ").and_then(|rest| rest.lines().next())
            {
                paragraphs.entry(name.to_owned()).or_default().push(start..end);
            }
            start = end;
        }
        Ok(Self { suite, mirror, architecture: architecture.to_owned(), text, paragraphs })
    }

    pub fn newest(&self, name: &str) -> Result<Option<Package>> {
        let parse = |place: &Range<usize>| self.package(&self.text[place.clone()]);
        let versions = self.paragraphs.get(name).into_iter().flatten().map(parse).collect::<Result<Vec<_>>>();
        let versions = versions.with_context(|| format!("cannot use {name} from {}", self.suite))?;
        Ok(versions.into_iter().max_by(|a, b| a.version.cmp(&b.version)))
    }

    fn package(&self, paragraph: &str) -> Result<Package> {
        let fields: Paragraph = paragraph.trim_end().parse()?;
        let field = |name: &str| fields.get(name).with_context(|| format!("it has no {name}"));
        let architecture = field("Architecture")?;
        ensure!([&self.architecture, "all"].contains(&architecture), "it is for {architecture}");
        Ok(Package {
            version: parse_version(field("Version")?)?,
            suite: self.suite,
            url: url_below(&self.mirror, field("Filename")?),
            digest: Digest::from_hex(field("SHA256")?)?,
            size: field("Size")?.parse()?,
            fields,
        })
    }

    /// The packages whose `Provides` mentions `name`.
    fn providers(&self, name: &str) -> impl Iterator<Item = &str> {
        let lines = memchr::memmem::find_iter(self.text.as_bytes(), b"\nProvides: ");
        let lines =
            lines.filter(move |at| self.text[at + 1..].lines().next().is_some_and(|it| it.contains(name)));
        lines.filter_map(|at| self.text[..at].lines().rev().find_map(|line| line.strip_prefix("Package: ")))
    }
}

/// `names` and all that they depend on, by name. Each is the newest version in the indexes that are its source.
pub fn closure(
    indexes: &[Index],
    names: &[&str],
    is_source: &dyn Fn(&Index, &str) -> bool,
) -> Result<Vec<Package>> {
    let newest = |name: &str| {
        let sources = indexes.iter().filter(|index| is_source(index, name));
        let found = sources.filter_map(|index| index.newest(name).transpose()).collect::<Result<Vec<_>>>()?;
        anyhow::Ok(found.into_iter().max_by(|a, b| a.version.cmp(&b.version)))
    };
    let choose = |alternatives: &[Relation<'_>]| {
        for wanted in alternatives {
            let providers = indexes.iter().flat_map(|index| index.providers(wanted.name));
            for name in [wanted.name].into_iter().chain(providers) {
                if let Some(package) = newest(name)?.filter(|package| package.satisfies(wanted)) {
                    return Ok(Some(package));
                }
            }
        }
        anyhow::Ok(None)
    };
    let mut chosen: BTreeMap<String, Package> = BTreeMap::new();
    // Who needs what. `names` come first, so that they settle the choices which their dependencies leave open.
    let mut needs: VecDeque<_> = names.iter().map(|name| ("skiff".to_owned(), (*name).to_owned())).collect();
    while let Some((dependent, need)) = needs.pop_front() {
        let alternatives = need.split('|').map(Relation::parse).collect::<Result<Vec<_>>>()?;
        let is_met = |wanted: &Relation<'_>| match chosen.get(wanted.name) {
            Some(package) => package.satisfies(wanted),
            None => chosen.values().any(|package| package.satisfies(wanted)),
        };
        if alternatives.iter().any(is_met) {
            continue;
        }
        let Some(package) = choose(&alternatives)? else {
            bail!("{dependent} needs {}, which the mirror does not have", need.trim());
        };
        let further = [package.field("Pre-Depends"), package.field("Depends")].map(|list| list.split(','));
        let further = further.into_iter().flatten().filter(|need| !need.trim().is_empty());
        needs.extend(further.map(|need| (package.name().to_owned(), need.to_owned())));
        chosen.insert(package.name().to_owned(), package);
    }
    Ok(chosen.into_values().collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// An index of (name, version, further fields).
    fn index(packages: &[(&str, &str, &str)]) -> Index {
        let paragraph = |(name, version, more): &(&str, &str, &str)| {
            let file = format!("Filename: pool/{name}.deb\nSize: 1\nSHA256: {}", "0".repeat(64));
            format!("Package: {name}\nVersion: {version}\n{more}Architecture: arm64\n{file}\n\n")
        };
        let text: String = packages.iter().map(paragraph).collect();
        Index::read("trixie", "http://mirror.test/debian".parse().unwrap(), "arm64", text.as_bytes()).unwrap()
    }

    fn chosen(indexes: &[Index], names: &[&str]) -> Result<String> {
        let packages = closure(indexes, names, &|_, _| true)?;
        Ok(packages.iter().map(|it| format!("{}={}", it.name(), it.version)).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn dependencies_are_met_by_what_was_asked_for_before_anything_else() {
        let indexes = [
            index(&[
                ("app", "1", "Pre-Depends: awk\nDepends: libc:any (>= 2~rc1), gone | systemd | standalone\n"),
                ("gawk", "1", "Provides: awk\n"),
                ("mawk", "1", "Provides: awkward, awk (= 1)\n"),
                ("libc", "2", "Depends: app\n"),
                ("systemd", "1", ""),
                ("standalone", "1", ""),
            ]),
            index(&[("libc", "2+deb13u10", ""), ("libc", "2+deb13u9", "")]),
        ];
        assert_eq!(chosen(&indexes, &["app"]).unwrap(), "app=1 gawk=1 libc=2+deb13u10 systemd=1");
        assert_eq!(
            chosen(&indexes[..1], &["app", "mawk", "standalone"]).unwrap(),
            "app=1 libc=2 mawk=1 standalone=1"
        );
    }

    #[test]
    fn a_library_that_is_too_old_or_a_foreign_package_is_refused() {
        let indexes = [index(&[
            ("app", "1", "Depends: libc (>> 2)\n"),
            ("libc", "2", ""),
            ("odd", "1", "Architecture: amd64\n"),
        ])];
        assert_eq!(
            chosen(&indexes, &["app"]).unwrap_err().to_string(),
            "app needs libc (>> 2), which the mirror does not have"
        );
        assert_eq!(chosen(&indexes, &["odd"]).unwrap_err().root_cause().to_string(), "it is for amd64");
    }

    #[test]
    fn the_upstream_version_has_no_epoch_or_revision() {
        let package = index(&[("etcd", "1:3.5.16+ds-4", "")]).newest("etcd").unwrap().unwrap();
        assert_eq!(package.upstream_version(), "3.5.16");
        assert_eq!(package.url.as_str(), "http://mirror.test/debian/pool/etcd.deb");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_is_chosen_was_asked_for_or_mentioned(needs in "[ab(<=>1:~é)|, ]{0,12}", version in "[0-9a:~é-]{0,12}") {
            let indexes = [index(&[("app", "1", &format!("Depends: {needs}\n")), ("a", &version, ""), ("b", "1", "")])];
            for package in closure(&indexes, &["app"], &|_, _| true).unwrap_or_default() {
                prop_assert!(package.name() == "app" || needs.contains(package.name()));
            }
        }
    }
}
