# Turns one object into lines of "KIND NAMESPACE/NAME PATH = VALUE", without what differs between any two clusters.

def random: "[bcdfghjklmnpqrstvwxz2456789]";

def generic:
  gsub("[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"; "ID")
  | gsub("[0-9]{4}-[0-9-]{5}T[0-9:.]+Z"; "TIME")
  | gsub("(?<![0-9.])10[.]244[.][0-9]+[.](0/24|[1-9][0-9]*)"; "POD-ADDRESS")
  | gsub("(?<![0-9.])(?!10[.]96[.]|10[.]244[.]|127[.]|0[.])([0-9]+[.]){3}[0-9]+"; "NODE-ADDRESS")
  | gsub("(?<prefix>coredns|kube-proxy|kindnet|kube-api-access|kube-dns|csr)(-\(random){5,10})+(?![a-z0-9])"; "\(.prefix)-HASH")
  | gsub("(?<prefix>hash = )\(random)+$"; "\(.prefix)HASH")
  | gsub("(?<prefix>bootstrap-token-|jws-kubeconfig-|system:bootstrap:)[a-z0-9]{6}"; "\(.prefix)TOKEN")
  | gsub("[A-Za-z0-9+/=_.-]{100,}|eyJ[A-Za-z0-9_.-]+"; "BYTES");

# Each line of a YAML file or a Corefile, after the lines that it is indented under.
def outline:
  foreach (split("\n")[] | select(test("[^ }]"))) as $line ([];
    ($line | match("^ *(- )?").length) as $depth
    | map(select(.depth < $depth)) + [{$depth, text: ($line | ltrimstr(" " * $depth) | sub("^ *- "; ""))}];
    map(.text) | join(" > "));

def lines($path):
  if type == "object" and length > 0 then
    to_entries[] | .key as $key | .value | lines("\($path).\($key)")
  elif type == "array" and length > 0 and all(type == "object") then
    to_entries[] | (.value.name // .value.type // .value.key // .key) as $key | .value | lines("\($path)[\($key)]")
  elif type == "array" and length > 0 then
    "\($path) has \(.[])"
  elif type == "string" and startswith("-----BEGIN") then
    "\($path) = PEM"
  elif type == "string" and contains("\n") then
    "\($path) has \(outline)"
  else
    "\($path) = \(.)"
  end;

def name:
  if .kind == "CertificateSigningRequest" then "\(.spec.signerName),\(.spec.username)"
  elif .metadata.ownerReferences[0].kind == "DaemonSet" and .kind == "Pod" then "\(.metadata.name),\(.spec.nodeName)"
  else [.metadata.namespace // empty, .metadata.name] | join("/")
  end;

# Kubernetes' own programs take turns at some objects, so only other writers count.
def writers: [.metadata.managedFields[]? | select(.manager | test("^kube") | not) | "\(.manager) \(.subresource // "object")"];

def stable:
  .metadata.writers = writers
  | if .metadata.writers == [] then del(.metadata.writers) else . end
  | del(.metadata | .managedFields, .resourceVersion, .uid, .creationTimestamp, .generation)
  | del(.metadata.annotations | .["endpoints.kubernetes.io/last-change-trigger-time", "kubectl.kubernetes.io/last-applied-configuration"]?)
  | if .metadata.annotations == {} then del(.metadata.annotations) else . end
  | if .kind == "Node" then del(.status.images)
    elif .kind == "Pod" then .status |= {phase, qosClass}
    elif .kind == "Secret" then .data |= (keys | sort)
    elif .kind == "CertificateSigningRequest" then del(.spec.request, .spec.extra, .status.certificate)
    else del(.status)
    end
  # The scheduler puts CoreDNS on whichever node is ready first.
  | if .metadata.labels["k8s-app"] == "kube-dns" then del(.. | objects | .nodeName, .resourceVersion) else . end;

# The first kubelet asks for a new client certificate only if kubeadm does not restart it before it comes to that.
select(.spec.signerName? != "kubernetes.io/kube-apiserver-client-kubelet" or (.spec.username | startswith("system:node:") | not))
| "\(.kind) \(name)" as $object | ("\($object) exists", "\($object) \(stable | lines(""))") | generic
