//! The format of `addon.yaml`.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use skiff_spec::plan::Protocol;

use super::Folder;
use crate::arguments::{self, Argument};

pub(crate) const FILE: &str = "addon.yaml";
const FORMAT: u64 = 1;

/// The sections from `requires` on are templates; the type that each has once rendered is named beside it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Definition {
    pub format: u64,
    pub description: String,
    pub version: Value,
    pub aliases: Vec<String>,
    pub presence: Presence,
    pub arguments: Vec<Argument>,

    /// [`Requirement`]s.
    pub requires: Value,
    /// [`Expectation`]s.
    pub expect: Value,
    /// Objects that must exist already.
    pub needs: Value,
    /// Names of images that skiff builds from packages.
    pub packages: Value,
    /// Address ranges that the host should reach; `${routes.unreachable}` says whether it cannot.
    pub routes: Value,
    /// [`Port`]s.
    pub ports: Value,
    /// An IPv4 address.
    pub host_access: Value,
    /// [`File`]s.
    pub files: Value,
    /// [`Include`]s.
    pub include: Value,
    /// A [`Chart`].
    pub chart: Value,
    /// [`Rewrite`]s.
    pub rewrites: Value,
    /// [`Patch`]es.
    pub patches: Value,
    /// Health checks.
    pub health: Value,
    /// Lines to print once the add-on works.
    pub notes: Value,
}

impl Definition {
    pub(crate) fn read(folder: &Folder) -> Result<Self> {
        let documents = folder.documents(FILE)?;
        Self::parse(documents).with_context(|| folder.describe(FILE))
    }

    fn parse(mut documents: Vec<Value>) -> Result<Self> {
        let document =
            documents.pop().filter(|_| documents.is_empty()).context("expected one YAML document")?;
        let format =
            document["format"].as_u64().with_context(|| format!("add the line `format: {FORMAT}`"))?;
        ensure!(format <= FORMAT, "format {format} is newer than this skiff reads ({FORMAT}); upgrade skiff");
        let definition: Self = serde_json::from_value(document)?;
        arguments::validate(&definition.arguments)?;
        Ok(definition)
    }
}

/// Whether a cluster has the add-on without being asked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Presence {
    #[default]
    Optional,
    /// A new cluster has it.
    Initially,
    /// It is part of skiff, and only listed because scripts enable it.
    Always,
}

/// Another add-on, as it would be named to `enable`.
#[derive(Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected an add-on's name, or a mapping with `name`")]
pub(crate) enum Requirement {
    Plain(String),
    Conditional { name: String },
}

impl Requirement {
    pub(crate) fn word(&self) -> &str {
        let (Self::Plain(name) | Self::Conditional { name }) = self;
        name
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expectation {
    pub value: Value,
    pub equals: Value,
    pub otherwise: String,
}

/// Ports of the first control plane to publish on the host's loopback.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Port {
    pub name: String,
    pub node: u16,
    /// Any free port when absent.
    pub host: Option<u16>,
    /// The port for a user who may not open `host`.
    pub unprivileged: Option<u16>,
    /// How many consecutive ports.
    pub count: Option<u8>,
    /// TCP when absent.
    pub protocols: Option<Vec<Protocol>>,
}

/// A file in every node.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    pub path: String,
    pub text: String,
}

/// Objects that skiff itself defines.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Include {
    ClusterDns,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Chart {
    /// A folder or archive in the add-on, a URL, or the name of a chart in `repository`.
    pub source: String,
    pub repository: Option<String>,
    pub version: Option<Value>,
    /// The add-on's name when absent.
    pub release: Option<String>,
    /// The add-on's name when absent.
    pub namespace: Option<String>,
    #[serde(default)]
    pub values: serde_json::Map<String, Value>,
}

/// Replaces text in a field of one of the add-on's objects, before it is applied.
#[derive(Debug, Clone, serde::Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rewrite {
    pub kind: String,
    pub name: String,
    /// A JSON pointer.
    pub field: String,
    pub find: String,
    pub replace: String,
}

/// A change to an object that is not the add-on's, undone by `disable`.
#[derive(Debug, Deserialize)]
pub(crate) struct Patch {
    #[serde(flatten)]
    pub target: crate::objects::ObjectRef,
    /// A JSON merge patch.
    pub merge: Value,
}
