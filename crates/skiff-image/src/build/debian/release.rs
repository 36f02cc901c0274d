//! A suite's `InRelease`: the signed list of its indexes.

use anyhow::{Context, Result, ensure};
use deb822_fast::Paragraph;
use pgp::composed::CleartextSignedMessage;
use pgp::crypto::hash::HashAlgorithm::{Sha256, Sha384, Sha512};
use pgp::types::VerifyingKey;
use skiff_oci::Digest;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc2822;

/// Nothing in it is to be believed before [`Release::verify`] has passed.
pub struct Release {
    suite: &'static str,
    message: CleartextSignedMessage,
    fields: Paragraph,
}

/// An index of packages. Its paths start at the suite's folder.
#[derive(Debug)]
pub struct IndexFile {
    pub path: String,
    pub by_hash: Option<String>,
    pub digest: Digest,
    pub size: u64,
}

impl Release {
    pub fn parse(suite: &'static str, bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (message, _) = CleartextSignedMessage::from_armor(bytes)?;
            let fields = message.signed_text().replace("\r\n", "\n").parse()?;
            anyhow::Ok(Self { suite, message, fields })
        };
        parse().with_context(|| format!("the InRelease of {suite} is not a signed release file"))
    }

    /// Checks that one of `keys` signed it, for this suite, and that it has not expired by `now`, if that is given.
    pub fn verify(&self, keys: &[impl VerifyingKey], now: Option<OffsetDateTime>) -> Result<()> {
        let suite = self.suite;
        let mut signatures = keys.iter().filter_map(|key| self.message.verify(key).ok());
        ensure!(
            signatures.any(|signature| matches!(signature.hash_alg(), Some(Sha256 | Sha384 | Sha512))),
            "the InRelease of {suite} has no valid signature by one of Debian's archive keys"
        );
        self.check_fields(now)
    }

    fn check_fields(&self, now: Option<OffsetDateTime>) -> Result<()> {
        let suite = self.suite;
        let codename = self.fields.get("Codename").unwrap_or_default();
        ensure!(codename == suite, "the mirror sent the InRelease of {codename:?} for {suite}");
        if let Some((now, until)) = now.zip(self.fields.get("Valid-Until")) {
            let end = OffsetDateTime::parse(&until.replace("UTC", "+0000"), &Rfc2822)
                .with_context(|| format!("the InRelease of {suite} has {until:?} for a date"))?;
            ensure!(
                now <= end,
                "the InRelease of {suite} expired on {until}: the mirror is stale, or this host's clock is wrong"
            );
        }
        Ok(())
    }

    /// The index of `main` for `architecture`. gzip comes before xz, which is a quarter smaller and five times slower.
    pub fn index_file(&self, architecture: &str) -> Result<IndexFile> {
        let folder = format!("main/binary-{architecture}");
        let listed = |path: String| {
            let line = self
                .fields
                .get("SHA256")?
                .lines()
                .find(|line| line.split_whitespace().nth(2) == Some(&path))?;
            let mut words = line.split_whitespace();
            let (digest, size) = (Digest::from_hex(words.next()?).ok()?, words.next()?.parse().ok()?);
            let has_hashes = self.fields.get("Acquire-By-Hash") == Some("yes");
            let by_hash = has_hashes.then(|| format!("{folder}/by-hash/SHA256/{}", digest.hex()));
            Some(IndexFile { path, by_hash, digest, size })
        };
        let found = ["gz", "xz"].iter().find_map(|ending| listed(format!("{folder}/Packages.{ending}")));
        found.with_context(|| format!("the InRelease of {} lists no packages for {architecture}", self.suite))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(fields: &str) -> Release {
        let message = CleartextSignedMessage::new_many(fields, |_| Ok(Vec::new())).unwrap();
        Release { suite: "forky", message, fields: fields.parse().unwrap() }
    }

    #[test]
    fn another_suite_or_an_expired_one_is_refused() {
        let at = |seconds| Some(OffsetDateTime::from_unix_timestamp(seconds).unwrap());
        let dated = release("Codename: forky\nValid-Until: Fri, 02 Jan 1970 00:00:01 UTC");
        assert!(dated.check_fields(at(86_401)).is_ok() && dated.check_fields(None).is_ok());
        assert!(
            dated.check_fields(at(86_402)).unwrap_err().to_string().contains("expired on Fri, 02 Jan 1970")
        );
        assert!(release("Codename: forky\nValid-Until: soon").check_fields(at(0)).is_err());
        assert!(
            release("Codename: sid")
                .check_fields(None)
                .unwrap_err()
                .to_string()
                .contains("\"sid\" for forky")
        );
    }

    #[test]
    fn only_an_index_with_a_strong_hash_for_the_architecture_counts() {
        let line = |path: &str| format!(" {} 7 main/{path}\n", "a".repeat(64));
        let listed = [
            "binary-amd64/Packages.xz",
            "binary-amd64/Packages.gz",
            "debian-installer/binary-arm64/Packages.gz",
        ];
        let text =
            format!("MD5Sum:\n{}SHA256:\n{}", line("binary-arm64/Packages.gz"), listed.map(line).concat());
        assert_eq!(release(&text).index_file("amd64").unwrap().path, "main/binary-amd64/Packages.gz");
        assert!(release(&text).index_file("arm64").is_err());
    }
}
