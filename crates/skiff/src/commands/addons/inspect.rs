//! `skiff inspect`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context as _, Result};
use flate2::write::GzEncoder;

use super::status::Survey;
use super::{open_catalog, open_cluster};
use crate::context::{ClusterName, Context};
use crate::output;

const TOP_FOLDER: &str = "inspection-report";

/// Say what is wrong with a cluster, and pack that and its logs into a tarball
#[derive(clap::Args)]
#[command(after_help = "Examples:
  skiff inspect
  skiff inspect --output report.tar.gz")]
pub struct Inspect {
    #[command(flatten)]
    cluster: ClusterName,
    /// The tarball to write [default: inspection-report-DATE_TIME.tar.gz in skiff's data directory]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Inspect {
    /// Fails, after writing the report, if the cluster is not running.
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let cluster = open_cluster(context, &self.cluster)?;
        let survey = Survey::take(context, &cluster, &open_catalog()?, None)?;
        let scratch = tempfile::tempdir()?;
        let bundle = skiff_process::step(context.reporter(), "Collecting logs", || {
            skiff_cluster::diagnosis::export_logs(&cluster, scratch.path())
        })?;
        bundle.missing.iter().for_each(|missing| context.reporter().warn(missing));
        let findings = format!("{}\n{}", survey.summary(), bundle.diagnosis.to_text());
        fs_err::write(scratch.path().join(skiff_diagnose::Diagnosis::BUNDLE_FILE), &findings)?;

        let path =
            self.output.map_or_else(|| context.home().map(|home| home.data_dir().join(dated_name())), Ok)?;
        pack(scratch.path(), &path).with_context(|| format!("cannot write {}", path.display()))?;
        output::line(format!("{}\nReport tarball is at {}", findings.trim_end(), path.display()))?;
        Ok(if survey.is_running() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn dated_name() -> String {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    format!("{TOP_FOLDER}-{}.tar.gz", now.replace(['-', ':', 'Z'], "").replace('T', "_"))
}

/// Only its owner can read the tarball, and it appears whole or not at all.
fn pack(folder: &Path, to: &Path) -> Result<()> {
    let file =
        tempfile::NamedTempFile::new_in(std::path::absolute(to)?.parent().context("it is not a file")?)?;
    let mut archive = tar::Builder::new(GzEncoder::new(file, flate2::Compression::default()));
    archive.follow_symlinks(false);
    archive.append_dir_all(TOP_FOLDER, folder)?;
    archive.into_inner()?.finish()?.persist(to)?;
    Ok(())
}
