//! Brings the objects of a cluster that skiff 0.1.0 made up to date.
//!
//! That release wrote some of kubeadm's objects itself, and left out those that `kubeadm join` needs.

use anyhow::Result;
use serde_json::json;
use skiff_kube::Client;
use skiff_kube::object::array;
use skiff_spec::layout;

use crate::Cluster;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const JOINING_NODES: &str = "system:bootstrappers:kubeadm:default-node-token";
/// The rights that it gave kubelets beyond kubeadm's. The last one goes last, and so marks such a cluster.
const KUBELET_RIGHTS: [&str; 4] = [
    "namespaces/kube-system/rolebindings/skiff:kubelet-system-config",
    "namespaces/kube-system/roles/skiff:kubelet-system-config",
    "clusterrolebindings/skiff:kubelet-root-ca",
    "clusterroles/skiff:kubelet-root-ca",
];

impl Cluster {
    pub(crate) fn migrate_objects(&self, client: &Client) -> Result<()> {
        let [.., marker] = KUBELET_RIGHTS;
        if client.get_opt(&format!("{RBAC}/{marker}"))?.is_none() {
            return Ok(());
        }
        let phase = ["kubeadm", "init", "phase", "bootstrap-token", "--skip-token-print"];
        let config = ["--config", layout::KUBEADM_CONFIG];
        self.run(&self.running_control_plane(None)?, &[&phase[..], &config].concat())?;

        // The phase `upload-config` would grant this too, but it would also undo a user's edits to the ConfigMaps.
        let path = format!("{RBAC}/namespaces/kube-system/rolebindings/kubeadm:nodes-kubeadm-config");
        if let Some(binding) = client.get_opt(&path)? {
            let mut subjects = array(&binding, "/subjects").to_vec();
            subjects.retain(|subject| subject["name"] != JOINING_NODES);
            subjects.push(json!({"kind": "Group", "name": JOINING_NODES}));
            client.merge_patch(&path, &json!({"subjects": subjects}))?;
        }
        KUBELET_RIGHTS.iter().try_for_each(|path| client.delete(&format!("{RBAC}/{path}")))
    }
}
