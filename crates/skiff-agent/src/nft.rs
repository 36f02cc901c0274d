//! Tables of nftables rules, each replaced as a whole.

use std::fmt::Display;

use anyhow::Result;

use crate::system;
use crate::task::blocking;

/// An anonymous set or map; nft has no empty one.
pub fn braces(elements: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let elements: Vec<_> = elements.into_iter().map(|element| element.to_string()).collect();
    (!elements.is_empty()).then(|| format!("{{ {} }}", elements.join(", ")))
}

/// Replaces `table` (its family and name) with `body`, or removes it, in one transaction.
pub async fn replace_table(table: &str, body: Option<&str>) -> Result<()> {
    // Deleting a table that does not exist is an error, and adding one that does is not.
    let mut script = format!("add table {table}\ndelete table {table}\n");
    if let Some(body) = body {
        script += &format!("table {table} {{\n{body}}}\n");
    }
    blocking(move || system::run("nft", &["-f", "-"], &script)).await
}
