# A kubelet may hear of a new pod before the Node authorizer does. Refused the pod's ConfigMaps, it backs off for
# over a second. These hold no secret, and every node gets them anyway.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "skiff:kubelet-root-ca"}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "skiff:kubelet-root-ca"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "skiff:kubelet-root-ca"}
subjects:
  - {kind: Group, name: "system:nodes"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "skiff:kubelet-system-config", namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [coredns, kube-proxy], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "skiff:kubelet-system-config", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "skiff:kubelet-system-config"}
subjects:
  - {kind: Group, name: "system:nodes"}
