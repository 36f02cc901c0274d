//! Approves the kubelets' requests for serving certificates, which Kubernetes itself leaves pending.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestCondition};
use k8s_openapi::api::core::v1::Node;
use kube::Client;
use serde_json::json;
use tracing::info;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest, parse_x509_pem};

use crate::api;
use crate::controller::{Context, Controller, try_all};
use crate::object::{Object, items, named};

const NODE_GROUP: &str = "system:nodes";

pub struct Approver;

impl Controller for Approver {
    const NAME: &str = "certificates";

    async fn reconcile(&mut self, context: &mut Context) -> Result<()> {
        let requests = context.list::<CertificateSigningRequest>().await?;
        let nodes = context.list::<Node>().await?;
        let mut results = Vec::new();
        for request in
            requests.iter().filter(|request| items(&request.status, |status| &status.conditions).is_empty())
        {
            let (verdict, message) = match check(request, &nodes) {
                Ok(()) => ("Approved", "A node asked for its own names and addresses".to_owned()),
                // A kubelet whose address has just changed may ask for the old one, and asks again only once refused.
                Err(why) if why.is::<NotOwned>() => ("Denied", why.to_string()),
                // It stays pending: its node may be about to report addresses, or a person may approve it.
                Err(why) => {
                    info!("not approving the certificate request {}: {why:#}", request.name());
                    continue;
                }
            };
            results.push(decide(&context.client, request, verdict, message).await);
        }
        try_all(results)
    }
}

/// A name or address that is not among those that the node has reported.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotOwned(String);

async fn decide(
    client: &Client,
    request: &CertificateSigningRequest,
    verdict: &str,
    message: String,
) -> Result<()> {
    let condition = CertificateSigningRequestCondition {
        type_: verdict.to_owned(),
        status: "True".to_owned(),
        reason: Some(format!("Auto{verdict}")),
        message: Some(message),
        ..Default::default()
    };
    // The resourceVersion keeps it from overruling a person, or another control plane that was faster.
    let patch = json!({
        "metadata": {"resourceVersion": request.metadata.resource_version},
        "status": {"conditions": [condition]},
    });
    api::patch(client, request, "approval", patch).await
}

/// Passes if a node asks for a certificate that names only itself. The signer checks the usages and the signature.
fn check(request: &CertificateSigningRequest, nodes: &[Arc<Node>]) -> Result<()> {
    let user = request.spec.username.as_deref().unwrap_or_default();
    let node_name = user
        .strip_prefix("system:node:")
        .filter(|_| request.spec.groups.iter().flatten().any(|group| group == NODE_GROUP))
        .with_context(|| format!("{user} is not a node"))?;
    let node = named(nodes, node_name).with_context(|| format!("there is no node {node_name}"))?;
    let known: Vec<_> =
        items(&node.status, |status| &status.addresses).iter().map(|entry| entry.address.as_str()).collect();

    let (_, pem) = parse_x509_pem(&request.spec.request.0)?;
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
    use k8s_openapi::ByteString;
    use rcgen::{CertificateParams, DnType, KeyPair};

    use super::*;
    use crate::informer::received;

    fn verdict(user: &str, subject: &str, names: &[&str]) -> Result<(), String> {
        let mut params =
            CertificateParams::new(names.iter().map(|name| (*name).into()).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, subject);
        let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let request =
            json!({"spec": {"username": user, "groups": [NODE_GROUP], "request": ByteString(pem.into())}});
        let addresses = json!([{"address": "10.0.0.2"}, {"address": "fd00::2"}]);
        let node = json!({"metadata": {"name": "a"}, "status": {"addresses": addresses}});
        check(&received(request), &[received(node)]).map_err(|error| error.to_string())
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
