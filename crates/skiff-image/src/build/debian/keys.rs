//! The keys that may sign Debian's archive.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use pgp::composed::{Deserializable, SignedPublicKey};
use pgp::packet::PublicSubkey;
use pgp::types::KeyDetails;

pub const PACKAGE: &str = "debian-archive-keyring";

/// The signing subkeys of the automatic keys for the archive and for its security updates: bookworm's, which expire
/// in January 2031, and trixie's, which expire in March 2035. `gpg --show-keys --with-subkey-fingerprint` prints them.
const FINGERPRINTS: [&str; 4] = [
    "4CB50190207B4758A3F73A796ED0E7B82643E131",
    "B0CAB9266E8C3929798B3EEEBDE6D2B9216EC7A8",
    "B8E5F13176D2A7A75220028078DBA3BC47EF2265",
    "89C87ACEA5DD6B8E6A7068808E9F831205B4BA95",
];

/// The package is not trusted, so no more than this is read from it.
const LIMIT: u64 = 16 << 20;

/// The keys with those fingerprints, from the files of [`PACKAGE`].
pub fn pinned_in(tar: &mut dyn Read) -> Result<Vec<PublicSubkey>> {
    let mut keys = Vec::new();
    for entry in tar::Archive::new(tar.take(LIMIT)).entries()? {
        let entry = entry?;
        let is_keyring = entry.path()?.file_stem() == Some(Path::new(PACKAGE).as_os_str());
        if is_keyring && entry.header().entry_type().is_file() {
            for certificate in SignedPublicKey::from_bytes_many(std::io::BufReader::new(entry))? {
                keys.extend(certificate?.public_subkeys.into_iter().map(|subkey| subkey.key));
            }
        }
    }
    keys.retain(|key| FINGERPRINTS.contains(&hex::encode_upper(key.fingerprint().as_bytes()).as_str()));
    ensure!(!keys.is_empty(), "the mirror's {PACKAGE} has none of the keys that skiff knows as Debian's");
    Ok(keys)
}
