//! `skiff explain`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use skiff_diagnose::{catalogue, printable, render_explanation, render_list};

use crate::output;

/// Describe a cause of failure, or list them all
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  skiff explain\n  skiff explain inotify-limit")]
pub struct Explain {
    /// A cause's id, as diagnose, doctor and create print it
    #[arg(value_name = "CAUSE")]
    id: Option<String>,
}

impl Explain {
    pub fn run(self) -> Result<ExitCode> {
        let page = match self.id {
            None => render_list(),
            Some(id) => render_explanation(&id)
                .with_context(|| format!("there is no cause \"{}\"; {}", printable(&id), suggestion(&id)))?,
        };
        output::bytes(page)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn suggestion(id: &str) -> String {
    let id = id.to_lowercase();
    let ids = catalogue().causes.iter().map(|cause| cause.id.as_str());
    let near: Vec<_> =
        ids.filter(|known| known.contains(&id) || strsim::levenshtein(known, &id) <= 3).collect();
    match near.len() {
        1..=5 => format!("did you mean {}?", near.join(" or ")),
        _ => "`skiff explain` lists them".to_owned(),
    }
}
