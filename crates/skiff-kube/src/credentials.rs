//! An API server's address and a client certificate for it.

use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    /// Such as `https://127.0.0.1:6443`.
    pub server: String,
    pub ca_pem: String,
    pub cert_pem: String,
    pub key_pem: String,
}

impl Credentials {
    /// Those of the file's current context.
    pub fn from_kubeconfig(path: &Path) -> Result<Self> {
        let text = fs_err::read_to_string(path)?;
        Self::parse(&text, path.parent().unwrap_or(path))
            .with_context(|| format!("cannot use the kubeconfig {}", path.display()))
    }

    /// Those of the current context in a kubeconfig's text. Files that it names are relative to `dir`.
    pub fn parse(kubeconfig: &str, dir: &Path) -> Result<Self> {
        let config: Value = skiff_spec::yaml::parse(kubeconfig)?;
        let context = entry(&config, "context", &config["current-context"])?;
        let cluster = entry(&config, "cluster", &context["cluster"])?;
        let user = entry(&config, "user", &context["user"])?;
        Ok(Self {
            server: cluster["server"].as_str().context("its cluster has no server")?.to_owned(),
            ca_pem: pem(cluster, "certificate-authority", dir)?,
            cert_pem: pem(user, "client-certificate", dir)?,
            key_pem: pem(user, "client-key", dir)?,
        })
    }

    /// The settings of a `kube` client that uses no proxy, and leaves retries to its caller.
    pub fn to_config(&self) -> Result<kube::Config> {
        let mut config = kube::Config::new(self.server.parse().context("the server is not a URL")?);
        let roots: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.ca_pem.as_bytes()).collect();
        config.root_cert =
            Some(roots.context("the CA is not PEM")?.iter().map(|root| root.to_vec()).collect());
        config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(&self.cert_pem));
        config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(&self.key_pem).into());
        config.default_retry = false;
        // The API server names the field manager of a patch after this, and add-ons tell users' edits by that name.
        let user_agent = http::HeaderValue::from_static(concat!("skiff/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, user_agent));
        Ok(config)
    }

    /// A whole kubeconfig whose one context is current.
    pub fn to_kubeconfig(&self, cluster: &str, user: &str, context: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster, "cluster": {
                "server": self.server,
                "certificate-authority-data": BASE64_STANDARD.encode(&self.ca_pem),
            }}],
            "users": [{"name": user, "user": {
                "client-certificate-data": BASE64_STANDARD.encode(&self.cert_pem),
                "client-key-data": BASE64_STANDARD.encode(&self.key_pem),
            }}],
            "contexts": [{"name": context, "context": {"cluster": cluster, "user": user}}],
            "current-context": context,
        })
    }
}

fn entry<'a>(config: &'a Value, kind: &str, name: &Value) -> Result<&'a Value> {
    let entries = config[format!("{kind}s")].as_array().with_context(|| format!("it has no {kind}s"))?;
    let found = entries.iter().find(|entry| entry["name"] == *name);
    Ok(&found.with_context(|| format!("it has no {kind} named {name}"))?[kind])
}

fn pem(entry: &Value, field: &str, dir: &Path) -> Result<String> {
    if let Some(data) = entry[format!("{field}-data")].as_str() {
        let bytes = BASE64_STANDARD.decode(data).with_context(|| format!("{field}-data is not base64"))?;
        return String::from_utf8(bytes).with_context(|| format!("{field}-data is not PEM"));
    }
    let file = entry[field].as_str().with_context(|| format!("it has no {field}"))?;
    Ok(fs_err::read_to_string(dir.join(file))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inline_data_and_files_are_read() {
        let dir = tempfile::tempdir().unwrap();
        let credentials = Credentials {
            server: "https://[::1]:1".into(),
            ca_pem: "ca\n".into(),
            cert_pem: "cert\n".into(),
            key_pem: "key\n".into(),
        };
        let mut config = credentials.to_kubeconfig("a", "b", "c");
        config["clusters"][0]["cluster"] =
            json!({"server": "https://[::1]:1", "certificate-authority": "ca"});
        fs_err::write(dir.path().join("ca"), "ca\n").unwrap();
        assert!(Credentials::parse(&config.to_string(), dir.path()).unwrap() == credentials);
    }
}
