//! Decides when kubeadm's certificates are renewed.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use skiff_spec::layout;

use super::system;

const RENEW_WITHIN: Duration = Duration::from_secs(60 * 24 * 3600);

/// Whether renewal was asked for, or a certificate is near its end or not valid yet.
pub fn are_due() -> Result<bool> {
    let pki = Path::new(layout::PKI_DIR);
    let files = [system::list(pki)?, system::list(pki.join("etcd"))?].concat();
    let mut certificates =
        files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "crt"));
    Ok(Path::new(layout::RENEW_MARKER).exists() || certificates.any(|file| is_due(file) == Some(true)))
}

/// None for a file that is no certificate, which kubeadm could not renew either.
fn is_due(path: &Path) -> Option<bool> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(&std::fs::read(path).ok()?).ok()?;
    let certificate = pem.parse_x509().ok()?;
    Some(
        !certificate.is_ca()
            && certificate.validity().time_to_expiration().is_none_or(|left| left < RENEW_WITHIN),
    )
}
