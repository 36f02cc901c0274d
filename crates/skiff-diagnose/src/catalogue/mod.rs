//! The causes, and the noise, symptoms and context round them, as the files under `catalogue/` describe them.

mod sign;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use include_dir::{Dir, File, include_dir};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub(crate) use sign::{Sign, Weight};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/catalogue");

/// One root cause: `catalogue/causes/<id>.toml`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cause {
    #[serde(skip)]
    pub id: String,
    /// What is wrong, in one sentence.
    pub summary: String,
    /// How it comes about, and what it is mistaken for.
    pub explanation: String,
    /// What skiff does about it unasked.
    pub heal: Option<String>,
    /// The fix that holds for any tool.
    pub fix: String,
    /// Fixes that replace it, by tool.
    #[serde(default)]
    pub fix_for: BTreeMap<String, String>,
    /// Causes whose signs this one also produces.
    #[serde(default)]
    pub(crate) explains: Vec<String>,
    /// It cannot be why a system whose own images are there is down.
    #[serde(default)]
    pub(crate) stops_only_pulls: bool,
    #[serde(rename = "sign")]
    pub(crate) signs: Vec<Sign>,
}

impl Cause {
    pub fn fix_with(&self, tool: Option<&str>) -> &str {
        tool.and_then(|tool| self.fix_for.get(tool)).unwrap_or(&self.fix)
    }
}

/// Something about the host or the run that signs can depend on.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fact {
    pub name: String,
    pub signs: Vec<Sign>,
}

/// A program that makes clusters. Its name is also a fact.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tool {
    pub name: String,
    /// The command that collects its logs.
    pub collect: String,
    pub signs: Vec<Sign>,
}

/// Alarming lines that healthy clusters print too.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Harmless {
    pub why: String,
    pub signs: Vec<Sign>,
}

/// Lines that give the stage of a failure and never its cause.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Symptom {
    pub stage: String,
    pub severity: Severity,
    pub why: String,
    /// Replaces the tool's command.
    pub collect: Option<String>,
    pub signs: Vec<Sign>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    /// A tool gave up.
    Fatal,
    /// Something is not coming up.
    Stuck,
    /// Normal during a start, so it counts only where nothing shows success.
    Passing,
    /// A word of complaint, which counts only where nothing else is recognised.
    Vague,
}

#[derive(Debug)]
pub struct Catalogue {
    /// In order of id.
    pub causes: Vec<Cause>,
    pub(crate) facts: Vec<Fact>,
    /// A tool comes before those that it runs.
    pub(crate) tools: Vec<Tool>,
    pub(crate) harmless: Vec<Harmless>,
    /// In the order of the stages.
    pub(crate) symptoms: Vec<Symptom>,
}

impl Catalogue {
    pub fn cause(&self, id: &str) -> Option<&Cause> {
        self.causes.iter().find(|cause| cause.id == id)
    }

    pub(crate) fn signs(&self) -> impl Iterator<Item = &Sign> {
        (self.causes.iter().flat_map(|cause| &cause.signs))
            .chain(self.facts.iter().flat_map(|fact| &fact.signs))
            .chain(self.tools.iter().flat_map(|tool| &tool.signs))
            .chain(self.harmless.iter().flat_map(|noise| &noise.signs))
            .chain(self.symptoms.iter().flat_map(|symptom| &symptom.signs))
    }
}

/// The one catalogue that `diagnose`, `explain`, `doctor` and `create` share.
pub fn catalogue() -> &'static Catalogue {
    static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
        let files = FILES.get_dir("causes").into_iter().flat_map(Dir::files);
        let mut causes: Vec<Cause> = files.map(load_cause).collect();
        causes.sort_by(|a, b| a.id.cmp(&b.id));
        Catalogue {
            causes,
            facts: load_list("facts.toml"),
            tools: load_list("tools.toml"),
            harmless: load_list("noise.toml"),
            symptoms: load_list("symptoms.toml"),
        }
    });
    &CATALOGUE
}

fn load_cause(file: &File<'_>) -> Cause {
    let mut cause: Cause = parse(file);
    cause.id = file.path().file_stem().unwrap_or_default().to_string_lossy().into_owned();
    cause.signs.push(Sign::named_by_skiff(&cause.id));
    cause
}

fn load_list<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let tables = FILES.get_file(name).map(parse::<BTreeMap<String, Vec<T>>>);
    tables.into_iter().flat_map(BTreeMap::into_values).flatten().collect()
}

/// The files are part of the program, and a test loads them all.
fn parse<T: DeserializeOwned>(file: &File<'_>) -> T {
    toml::from_slice(file.contents()).unwrap_or_else(|error| panic!("{}: {error}", file.path().display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::DERIVED_FACTS;

    #[test]
    fn the_enum_of_causes_matches_the_files() {
        let known = skiff_spec::Cause::ALL.iter().filter(|cause| **cause != skiff_spec::Cause::Unknown);
        let files: Vec<_> = catalogue().causes.iter().map(|cause| cause.id.as_str()).collect();
        assert_eq!(known.map(|cause| cause.id()).collect::<Vec<_>>(), files);
    }

    #[test]
    fn every_name_that_a_rule_uses_exists() {
        let all = catalogue();
        let is_tool = |name: &str| all.tools.iter().any(|tool| tool.name == name);
        for cause in &all.causes {
            for other in &cause.explains {
                let other = all.cause(other).unwrap_or_else(|| panic!("{}: no cause {other}", cause.id));
                assert!(
                    !other.explains.contains(&cause.id),
                    "{} and {} explain each other",
                    cause.id,
                    other.id
                );
            }
            assert!(cause.fix_for.keys().all(|tool| is_tool(tool)), "{}: unknown tool", cause.id);
        }
        for name in all.signs().flat_map(|sign| sign.with.iter().chain(&sign.without)) {
            let is_fact = all.facts.iter().any(|fact| fact.name == *name);
            assert!(is_fact || is_tool(name) || DERIVED_FACTS.contains(&name.as_str()), "no fact {name}");
        }
    }

    #[test]
    fn facts_and_tools_depend_on_no_other_fact() {
        let all = catalogue();
        let facts = all.facts.iter().flat_map(|fact| &fact.signs);
        for sign in facts.chain(all.tools.iter().flat_map(|tool| &tool.signs)) {
            assert!(sign.with.is_empty() && sign.without.is_empty(), "{:?}", sign.text);
        }
    }

    #[test]
    fn every_pattern_compiles_and_can_match_squashed_text() {
        for sign in catalogue().signs() {
            sign.check();
        }
    }
}
