//! The caller's own machine, as the place where nodes run.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use skiff_process::{Runner, SHORT, Silent};
use skiff_spec::plan::ProviderKind;

use super::Native;
use super::state::ClusterDir;
use crate::{Capabilities, ClusterRef, Machine, Provider};

pub struct NativeMachine;

impl Machine for NativeMachine {
    fn kind(&self) -> ProviderKind {
        ProviderKind::Native
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            binds_ports_as_caller: true,
            spares: true,
            shared_disk: true,
            unpacks_images: true,
            ..Capabilities::default()
        }
    }

    fn open(&self, cluster: ClusterRef) -> Result<Box<dyn Provider>> {
        Ok(Box::new(Native { dir: ClusterDir::under(&cluster.dir), cluster }))
    }

    fn has_files_in(&self, cluster_dir: &Path) -> bool {
        ClusterDir::under(cluster_dir).0.exists()
    }

    fn storage(&self, data: &Path) -> PathBuf {
        data.to_owned()
    }

    fn run_skiff(&self, _: &Path, args: &[&str]) -> Result<String> {
        let program = std::env::current_exe().context("cannot find skiff's own file")?;
        Runner::new(&Silent, SHORT).output(Command::new(program).args(args))
    }
}
