//! Values and suggestions as text.

use serde_json::Value;

/// A scalar without quotes; a list with spaces between its items.
pub(crate) fn as_text(value: &Value) -> String {
    joined(value, " ")
}

/// Like [`as_text`], with `separator` between the items of a list.
pub(crate) fn joined(value: &Value, separator: &str) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join(separator),
        other => other.to_string(),
    }
}

/// `; did you mean X?` when one of `known` is close to `word`.
pub(crate) fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let distances = known.into_iter().map(|name| (strsim::damerau_levenshtein(word, name), name));
    match distances.min() {
        Some((1..=2, name)) => format!("; did you mean {name}?"),
        _ => String::new(),
    }
}
