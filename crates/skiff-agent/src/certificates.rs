//! Approves the kubelets' requests for serving certificates, which Kubernetes itself leaves pending.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use skiff_kube::ApiError;
use skiff_kube::object::{array, name, resource_version, text};
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest, parse_x509_pem};

use crate::controller::{Context, Controller, log, try_all};
use crate::nodes;
use crate::paths::NODES;

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const FOR_KUBELETS: &str = "?fieldSelector=spec.signerName%3Dkubernetes.io%2Fkubelet-serving";
const NODE_GROUP: &str = "system:nodes";

pub struct Approver;

impl Controller for Approver {
    fn name(&self) -> &'static str {
        "certificates"
    }

    fn reconcile(&mut self, context: &mut Context<'_>) -> Result<()> {
        let [requests, nodes] = context.watch([&format!("{REQUESTS}{FOR_KUBELETS}"), NODES])?;
        let pending = requests.iter().filter(|request| array(request, "/status/conditions").is_empty());
        // Any other request stays pending: its node may be about to report addresses, or a person may approve it.
        try_all(pending.map(|request| match check(request, &nodes) {
            Ok(()) => decide(context, request, "Approved", "A node asked for its own names and addresses"),
            // A kubelet whose address has just changed may ask for the old one, and asks again only once refused.
            Err(why) if why.is::<NotOwned>() => decide(context, request, "Denied", &why.to_string()),
            Err(why) => {
                log(format_args!("not approving the certificate request {}: {why:#}", name(request)));
                Ok(())
            }
        }))
    }
}

/// A name or address that is not among those that the node has reported.
#[derive(Debug)]
struct NotOwned(String);

impl std::fmt::Display for NotOwned {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

fn decide(context: &Context<'_>, request: &Value, verdict: &str, message: &str) -> Result<()> {
    let patch = json!({
        "metadata": {"resourceVersion": resource_version(request)},
        "status": {"conditions": [{
            "type": verdict,
            "status": "True",
            "reason": format!("Auto{verdict}"),
            "message": message,
        }]},
    });
    let decided = context.client.merge_patch(&format!("{REQUESTS}/{}/approval", name(request)), &patch);
    // A conflict means that another control plane was faster.
    ApiError::allow(ApiError::CONFLICT, decided).map(drop)
}

/// Passes if a node asks for a certificate that names only itself. The signer checks the usages and the signature.
fn check(request: &Value, nodes: &[Arc<Value>]) -> Result<()> {
    let user = text(request, "/spec/username");
    let node_name = user
        .strip_prefix("system:node:")
        .filter(|_| array(request, "/spec/groups").iter().any(|group| group == NODE_GROUP))
        .with_context(|| format!("{user} is not a node"))?;
    let node = nodes::named(nodes, node_name).with_context(|| format!("there is no node {node_name}"))?;
    let known: Vec<_> =
        array(node, "/status/addresses").iter().map(|entry| text(entry, "/address")).collect();

    let (_, pem) = parse_x509_pem(&BASE64_STANDARD.decode(text(request, "/spec/request"))?)?;
    let (_, parsed) = X509CertificationRequest::from_der(&pem.contents)?;
    let common_names = parsed.certification_request_info.subject.iter_common_name();
    ensure!(common_names.map(|name| name.as_str().ok()).eq([Some(user)]), "its subject is not {user}");
    for extension in parsed.requested_extensions().into_iter().flatten() {
        let ParsedExtension::SubjectAlternativeName(names) = extension else {
            ensure!(extension.error().is_none(), "it has an extension that cannot be read");
            continue;
        };
        for name in &names.general_names {
            let owned = match name {
                GeneralName::DNSName(host) => *host == node_name || known.contains(host),
                GeneralName::IPAddress(bytes) => ip_address(bytes)
                    .is_some_and(|address| known.iter().any(|known| known.parse() == Ok(address))),
                _ => false,
            };
            ensure!(owned || !known.is_empty(), "{node_name} has reported no address yet");
            ensure!(owned, NotOwned(format!("{name} does not belong to {node_name}")));
        }
    }
    Ok(())
}

fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, KeyPair};

    use super::*;

    fn verdict(user: &str, subject: &str, names: &[&str]) -> Result<(), String> {
        let mut params =
            CertificateParams::new(names.iter().map(|name| (*name).into()).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, subject);
        let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let request = json!({"spec": {"username": user, "groups": [NODE_GROUP], "request": BASE64_STANDARD.encode(pem)}});
        let addresses = json!([{"address": "10.0.0.2"}, {"address": "fd00::2"}]);
        let node = json!({"metadata": {"name": "a"}, "status": {"addresses": addresses}});
        check(&request, &[node.into()]).map_err(|error| error.to_string())
    }

    #[test]
    fn a_node_gets_only_its_own_names() {
        let node = "system:node:a";
        assert_eq!(verdict(node, node, &["a", "10.0.0.2", "fd00::2"]), Ok(()));
        assert!(verdict(node, node, &["a", "kubernetes"]).unwrap_err().contains("does not belong"));
        assert!(verdict(node, node, &["a", "10.0.0.3"]).unwrap_err().contains("does not belong"));
        assert!(verdict(node, "system:node:b", &["a"]).unwrap_err().contains("subject"));
        assert!(verdict("mallory", node, &["a"]).unwrap_err().contains("not a node"));
        assert!(verdict("system:node:b", "system:node:b", &["b"]).unwrap_err().contains("no node"));
    }
}
