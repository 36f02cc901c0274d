//! What people and tools expect to find in a node: its identity, its commands and the host's CAs.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, anyhow};
use ring::rand::{SecureRandom, SystemRandom};
use skiff_spec::layout;

use super::system;

const MACHINE_ID: &str = "/etc/machine-id";
const PRODUCT_UUID: &str = "/sys/devices/virtual/dmi/id/product_uuid";
const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// The certificates that are in the bundle only because the host trusts them.
const ADDED_CAS: &str = "/etc/skiff/added-cas.crt";
const PEM_BEGIN: &str = "-----BEGIN CERTIFICATE-----\n";
const PEM_END: &str = "-----END CERTIFICATE-----\n";

pub fn prepare() -> Result<()> {
    identity()?;
    commands()?;
    trust_host_cas()
}

fn identity() -> Result<()> {
    // The image's own id, if it has one, is the same in every node.
    const OWN: &str = "/etc/skiff/machine-id";
    let id = match std::fs::read_to_string(OWN) {
        Ok(id) if id.len() == 32 && id.is_ascii() => id,
        _ => {
            let mut bytes = [0; 16];
            SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("no random numbers"))?;
            let id = hex::encode(bytes);
            // A user may have mounted one of their own there.
            let _ = system::replace(MACHINE_ID, format!("{id}\n").as_bytes(), 0o444);
            system::replace(OWN, id.as_bytes(), 0o644)?;
            id
        }
    };
    if Path::new(PRODUCT_UUID).exists() {
        system::cover(
            PRODUCT_UUID,
            &format!("{}-{}-{}-{}-{}\n", &id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]),
        )?;
    }
    Ok(())
}

fn commands() -> Result<()> {
    let dir = Path::new("/usr/local/bin");
    fs_err::create_dir_all(dir)?;
    // An image's own systemctl and journalctl would look for a systemd that does not run.
    let missing = system::find("crictl").is_none().then_some("crictl");
    ["systemctl", "journalctl"]
        .into_iter()
        .chain(missing)
        .try_for_each(|name| system::link(layout::BINARY, dir.join(name)))
}

/// Does for the host's CAs what `update-ca-certificates` would, without its second of CPU.
fn trust_host_cas() -> Result<()> {
    let Some(host) = system::read_if_present(layout::HOST_CAS)? else { return Ok(()) };
    let bundle = std::fs::read_to_string(CA_BUNDLE).unwrap_or_default();
    let added = system::read_if_present(ADDED_CAS)?;
    let (updated, added) = with_host_cas(&bundle, added.as_deref(), &host);
    // A bundle that the user mounted is theirs, and cannot be replaced.
    if updated == bundle || system::replace(CA_BUNDLE, updated.as_bytes(), 0o644).is_ok() {
        system::replace(ADDED_CAS, added.as_bytes(), 0o644)?;
    }
    Ok(())
}

/// Adds the CAs that a new image trusts, since the bundle that [`trust_host_cas`] wrote hides that image's.
pub fn trust_image_cas() -> Result<()> {
    let mut shipped = String::new();
    let list = system::read_if_present("/etc/ca-certificates.conf")?.unwrap_or_default();
    for name in list.lines().filter(|line| !line.is_empty() && !line.starts_with(['#', '!'])) {
        let pem = system::read_if_present(Path::new("/usr/share/ca-certificates").join(name))?;
        shipped.extend(pem.map(|pem| format!("{}\n", pem.trim_end())));
    }
    let bundle = system::read_if_present(CA_BUNDLE)?.unwrap_or_default();
    let (updated, missing) = with_host_cas(&bundle, Some(""), &shipped);
    // A bundle that the user mounted cannot be replaced.
    if !missing.is_empty()
        && let Err(error) = system::replace(CA_BUNDLE, updated.as_bytes(), 0o644)
    {
        tracing::warn!("the new image's CAs are not added: {error:#}");
    }
    Ok(())
}

/// `bundle` with the certificates of `host` in place of those that were `added` before, and the ones added now.
/// The image's and the user's own stay.
fn with_host_cas(bundle: &str, added: Option<&str>, host: &str) -> (String, String) {
    let ours: HashSet<_> = match added {
        Some(added) => certificates(added).collect(),
        // skiff 0.1 kept no list, and put the host's after an empty line.
        None => {
            let appended = bundle.split_once("-----\n\n").map_or("", |(_, appended)| appended);
            let own: HashSet<_> = certificates(&bundle[..bundle.len() - appended.len()]).collect();
            certificates(host).filter(|it| !own.contains(it) && appended.contains(it)).collect()
        }
    };
    let mut kept = String::new();
    for piece in bundle.split_inclusive(PEM_END) {
        if !certificates(piece).any(|certificate| ours.contains(certificate)) {
            kept.push_str(piece);
        }
    }
    let present: HashSet<_> = certificates(&kept).collect();
    let missing: String = certificates(host).filter(|it| !present.contains(it)).collect();
    let separator = if kept.is_empty() || kept.ends_with('\n') { "" } else { "\n" };
    (format!("{kept}{separator}{missing}"), missing)
}

fn certificates(pem: &str) -> impl Iterator<Item = &str> {
    pem.split_inclusive(PEM_END).filter_map(|piece| Some(&piece[piece.rfind(PEM_BEGIN)?..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pem(names: &str) -> String {
        names.chars().map(|name| format!("{PEM_BEGIN}{name}\n{PEM_END}")).collect()
    }

    #[test]
    fn a_ca_that_the_host_drops_goes_and_the_images_and_the_users_stay() {
        let (bundle, added) = with_host_cas(&pem("ab"), None, &pem("bxy"));
        assert_eq!((&bundle, &added), (&pem("abxy"), &pem("xy")));
        assert_eq!(with_host_cas(&(bundle + &pem("u")), Some(&added), &pem("yz")), (pem("abuyz"), pem("yz")));
    }

    #[test]
    fn what_the_first_release_appended_counts_as_added() {
        let (bundle, added) = with_host_cas(&format!("{}\n{}", pem("ab"), pem("bxu")), None, &pem("bx"));
        assert_eq!(added, pem("x"));
        assert_eq!(
            certificates(&with_host_cas(&bundle, Some(&added), "").0).collect::<String>(),
            pem("abbu")
        );
    }
}
