//! Naming the known causes behind an error.

use std::error::Error;
use std::io::{self, ErrorKind};

use rustls::CertificateError;
use skiff_oci::http::Status;
use skiff_process::Interrupted;
use skiff_spec::{Cause, Fault};

/// A cause, and the same in plain words.
type Known = (Cause, &'static str);

const DISK_FULL: Known = (Cause::DiskFull, "the disk is full");
const QUOTA_SPENT: Known = (Cause::DiskFull, "the disk quota is spent");
const UNTRUSTED: Known =
    (Cause::TlsInterception, "the server's certificate is from an authority that this host does not trust");
const RATE_LIMITED: Known =
    (Cause::RegistryRateLimit, "the server refuses more downloads from this address for now");

/// An engine or containerd is another process, and tells these only in words.
const PRINTED: [(&str, Known); 3] = [
    ("no space left on device", DISK_FULL),
    ("disk quota exceeded", QUOTA_SPENT),
    ("429 too many requests", RATE_LIMITED),
];

fn known_by_type(error: &(dyn Error + 'static)) -> Option<Known> {
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return match error.kind() {
            ErrorKind::StorageFull => Some(DISK_FULL),
            ErrorKind::QuotaExceeded => Some(QUOTA_SPENT),
            // `source` skips the error that an `io::Error` wraps.
            _ => known_by_type(error.get_ref()?),
        };
    }
    if let Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) = error.downcast_ref() {
        return Some(UNTRUSTED);
    }
    error
        .downcast_ref()
        .filter(|Status(status)| *status == http::StatusCode::TOO_MANY_REQUESTS)
        .map(|_| RATE_LIMITED)
}

/// `error`, with a [`Fault`] attached if it has a known cause. `doing` is such as "cannot load app:1".
pub fn explained(doing: &str, error: anyhow::Error) -> anyhow::Error {
    if Interrupted::is_in(&error) {
        return Interrupted.into();
    }
    if Fault::find(&error).is_some() {
        return error;
    }
    let text = format!("{error:#}");
    let by_type = error.chain().find_map(known_by_type).map(|known| (known, text.as_str()));
    let by_words = || {
        PRINTED.iter().find_map(|(words, known)| {
            Some((*known, text.lines().find(|line| line.to_lowercase().contains(words))?))
        })
    };
    match by_type.or_else(by_words) {
        Some(((cause, words), line)) => {
            error.context(Fault::new(cause, format!("{doing}: {words}")).evidence(line))
        }
        None => error.context(doing.to_owned()),
    }
}

pub(crate) fn wrong_architecture(image: &str, found: &str, wanted: &str) -> Fault {
    Fault::new(
        Cause::WrongArchitecture,
        format!("{image} is for {found}, but the nodes run on linux/{wanted}"),
    )
    .fix(format!("Name an image that was built for linux/{wanted}, or leave --image out to use skiff's own."))
}
