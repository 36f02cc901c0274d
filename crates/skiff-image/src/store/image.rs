//! A cached node image.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::build::SEARCH_PATH;
use crate::oci::{Draft, Layer};

const FORMAT: u32 = 1;
pub const RECORD: &str = "image.json";

/// What `image.json` holds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub name: String,
    pub id: String,
    pub kubernetes_version: String,
    pub architecture: String,
    /// The revision of skiff's recipe; none for an image from elsewhere.
    pub recipe: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    record: T,
}

impl Record {
    pub(super) fn write(&self, dir: &Path) -> Result<()> {
        let text = serde_json::to_vec_pretty(&Versioned { format: FORMAT, record: self })?;
        Ok(fs_err::write(dir.join(RECORD), text)?)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Image {
    /// Such as `localhost/skiff/node:v1.34.3`.
    pub name: String,
    /// 64 hex digits that change with the contents.
    pub id: String,
    /// Such as `v1.34.3`.
    pub kubernetes_version: String,
    /// Such as `amd64`.
    pub architecture: String,
    /// The image's own folder. What others keep in it is removed with the image.
    pub dir: PathBuf,
    /// The unpacked tree.
    pub rootfs: PathBuf,
    pub(crate) recipe: Option<u32>,
}

impl Image {
    /// The image in `dir`; none if it is missing or damaged, so that it is made again.
    pub(super) fn open(dir: &Path) -> Result<Option<Self>> {
        let text = std::fs::read(dir.join(RECORD)).unwrap_or_default();
        let Ok(stored) = serde_json::from_slice::<Versioned<serde_json::Value>>(&text) else {
            return Ok(None);
        };
        ensure!(
            stored.format <= FORMAT,
            "the image in {} was cached by a newer skiff (format {}); upgrade skiff",
            dir.display(),
            stored.format
        );
        let rootfs = dir.join("rootfs");
        let record = serde_json::from_value(stored.record).ok().filter(|_| rootfs.is_dir());
        Ok(record.map(|Record { name, id, kubernetes_version, architecture, recipe }| Self {
            name,
            id,
            kubernetes_version,
            architecture,
            dir: dir.to_owned(),
            rootfs,
            recipe,
        }))
    }

    /// A name for exactly these contents, such as `localhost/skiff/node:v1.34.3-0123456789ab`.
    pub fn unique_name(&self) -> String {
        format!("{}-{:.12}", crate::build::node_image_name(&self.kubernetes_version), self.id)
    }

    /// Writes an archive for `docker load` or `podman load`, tagged with the name and [`Image::unique_name`].
    pub fn write_archive(&self, to: &mut dyn Write) -> Result<()> {
        let unique = self.unique_name();
        let names: Vec<_> =
            [self.name.as_str(), &unique].into_iter().filter(|name| !name.contains('@')).collect();
        let runtime = json!({ "Env": [SEARCH_PATH], "Cmd": ["/bin/bash"] });
        Draft::new(&self.architecture, &runtime, &[&Layer::of_tree(&self.rootfs)?])?.write(&names, to)
    }
}
