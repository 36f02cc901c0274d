# The pod network needs no objects, but kind creates whatever is here. The published image has this one too.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kindnet, namespace: kube-system}
