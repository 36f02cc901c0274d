//! SHA-256 content addresses.

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use anyhow::{Result, ensure};
use ring::digest::{Context, SHA256};

/// `sha256:` and 64 lower-case hex digits, which makes [`Digest::hex`] safe as a file name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

const PREFIX: &str = "sha256:";

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::from_hash(ring::digest::digest(&SHA256, bytes))
    }

    pub fn from_hex(hex: &str) -> Result<Self> {
        format!("{PREFIX}{hex}").parse()
    }

    fn from_hash(hash: ring::digest::Digest) -> Self {
        Self(format!("{PREFIX}{}", hex::encode(hash)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn hex(&self) -> &str {
        &self.0[PREFIX.len()..]
    }
}

impl FromStr for Digest {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_hex = |hex: &str| hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        ensure!(
            text.strip_prefix(PREFIX).is_some_and(|hex| hex.len() == 64 && is_hex(hex)),
            "{text:?} is not a digest: expected sha256: and 64 hex digits"
        );
        Ok(Self(text.to_owned()))
    }
}

impl TryFrom<String> for Digest {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The contents were read to their end, and are not what their digest says.
#[derive(Debug, thiserror::Error)]
#[error("checksum mismatch: expected {expected}, found {actual}")]
pub struct Mismatch {
    expected: Digest,
    actual: Digest,
}

/// Hashes and counts what is written to it.
pub struct Hasher {
    context: Context,
    pub size: u64,
}

impl Hasher {
    pub fn new() -> Self {
        Self { context: Context::new(&SHA256), size: 0 }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn digest(&self) -> Digest {
        Digest::from_hash(self.context.clone().finish())
    }

    pub fn verify(&self, expected: &Digest) -> Result<(), Mismatch> {
        let actual = self.digest();
        if actual == *expected { Ok(()) } else { Err(Mismatch { expected: expected.clone(), actual }) }
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn hash(contents: impl Read) -> io::Result<Hasher> {
    let mut hasher = Hasher::new();
    io::copy(&mut io::BufReader::with_capacity(1 << 18, contents), &mut hasher)?;
    Ok(hasher)
}

/// The digest and size of `contents`.
pub fn measure(contents: impl Read) -> io::Result<(Digest, u64)> {
    hash(contents).map(|hasher| (hasher.digest(), hasher.size))
}
