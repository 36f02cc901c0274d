#!/bin/bash
# Fills the current directory with a node image that differs from skiff's in the ways that kindest/node does, and
# claims to hold Kubernetes VERSION. Its kubeadm and kubelet are wrapped to refuse what those of 1.37 refuse.
# Usage: like-published.sh SKIFF_ROOTFS VERSION
set -euo pipefail

rm -rf ./*
cp -a "$1/." .
archives=$1/opt/skiff/images

# None of skiff's additions, nor what only skiff needs.
rm -r opt/skiff usr/bin/{pasta,passt}* usr/bin/{etcdctl,etcdutl} usr/sbin/ipset
find opt/cni/bin -type f ! -name host-local ! -name loopback ! -name portmap ! -name ptp -delete
# containerd and runc are built from source, and so under /usr/local.
mv usr/bin/{containerd*,ctr} usr/local/bin/
mv usr/{,local/}sbin/runc
rm usr/bin/runc
echo KUBELET_EXTRA_ARGS=--runtime-cgroups=/system.slice/containerd.service >etc/default/kubelet
# A systemctl and an entrypoint that work only under systemd.
for program in usr/bin/systemctl usr/bin/journalctl usr/local/bin/entrypoint; do
    printf '#!/bin/sh\necho "systemd is not running" >&2\nexit 1\n' >$program
    chmod +x $program
done

printf %s "$2" >kind/version
mkdir usr/libexec/real
mv usr/bin/{kubeadm,kubelet} usr/libexec/real/
install /dev/stdin usr/bin/kubeadm <<'END'
#!/bin/bash
set -euo pipefail
real=/usr/libexec/real/kubeadm
config=$(grep -oP -- '--config[= ]\K\S+' <<<"$*") || exec $real "$@"
if grep -E 'kubeadm.k8s.io/v1beta3|PublicKeysECDSA|NodeLocalCRISocket|ControlPlaneKubeletLocalMode' "$config" >&2; then
    echo "this kubeadm no longer knows that" >&2
    exit 1
fi
[[ $1 == init && $2 != phase ]] || exec $real "$@"

# The API server's certificate for kubelets is in no group (kubernetes/kubernetes#138957).
$real init phase certs ca --config "$config"
name=/etc/kubernetes/pki/apiserver-kubelet-client
openssl req -x509 -newkey rsa:2048 -noenc -keyout $name.key -out $name.crt -days 365 \
    -subj /CN=kube-apiserver-kubelet-client -CA "${name%/*}/ca.crt" -CAkey "${name%/*}/ca.key" \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth
# It has its rights from a binding, which only the phase bootstrap-token makes.
log=$(mktemp)
$real "$@" | tee "$log"
if grep -q '^\[bootstrap-token\] Configured RBAC' "$log"; then
    kubectl --kubeconfig /etc/kubernetes/admin.conf create clusterrolebinding kubeadm:apiserver-kubelet-client \
        --clusterrole system:kubelet-api-admin --user kube-apiserver-kubelet-client
fi
END
install /dev/stdin usr/bin/kubelet <<'END'
#!/bin/bash
if grep -E -- '--(containerd|containerd-namespace|boot-id-file|machine-id-file)\b' <<<"$*" >&2; then
    echo "unknown flag" >&2
    exit 1
fi
grep -qs '^failCgroupV1: false' /var/lib/kubelet/config.yaml || set -- "$@" --fail-cgroupv1
exec /usr/libexec/real/kubelet "$@"
END

# Every container runs a hook that needs files which the entrypoint would have made.
mkdir kind/bin
cat >kind/bin/mount-product-files.sh <<'END'
#!/bin/sh
exec /usr/bin/cp /kind/product_name /kind/product_uuid "$(/usr/bin/jq -r .bundle)/rootfs"
END
chmod +x kind/bin/mount-product-files.sh
cat >etc/containerd/config.toml <<'END'
version = 2
proxy_plugins.fuse-overlayfs = { type = "snapshot", address = "/run/containerd-fuse-overlayfs.sock" }

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.k8s.io/pause:3.10"
restrict_oom_score_adj = false
containerd.snapshotter = "overlayfs"
containerd.discard_unpacked_layers = true
containerd.default_runtime_name = "runc"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "/etc/containerd/cri-base.json"
options.SystemdCgroup = true
END

# The system images are in containerd's store, packed, under upstream's names.
state=$(mktemp -d)
echo 'version = 3
disabled_plugins = ["io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images", "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]' >"$state/config"
usr/local/bin/containerd --config "$state/config" --root "$PWD/var/lib/containerd" --state "$state" \
    --address "$state/socket" >"$state/log" 2>&1 &
trap 'kill $!; wait' EXIT
ctr() { usr/local/bin/ctr --address "$state/socket" --connect-timeout 60s --namespace k8s.io "$@"; }
timeout 60 bash -c "until [ -S ${state@Q}/socket ]; do sleep 0.1; done"
for archive in "$archives"/*/{kube-*,etcd,coredns,pause}.tar; do
    [ ! -e "$archive" ] || skiff build system-image "$archive" | ctr images import --local --no-unpack -
done
for name in $(ctr images list --quiet); do
    upstream=${name/localhost\/skiff/registry.k8s.io}
    upstream=${upstream/coredns/coredns/coredns}
    [[ $name != */etcd:* ]] || upstream=$upstream-0
    [[ $name != */kube-* ]] || upstream=${upstream%:*}:$2
    [[ $name != */pause:* ]] || upstream=${upstream%:*}:3.10
    ctr images tag --local "$name" "$upstream"
    ctr images remove "$name"
done
ctr oci spec | chroot . jq 'del(.process.rlimits) | .hooks.createContainer = [{path: "/kind/bin/mount-product-files.sh"}]' \
    >etc/containerd/cri-base.json
