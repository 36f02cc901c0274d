//! The minor version of Kubernetes, which decides the shape of kubeadm's documents.

use std::str::FromStr;

use anyhow::{Error, Result};

use crate::stack::{self, Stack};

#[derive(Debug, Clone, Copy)]
pub(super) struct Version {
    pub minor: u32,
}

impl Version {
    /// Also true of any later API, which starts as a copy of v1beta4.
    pub fn is_v1beta4(self) -> bool {
        !self.api_version().ends_with("/v1beta3")
    }

    pub fn api_version(self) -> &'static str {
        &Stack::nearest(self.minor).kubeadm_api
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let version = if text == stack::LATEST { &Stack::newest().version } else { text };
        Ok(Self { minor: stack::supported_minor(version)? })
    }
}
