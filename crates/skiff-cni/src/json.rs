//! Reads CNI configs and results. They stay JSON, because plugins must get the keys that this one does not know.

use serde_json::Value;

/// The string under `key`, or nothing.
pub fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

/// The array under `key`, or nothing.
pub fn array<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}
