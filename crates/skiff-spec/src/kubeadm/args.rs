//! `extraArgs` and `kubeletExtraArgs`: a mapping in v1beta3, a list of names and values in v1beta4.

use serde_json::{Value, json};

use super::Version;

pub(super) fn is_args(key: &str) -> bool {
    matches!(key, "extraArgs" | "kubeletExtraArgs")
}

/// Flags in either form. A flag whose value is null has none.
pub(super) fn read(args: &Value) -> Vec<(String, Option<String>)> {
    let text = |value: &Value| match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    match args {
        Value::Object(map) => map.iter().map(|(name, value)| (name.clone(), text(value))).collect(),
        Value::Array(list) => {
            list.iter().filter_map(|arg| Some((text(&arg["name"])?, text(&arg["value"])))).collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn get(args: &Value, name: &str) -> Option<String> {
    read(args).into_iter().rfind(|(other, _)| other == name)?.1
}

/// Sets or removes each flag of `patch`, which may repeat one in v1beta4, and leaves `args` in the form that `version` takes.
pub(super) fn merge(args: &mut Value, patch: &Value, version: Version) {
    let mut flags = read(args);
    let patch = read(patch);
    flags.retain(|(name, _)| patch.iter().all(|(other, _)| other != name));
    flags.extend(patch);
    let flags = flags.into_iter().filter_map(|(name, value)| Some((name, value?)));
    *args = if version.is_v1beta4() {
        flags.map(|(name, value)| json!({ "name": name, "value": value })).collect()
    } else {
        flags.collect()
    };
}
