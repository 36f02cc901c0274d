#!/bin/bash
# Fills the current directory with a node image that differs from skiff's in the ways that kindest/node does.
# Usage: like-published.sh SKIFF_ROOTFS CONTAINERD_2_TREE
set -euo pipefail

rm -rf ./*
cp -a "$1/." .
archives=$1/opt/skiff/images

# None of skiff's additions, nor what only skiff needs.
rm -r opt/skiff usr/bin/{pasta,passt}* usr/sbin/ipset
# containerd 2 and runc, built from source and so under /usr/local.
rm usr/bin/{containerd*,ctr}
cp "$2"/usr/bin/{containerd,containerd-shim-runc-v2,ctr} usr/local/bin/
mv usr/{,local/}sbin/runc
# A systemctl and an entrypoint that work only under systemd.
for program in usr/bin/systemctl usr/bin/journalctl usr/local/bin/entrypoint; do
    printf '#!/bin/sh\necho "systemd is not running" >&2\nexit 1\n' >$program
    chmod +x $program
done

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
    [ ! -e "$archive" ] || ctr images import --local --no-unpack "$archive"
done
for name in $(ctr images list --quiet); do
    upstream=${name/localhost\/skiff/registry.k8s.io}
    upstream=${upstream/coredns/coredns/coredns}
    [[ $name != */etcd:* ]] || upstream=$upstream-0
    ctr images tag --local "$name" "$upstream"
    ctr images remove "$name"
done
ctr oci spec | chroot . jq 'del(.process.rlimits) | .hooks.createContainer = [{path: "/kind/bin/mount-product-files.sh"}]' \
    >etc/containerd/cri-base.json
