//! Naming the known causes behind an error.

use skiff_spec::{Cause, Fault};

/// What an error says, the cause that it shows, and that cause in plain words.
const SIGNS: [(&str, Cause, &str); 5] = [
    ("no space left on device", Cause::DiskFull, "the disk is full"),
    ("enough free space", Cause::DiskFull, "the disk is full"),
    ("disk quota exceeded", Cause::DiskFull, "the disk quota is spent"),
    (
        "unknownissuer",
        Cause::TlsInterception,
        "the server's certificate is from an authority that this host does not trust",
    ),
    (
        "429 too many requests",
        Cause::RegistryRateLimit,
        "the registry refuses more pulls from this address for now",
    ),
];

/// `error`, with a [`Fault`] attached if its text shows a known cause. `doing` is such as "cannot load app:1".
pub fn explained(doing: &str, error: anyhow::Error) -> anyhow::Error {
    if skiff_process::Interrupted::is_in(&error) {
        return skiff_process::Interrupted.into();
    }
    if Fault::find(&error).is_some() {
        return error;
    }
    let text = format!("{error:#}");
    let shows = |line: &str, sign: &str| line.to_lowercase().contains(sign);
    let known = SIGNS.iter().find_map(|(sign, cause, words)| {
        let line = text.lines().find(|line| shows(line, sign))?;
        Some(Fault::new(*cause, format!("{doing}: {words}")).evidence(line))
    });
    match known {
        Some(fault) => error.context(fault),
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
