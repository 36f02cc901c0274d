$each:
  - {name: public, controller: traefik.io/ingress-controller, default: "true"}
  - {name: traefik, controller: traefik.io/ingress-controller, default: "false"}
  - {name: nginx, controller: k8s.io/ingress-nginx, default: "false"}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: ${item.name}
  annotations:
    ingressclass.kubernetes.io/is-default-class: ${item.default}
spec:
  controller: ${item.controller}
