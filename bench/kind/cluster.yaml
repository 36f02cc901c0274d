# kind's defaults, but for what the image's older etcd needs. Workers are appended.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  etcd: {local: {imageTag: 3.5.0-0}}
nodes:
- role: control-plane
