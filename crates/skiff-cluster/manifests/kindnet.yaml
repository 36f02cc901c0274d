# skiff's pod network, in the DaemonSet where kind's users look for it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kindnet
  namespace: kube-system
  labels: {app: kindnet, k8s-app: kindnet, tier: node}
spec:
  selector:
    matchLabels: {app: kindnet}
  template:
    metadata:
      labels: {app: kindnet, k8s-app: kindnet, tier: node}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      hostNetwork: true
      terminationGracePeriodSeconds: 1
      tolerations:
        - operator: Exists
      containers:
        - name: kindnet-cni
          # skiff fills in the node's pause image.
          image: pause
          imagePullPolicy: IfNotPresent
          command: [/skiff/skiff, agent, --root, /node, network]
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: skiff, mountPath: /skiff, readOnly: true}
            - {name: node, mountPath: /node, mountPropagation: HostToContainer}
      volumes:
        - name: skiff
          hostPath: {path: /skiff}
        - name: node
          hostPath: {path: /}
