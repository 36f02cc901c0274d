//! What `enable` made. It is kept in the cluster, so it stops, starts and is restored with the objects it names.

mod stored;

use std::path::PathBuf;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams};
use skiff_kube::blocking::{Api, Client};

use crate::Addon;
use crate::arguments::Values;
use crate::effects::Effects;
use crate::health::Check;
use crate::objects::ObjectRef;
use crate::objects::edits::Fields;

const SECRET_TYPE: &str = "skiff.internal/addon";
const SECRET_KEY: &str = "record";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Disabled,
    /// `enable` is at work, or was killed.
    Enabling,
    Enabled,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Record {
    pub name: String,
    pub repository: String,
    pub state: State,
    /// Those that were given.
    pub arguments: Values,
    /// Only another add-on has asked for it, and `arguments` are that one's.
    pub only_required: bool,
    pub requires: Vec<String>,
    /// In the order in which they were made.
    pub objects: Vec<ObjectRef>,
    /// Its other objects, which need not exist: a chart's hooks, and what was kept for the user's sake.
    pub leftovers: Vec<ObjectRef>,
    pub fields: Fields,
    pub effects: Effects,
    pub checks: Vec<Check>,
    /// The folder of an add-on that is made of MicroK8s's hooks.
    pub hooks: Option<PathBuf>,
}

impl Record {
    pub(crate) fn new(addon: &Addon, state: State) -> Self {
        Self { name: addon.name.clone(), repository: addon.repository.clone(), state, ..Self::default() }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.state != State::Disabled
    }

    pub(crate) fn is_of(&self, addon: &Addon) -> bool {
        self.name == addon.name && self.repository == addon.repository
    }

    pub(crate) fn list(client: &Client) -> Result<Vec<Self>> {
        let found = secrets(client).list_with(&ListParams::default().fields(&format!("type={SECRET_TYPE}")));
        let read = |secret: &Secret| {
            let data = secret.data.as_ref().and_then(|data| data.get(SECRET_KEY));
            let record = data.context("it is empty").and_then(|data| stored::decode(&data.0));
            record.with_context(|| format!("cannot read the Secret kube-system/{}", secret.name_any()))
        };
        found.context("cannot read which add-ons are enabled")?.iter().map(read).collect()
    }

    pub(crate) fn find(client: &Client, name: &str) -> Result<Option<Self>> {
        Ok(Self::list(client)?.into_iter().find(|record| record.name == name))
    }

    pub(crate) fn save(&self, client: &Client) -> Result<()> {
        let name = secret_name(&self.name);
        let secret = Secret {
            metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
            type_: Some(SECRET_TYPE.to_owned()),
            data: Some([(SECRET_KEY.to_owned(), ByteString(stored::encode(self.clone())?))].into()),
            ..Secret::default()
        };
        secrets(client)
            .patch(&name, &PatchParams::apply("skiff").force(), &Patch::Apply(serde_json::to_value(secret)?))
            .context("cannot record the add-on in the cluster")?;
        Ok(())
    }

    pub(crate) fn delete(client: &Client, name: &str) -> Result<()> {
        secrets(client).delete(&secret_name(name))
    }
}

/// Records are Secrets, because arguments may be passwords.
fn secrets(client: &Client) -> Api<Secret> {
    client.namespaced("kube-system")
}

fn secret_name(addon: &str) -> String {
    format!("skiff-addon-{addon}")
}
