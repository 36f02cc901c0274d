//! What the user asks `enable` for: add-ons, each with its arguments.

use std::iter::Peekable;

use anyhow::{Context, Result, bail, ensure};

use crate::arguments::{Parser, Values};
use crate::{Addon, Catalog};

#[derive(Debug, Clone)]
pub struct Request {
    pub addon: Addon,
    /// `None` keeps the arguments that the add-on was last enabled with.
    pub(crate) given: Option<Values>,
    /// The arguments as typed, for an add-on that has hooks.
    pub(crate) hook_arguments: Vec<String>,
    /// Whether to set back what users have changed in the add-on's objects.
    pub overwrite: bool,
}

impl Request {
    /// Reads `NAME[:ARGS]...` and `NAME --flag...`, in any mix. A word that names an add-on begins the next
    /// request, unless it is the value of a flag.
    pub fn parse(catalog: &Catalog, words: &[String]) -> Result<Vec<Self>> {
        let mut words = words.iter().map(String::as_str).peekable();
        let mut requests: Vec<Self> = Vec::new();
        while let Some(first) = words.next() {
            let request = Self::parse_one(catalog, first, &mut words)?;
            let name = &request.addon.name;
            ensure!(
                requests.iter().all(|other| other.addon.name != *name),
                "{name} is named twice; give all of its arguments at once"
            );
            requests.push(request);
        }
        Ok(requests)
    }

    /// Reads `a,b:ARGS,c`, where arguments may have commas of their own.
    pub fn parse_list(catalog: &Catalog, lists: &[String]) -> Result<Vec<Self>> {
        let mut words: Vec<String> = Vec::new();
        for piece in
            lists.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|piece| !piece.is_empty())
        {
            match words.last_mut() {
                Some(word) if word.contains(':') && !catalog.knows(name_in(piece)) => {
                    word.extend([",", piece])
                }
                _ => words.push(piece.to_owned()),
            }
        }
        words.iter().map(|word| Self::parse_word(catalog, word)).collect()
    }

    pub(crate) fn with_defaults(addon: Addon) -> Self {
        Self { addon, given: Some(Values::new()), hook_arguments: Vec::new(), overwrite: true }
    }

    /// Reads one `NAME[:ARGS]`.
    pub(crate) fn parse_word(catalog: &Catalog, word: &str) -> Result<Self> {
        Self::parse_one(catalog, word, &mut std::iter::empty().peekable())
    }

    /// Arguments that are not given take their defaults, even when none is.
    pub fn use_defaults(&mut self) {
        self.given.get_or_insert_default();
    }

    /// Refuses a request that lacks a required argument.
    pub fn ensure_complete(&self) -> Result<()> {
        self.values(&self.given.clone().unwrap_or_default())?;
        Ok(())
    }

    pub(crate) fn values(&self, given: &Values) -> Result<Values> {
        crate::arguments::complete(&self.addon.definition.arguments, given)
            .with_context(|| advice(&self.addon))
    }

    /// Reads `first`, and the words of `rest` that are its arguments.
    fn parse_one<'w>(
        catalog: &Catalog,
        first: &str,
        rest: &mut Peekable<impl Iterator<Item = &'w str>>,
    ) -> Result<Self> {
        let addon = catalog.find(name_in(first))?;
        addon.ensure_usable()?;
        let inline = first.split_once(':').map(|(_, inline)| inline);
        let is_argument = |word: &&str| !catalog.knows(name_in(word));
        if addon.has_hooks() {
            let words = inline.into_iter().flat_map(|inline| inline.split(':')).map(str::to_owned);
            let hook_arguments =
                words.chain(std::iter::from_fn(|| rest.next_if(is_argument).map(str::to_owned)));
            return Ok(Self {
                hook_arguments: hook_arguments.collect(),
                addon,
                given: None,
                overwrite: false,
            });
        }
        let mut parser = Parser::new(&addon.definition.arguments);
        inline.map_or(Ok(()), |inline| parser.inline(inline)).with_context(|| advice(&addon))?;
        while let Some(word) = rest.next_if(is_argument) {
            if word.starts_with(char::is_alphabetic) && !word.contains('=') && !parser.takes(word) {
                // Likelier a misspelt add-on than an argument.
                catalog.find(name_in(word))?;
            }
            if inline.is_some() {
                bail!(
                    "{first} {word}: give an add-on's arguments either after a colon or as flags, not both"
                );
            }
            parser.word(word, rest).with_context(|| advice(&addon))?;
        }
        let given = Some(parser.finish()).filter(|given| !given.is_empty());
        Ok(Self { addon, given, hook_arguments: Vec::new(), overwrite: false })
    }
}

/// `NAME` of `NAME:ARGS`.
pub fn name_in(word: &str) -> &str {
    word.split_once(':').map_or(word, |(name, _)| name)
}

fn advice(addon: &Addon) -> String {
    format!("bad arguments for {0} (see `skiff enable {0} --help`)", addon.name)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    type Parse = fn(&Catalog, &[String]) -> Result<Vec<Request>>;

    fn parsed(parse: Parse, line: &str) -> Result<Value, String> {
        let catalog = Catalog::open(tempfile::tempdir().unwrap().path()).unwrap();
        let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
        let requests = parse(&catalog, &words).map_err(|error| format!("{error:#}"))?;
        Ok(requests.into_iter().map(|request| json!([request.addon.name, request.given])).collect())
    }

    #[test]
    fn several_add_ons_each_get_their_arguments() {
        assert_eq!(
            parsed(
                Request::parse,
                "rbac metallb:fd00::1-fd00::9 registry --storageclass dns community/multus"
            ),
            Ok(json!([
                ["rbac", null],
                ["loadbalancer", {"ranges": ["fd00::1-fd00::9"]}],
                ["registry", {"storageclass": "dns"}],
                ["multus", null],
            ]))
        );
    }

    #[test]
    fn commas_in_a_list_may_belong_to_arguments() {
        assert_eq!(
            parsed(Request::parse_list, "dns:1.1.1.1,8.8.8.8,storage"),
            Ok(json!([["dns", {"upstreams": ["1.1.1.1", "8.8.8.8"]}], ["hostpath-storage", null]]))
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (line, expected) in [
            ("dns multis", "did you mean multus?"),
            ("registry:size=30Gi --port 5000", "not both"),
            ("host-access:ip=10.0.1", "is not an IPv4 address"),
            ("storage hostpath-storage", "named twice"),
        ] {
            let error = parsed(Request::parse, line).unwrap_err();
            assert!(error.contains(expected), "{line} gave {error}");
        }
    }
}
