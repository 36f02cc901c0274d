//! crictl's output shapes.

use std::io::Write;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Map, Value, json};
use skiff_containerd::cri::{self, Labels};

const SHORT_ID: usize = 13;
const MIN_COLUMN: usize = 20;
const COLUMN_GAP: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
}

/// The flags of a command that lists things.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Listing {
    /// Only the ids
    #[arg(short, long)]
    quiet: bool,
    #[arg(short, long, default_value = "table")]
    output: Format,
    /// Whole ids
    #[arg(long)]
    no_trunc: bool,
}

impl Listing {
    /// Prints `items`, which JSON and YAML hold under `key`. `table` has the header as its first row.
    pub fn print(
        &self,
        key: &str,
        items: &[impl Serialize],
        table: &[Vec<String>],
        out: &mut dyn Write,
    ) -> Result<()> {
        let document = json!({key: items});
        match self.output {
            Format::Json => writeln!(out, "{document:#}")?,
            Format::Yaml => write!(out, "{}", skiff_spec::yaml::to_string(&document)?)?,
            Format::Table if self.quiet => {
                for item in document[key].as_array().into_iter().flatten() {
                    writeln!(out, "{}", item["id"].as_str().unwrap_or_default())?;
                }
            }
            Format::Table => write_table(table, out)?,
        }
        Ok(())
    }

    pub fn id(&self, id: &str) -> String {
        if self.no_trunc {
            id.to_owned()
        } else {
            id.trim_start_matches("sha256:").chars().take(SHORT_ID).collect()
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum DetailFormat {
    Json,
    Yaml,
    GoTemplate,
}

/// The flags of a command that inspects things.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Detail {
    /// Leave out the runtime's own information
    #[arg(short, long)]
    quiet: bool,
    #[arg(short, long, default_value = "json")]
    output: DetailFormat,
    /// For go-template: text with fields such as {{.status.id}}
    #[arg(long, default_value = "")]
    template: String,
}

impl Detail {
    /// One document for each status; the runtime's information is JSON inside strings.
    pub fn print(&self, found: Vec<(impl Serialize, Labels)>, out: &mut dyn Write) -> Result<()> {
        let mut documents = Vec::new();
        for (status, info) in found {
            let mut fields = Map::from_iter([("status".to_owned(), serde_json::to_value(status)?)]);
            for (key, text) in info.into_iter().filter(|_| !self.quiet) {
                fields.insert(key, serde_json::from_str(&text).unwrap_or(Value::String(text)));
            }
            documents.push(Value::Object(fields));
        }
        let whole = if let [only] = documents.as_slice() { only.clone() } else { json!(documents) };
        match self.output {
            DetailFormat::Json => writeln!(out, "{whole:#}")?,
            DetailFormat::Yaml => write!(out, "{}", skiff_spec::yaml::to_string(&whole)?)?,
            DetailFormat::GoTemplate => {
                for document in &documents {
                    writeln!(out, "{}", render(&self.template, document)?)?;
                }
            }
        }
        Ok(())
    }
}

/// Fills in `{{.a.b}}`, the one construct of Go's templates that is understood.
fn render(template: &str, document: &Value) -> Result<String> {
    let mut pieces = template.split("{{");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (action, rest) = piece.split_once("}}").context("the template has a `{{` without `}}`")?;
        let value = document.pointer(&action.trim().replace('.', "/")).with_context(|| {
            format!("there is no field {action:?}; for more than plain fields use `-o json` and jq")
        })?;
        text += &value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        text += rest;
    }
    Ok(text)
}

fn write_table(rows: &[Vec<String>], out: &mut dyn Write) -> Result<()> {
    let width =
        |column: usize| rows.iter().map(|row| row[column].len() + COLUMN_GAP).fold(MIN_COLUMN, usize::max);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    for row in rows {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.concat().trim_end())?;
    }
    Ok(())
}

pub fn header(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

/// Three significant digits and a decimal unit, such as `7.45MB`.
pub fn size(bytes: u64) -> String {
    let units = ["B", "kB", "MB", "GB", "TB"];
    let digits = bytes.checked_ilog10().unwrap_or(0) as usize;
    let power = (digits / 3).min(units.len() - 1);
    let scale = [100.0, 10.0, 1.0][digits % 3];
    format!("{}{}", (bytes as f64 / 1000_f64.powi(power as i32) * scale).round() / scale, units[power])
}

/// Always three words, so that scripts can count columns.
pub fn age(created_at: u64) -> String {
    let seconds = cri::time(created_at).elapsed().unwrap_or_default().as_secs();
    let (length, unit) = [(86_400, "days"), (3600, "hours"), (60, "minutes")]
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, "seconds"));
    format!("{} {unit} ago", seconds / length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_three_digits() {
        assert_eq!(
            [0, 999, 320_400, 7_451_000, 20_000_000].map(size),
            ["0B", "999B", "320kB", "7.45MB", "20MB"]
        );
    }

    #[test]
    fn templates_take_plain_fields_only() {
        let document = json!({"status": {"id": "abc"}, "info": {"pid": 7}});
        assert_eq!(render("{{.status.id}}={{ .info.pid }}!", &document).unwrap(), "abc=7!");
        assert!(render("{{range .status}}", &document).is_err());
        assert!(render("{{.status.id", &document).is_err());
    }
}
