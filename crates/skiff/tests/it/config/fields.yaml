# Sets every field that one control plane and one worker can show.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: overridden
featureGates:
  MutatingAdmissionPolicy: true
runtimeConfig:
  admissionregistration.k8s.io/v1beta1: true
networking:
  ipFamily: dual
  apiServerAddress: 127.0.0.2
  apiServerPort: 7443
  podSubnet: 10.50.0.0/16,fd00:50::/56
  serviceSubnet: 10.51.0.0/24,fd00:51::/112
  disableDefaultCNI: false
  kubeProxyMode: nftables
  dnsSearch: [corp.test]
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  networking:
    dnsDomain: cluster.test
  apiServer:
    extraArgs:
      service-node-port-range: 20000-20100
  etcd:
    local:
      extraArgs:
        heartbeat-interval: "5000"
        election-timeout: "50000"
  ---
  kind: KubeletConfiguration
  maxPods: 77
- |
  kind: KubeProxyConfiguration
  metricsBindAddress: 0.0.0.0:10999
- |
  apiVersion: kubeadm.k8s.io/v1beta2
  kind: ClusterConfiguration
  clusterName: matches-nothing
kubeadmConfigPatchesJSON6902:
- group: kubeadm.k8s.io
  version: v1beta3
  kind: ClusterConfiguration
  patch: |
    - {op: add, path: /apiServer/certSANs/-, value: api.corp.test}
containerdConfigPatches:
- |
  [plugins."io.containerd.grpc.v1.cri".registry.mirrors."registry.test"]
    endpoint = ["http://127.0.0.1:5000"]
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.patched]
    runtime_type = "io.containerd.runc.v2"
    options.SystemdCgroup = true
containerdConfigPatchesJSON6902:
- '[{"op": "add", "path": "/plugins/io.containerd.grpc.v1.cri/max_concurrent_downloads", "value": 7}]'
nodes:
- role: control-plane
  kubeadmConfigPatches:
  - |
    kind: InitConfiguration
    nodeRegistration:
      taints: []
      kubeletExtraArgs:
        node-labels: ingress-ready=true
  extraPortMappings:
  - {containerPort: 20080, hostPort: 8080}
- role: worker
  labels: {version: 1.10, fast: true}
  kubeadmConfigPatches:
  - |
    kind: JoinConfiguration
    nodeRegistration:
      kubeletExtraArgs:
        max-pods: "55"
  kubeadmConfigPatchesJSON6902:
  - group: kubeadm.k8s.io
    version: v1beta3
    kind: JoinConfiguration
    patch: '[{"op": "add", "path": "/nodeRegistration/taints", "value": [{"key": "spare", "effect": "PreferNoSchedule"}]}]'
  extraPortMappings:
  - {containerPort: 20053, hostPort: 5353, listenAddress: 127.0.0.3, protocol: udp}
  extraMounts:
  - {hostPath: "./odd, name: here", containerPath: /mnt/plain}
  - {hostPath: ./note.txt, containerPath: /etc/note/note.txt, readOnly: true, selinuxRelabel: true}
  - {hostPath: ./shared/in, containerPath: /mnt/in, propagation: HostToContainer}
  - {hostPath: ./shared/both, containerPath: /mnt/both, propagation: Bidirectional}
  - {hostPath: ./shared/none, containerPath: /mnt/none, propagation: None}
