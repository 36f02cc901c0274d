//! What is remembered about a sandbox, so that releasing it needs neither the API nor the definitions.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::attachment::Attachment;
use crate::call::Call;

const FORMAT: u64 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u64,
    /// The runtime's call.
    pub call: Call,
    pub plugin_path: Vec<PathBuf>,
    /// The default network first.
    pub attachments: Vec<Attachment>,
}

impl Record {
    pub fn new(call: &Call, plugin_path: Vec<PathBuf>, attachments: Vec<Attachment>) -> Self {
        Self { format: FORMAT, call: call.clone(), plugin_path, attachments }
    }

    /// `None` if there is no record, or only what a crash of the host left of one.
    pub fn load(directory: &Path, container_id: &str) -> Result<Option<Self>> {
        let path = directory.join(container_id);
        let bytes = match fs_err::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let stored: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let newer = stored["format"].as_u64().is_some_and(|format| format > FORMAT);
        ensure!(!newer, "a newer skiff wrote {}; start the cluster with it", path.display());
        Ok(serde_json::from_value(stored).ok())
    }

    pub fn load_all(directory: &Path) -> Result<Vec<Self>> {
        let mut records = Vec::new();
        for path in crate::directory::entries(directory)?.iter().filter(|path| path.is_file()) {
            // Drafts start with a dot.
            if let Some(id) =
                path.file_name().and_then(|name| name.to_str()).filter(|id| !id.starts_with('.'))
            {
                records.extend(Self::load(directory, id)?);
            }
        }
        Ok(records)
    }

    /// Replaces the record in one step, readable by root alone.
    pub fn save(&self, directory: &Path) -> Result<()> {
        let write = || -> Result<()> {
            fs_err::create_dir_all(directory)?;
            let mut draft = NamedTempFile::new_in(directory)?;
            draft.write_all(&serde_json::to_vec(self)?)?;
            draft.persist(directory.join(&self.call.container_id))?;
            Ok(())
        };
        write().with_context(|| format!("cannot save the attachments in {}", directory.display()))
    }

    pub fn remove(&self, directory: &Path) -> Result<()> {
        match fs_err::remove_file(directory.join(&self.call.container_id)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("../fixtures/record-1.json");

    #[test]
    fn format_1_is_read_and_a_newer_one_refused() {
        let directory = tempfile::tempdir().unwrap();
        let load = |contents: &str| {
            fs_err::write(directory.path().join("id"), contents).unwrap();
            Record::load(directory.path(), "id")
        };
        assert_eq!(load(FORMAT_1).unwrap().unwrap().attachments[0].network.plugins[0]["type"], "bridge");
        assert!(load(r#"{"format": 2}"#).unwrap_err().to_string().contains("newer skiff"));
        assert_eq!(load("").unwrap(), None);
    }
}
