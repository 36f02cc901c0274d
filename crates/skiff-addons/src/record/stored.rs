//! A record as it is stored. A change here is a new format, which needs a migration in [`decode`] and a fixture.
//!
//! [`ObjectRef`], [`Check`] and [`File`] are stored as `addon.yaml` writes them, which is a fixed format too.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use anyhow::{Result, bail};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use skiff_spec::plan::{PortMapping, Protocol};

use super::{Record, State};
use crate::addon::definition::File;
use crate::effects::{Effects, ReversiblePatch};
use crate::health::Check;
use crate::objects::ObjectRef;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RecordV1 {
    format: u64,
    name: String,
    repository: String,
    state: StateV1,
    arguments: Map<String, Value>,
    only_required: bool,
    requires: Vec<String>,
    objects: Vec<ObjectRef>,
    leftovers: Vec<ObjectRef>,
    fields: BTreeMap<String, BTreeSet<String>>,
    effects: EffectsV1,
    checks: Vec<Check>,
    hooks: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StateV1 {
    #[default]
    Disabled,
    Enabling,
    Enabled,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EffectsV1 {
    packages: Vec<String>,
    archives: Vec<PathBuf>,
    files: Vec<File>,
    ports: Vec<PortV1>,
    routes: Vec<IpNet>,
    host_access: Option<Ipv4Addr>,
    patches: Vec<PatchV1>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PortV1 {
    listen_address: IpAddr,
    host_port: u16,
    container_port: u16,
    protocol: Protocol,
}

#[derive(Serialize, Deserialize)]
struct PatchV1 {
    target: ObjectRef,
    merge: Value,
    undo: Value,
}

pub(super) fn decode(bytes: &[u8]) -> Result<Record> {
    #[derive(Deserialize)]
    struct Header {
        format: u64,
    }
    match serde_json::from_slice::<Header>(bytes)?.format {
        1 => Ok(serde_json::from_slice::<RecordV1>(bytes)?.into()),
        _ => bail!("a newer skiff wrote it; upgrade this one"),
    }
}

pub(super) fn encode(record: Record) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&RecordV1::from(record))?)
}

impl From<RecordV1> for Record {
    fn from(stored: RecordV1) -> Self {
        let RecordV1 {
            name,
            repository,
            arguments,
            only_required,
            requires,
            objects,
            leftovers,
            fields,
            checks,
            hooks,
            ..
        } = stored;
        let state = match stored.state {
            StateV1::Disabled => State::Disabled,
            StateV1::Enabling => State::Enabling,
            StateV1::Enabled => State::Enabled,
        };
        let EffectsV1 { packages, archives, files, ports, routes, host_access, patches } = stored.effects;
        let port = |PortV1 { listen_address, host_port, container_port, protocol }| PortMapping {
            listen_address,
            host_port,
            container_port,
            protocol,
        };
        let patch = |PatchV1 { target, merge, undo }| ReversiblePatch { target, merge, undo };
        let (ports, patches) =
            (ports.into_iter().map(port).collect(), patches.into_iter().map(patch).collect());
        let effects = Effects { packages, archives, files, ports, routes, host_access, patches };
        Self {
            name,
            repository,
            state,
            arguments,
            only_required,
            requires,
            objects,
            leftovers,
            fields,
            effects,
            checks,
            hooks,
        }
    }
}

impl From<Record> for RecordV1 {
    fn from(record: Record) -> Self {
        let Record {
            name,
            repository,
            state,
            arguments,
            only_required,
            requires,
            objects,
            leftovers,
            fields,
            effects,
            checks,
            hooks,
        } = record;
        let state = match state {
            State::Disabled => StateV1::Disabled,
            State::Enabling => StateV1::Enabling,
            State::Enabled => StateV1::Enabled,
        };
        let Effects { packages, archives, files, ports, routes, host_access, patches } = effects;
        let port = |PortMapping { listen_address, host_port, container_port, protocol }| PortV1 {
            listen_address,
            host_port,
            container_port,
            protocol,
        };
        let patch = |ReversiblePatch { target, merge, undo }| PatchV1 { target, merge, undo };
        let (ports, patches) =
            (ports.into_iter().map(port).collect(), patches.into_iter().map(patch).collect());
        let effects = EffectsV1 { packages, archives, files, ports, routes, host_access, patches };
        Self {
            format: 1,
            name,
            repository,
            state,
            arguments,
            only_required,
            requires,
            objects,
            leftovers,
            fields,
            effects,
            checks,
            hooks,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("../../fixtures/record-1.json");

    #[test]
    fn format_1_is_read_and_written_back_whole() {
        let record = decode(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(record.state, State::Enabled);
        assert_eq!(record.objects[1].to_string(), "Deployment container-registry/registry");
        assert_eq!((record.effects.ports[0].host_port, record.checks.len()), (32000, 1));
        let written: Value = serde_json::from_slice(&encode(record).unwrap()).unwrap();
        for (key, value) in serde_json::from_str::<Map<_, _>>(FORMAT_1).unwrap() {
            assert_eq!(written[&key], value, "{key}");
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        let error = decode(FORMAT_1.replace(r#""format": 1"#, r#""format": 2"#).as_bytes()).unwrap_err();
        assert!(error.to_string().contains("newer skiff"));
    }
}
