format: 1
description: Image registry on localhost:32000
version: "2.8"

arguments:
  - name: size
    help: The size of the volume claim
    type: quantity
    default: 20Gi
  - name: storageclass
    help: The class of the volume claim; without it, that of hostpath-storage
    type: name
  - name: port
    help: The port on the host, which is also the one in image names
    type: port
    default: 32000

requires:
  - $when: ${args.storageclass|not}
    name: hostpath-storage:default-class=false

needs:
  - $when: ${args.storageclass}
    apiVersion: storage.k8s.io/v1
    kind: StorageClass
    name: ${args.storageclass}

packages: [registry]

ports:
  - name: registry
    host: ${args.port}
    node: 32000

# Node ports do not answer on localhost in every kube-proxy mode, so containerd is given a node's name.
files:
  - path: /etc/containerd/certs.d/localhost:${args.port}/hosts.toml
    text: |
      [host."http://${cluster.controlPlane}:32000"]
      capabilities = ["pull", "resolve", "push"]

health:
  - http:
      port: ${args.port}
      path: /v2/
      status: 200

notes:
  - Push to localhost:${args.port}/NAME, and use the same name in pods.
