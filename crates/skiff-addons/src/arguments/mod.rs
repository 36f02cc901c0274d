//! An add-on's typed arguments: how they are declared, read from a command line and shown in `--help`.

mod kind;
mod parse;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use self::kind::Kind;
pub(crate) use self::kind::{is_name, networks};
pub(crate) use self::parse::Parser;
use crate::text::joined;

/// Arguments by name.
pub(crate) type Values = Map<String, Value>;

/// Flags of `enable` itself, which an add-on cannot take over.
const RESERVED: [&str; 10] =
    ["help", "h", "name", "n", "timeout", "defaults", "quiet", "q", "verbosity", "v"];

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Argument {
    name: String,
    short: Option<char>,
    #[serde(default)]
    help: String,
    #[serde(default, rename = "type")]
    kind: Kind,
    /// Takes several values with commas between them.
    #[serde(default)]
    list: bool,
    /// May be given without its name.
    #[serde(default)]
    positional: bool,
    #[serde(default)]
    required: bool,
    #[serde(default)]
    choices: Vec<String>,
    #[serde(default)]
    default: Value,
}

impl Argument {
    fn parse(&self, text: &str) -> Result<Value> {
        if !self.list {
            return self.parse_one(text);
        }
        text.split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(|item| self.parse_one(item))
            .collect()
    }

    fn parse_one(&self, text: &str) -> Result<Value> {
        let name = &self.name;
        ensure!(
            self.choices.is_empty() || self.choices.iter().any(|choice| choice == text),
            "{name}: {text:?} is not one of {}",
            self.choices.join(", ")
        );
        self.kind.parse(text).with_context(|| format!("{name}: {text:?} is not {}", self.kind.description()))
    }

    fn default_value(&self) -> Result<Value> {
        match &self.default {
            Value::Null => Ok(Value::Null),
            default => self.parse(&joined(default, ",")).context("bad default"),
        }
    }

    fn placeholder(&self) -> String {
        let one =
            if self.choices.is_empty() { self.kind.placeholder().into() } else { self.choices.join("|") };
        if self.list { format!("{one},...") } else { one }
    }

    fn help(&self) -> String {
        let short = self.short.map(|short| format!("-{short}, ")).unwrap_or_default();
        let remark = match &self.default {
            Value::Null if self.required => " [required]".to_owned(),
            Value::Null => String::new(),
            default => format!(" [default: {}]", joined(default, ",")),
        };
        format!("  {short}--{} {}\n      {}{remark}\n", self.name, self.placeholder(), self.help)
    }
}

/// Refuses declarations that could not be used.
pub(crate) fn validate(arguments: &[Argument]) -> Result<()> {
    let mut flags: Vec<String> = RESERVED.map(str::to_owned).into();
    for argument in arguments {
        let name = &argument.name;
        ensure!(
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)),
            "the argument {name:?} needs a name of letters, digits and hyphens"
        );
        for flag in [Some(name.clone()), argument.short.map(String::from)].into_iter().flatten() {
            ensure!(!flags.contains(&flag), "the flag {flag:?} is already taken; choose another name");
            flags.push(flag);
        }
        argument.default_value()?;
    }
    Ok(())
}

/// A value for every argument: the given one, else its default, else null.
pub(crate) fn complete(arguments: &[Argument], given: &Values) -> Result<Values> {
    let value = |argument: &Argument| {
        let value = given.get(&argument.name).cloned().map_or_else(|| argument.default_value(), Ok)?;
        ensure!(
            !(argument.required && value.is_null()),
            "--{} {} is required",
            argument.name,
            argument.placeholder()
        );
        Ok((argument.name.clone(), value))
    };
    arguments.iter().map(value).collect()
}

/// The usage lines and the list of arguments, for `command`, such as `skiff enable dns`.
pub(crate) fn usage(command: &str, arguments: &[Argument]) -> String {
    if arguments.is_empty() {
        return format!("Usage: {command}\n\nIt takes no arguments.\n");
    }
    let positional: String = arguments
        .iter()
        .filter(|argument| argument.positional)
        .map(|argument| format!("[:{}]", argument.name.to_uppercase()))
        .collect();
    let list: String = arguments.iter().map(Argument::help).collect();
    format!(
        "Usage: {command} [--ARGUMENT VALUE]...\n       {command}{positional}[:ARGUMENT=VALUE]...\n\nArguments:\n{list}"
    )
}
