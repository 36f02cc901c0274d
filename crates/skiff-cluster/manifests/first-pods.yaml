# A kubelet may ask for a new pod's ConfigMaps before the node authorizer has heard of the pod. It is refused, and asks
# again a second later (kubernetes/kubernetes#135175, seen in 1.34). These objects exist only while a cluster is created.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: skiff:first-pods
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [coredns, kube-proxy, kube-root-ca.crt]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: skiff:first-pods
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: skiff:first-pods
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
