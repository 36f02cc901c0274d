#!/bin/bash
# Runs the etcd of the control plane $1 once with --force-new-cluster, so that it forgets every other member.
#
# The flag cannot go in the manifest: a kubelet that has not reached the API server never ends a replaced pod.
set -euo pipefail

pid=$(pgrep --oldest --full -- "^etcd .*--name=$1( |\$)")
work=$(mktemp -d /var/tmp/etcd.XXXXXX)
forced=
finish() {
    [ -z "$forced" ] || { kill "$forced" && wait "$forced"; } || true
    rm -r "$work"
    systemctl start kubelet
}
trap finish EXIT
# The pod mounts its data and certificates where the node has them, so its program and flags work here too.
cp "/proc/$pid/exe" "$work/etcd"
mapfile -d '' -s 1 flags <"/proc/$pid/cmdline"
systemctl stop kubelet
kill -KILL "$pid"
timeout 30 tail --pid="$pid" --sleep-interval=0.1 --follow /dev/null

# On another port the API server does not find it.
url=https://127.0.0.1:2382
"$work/etcd" "${flags[@]}" --force-new-cluster --listen-client-urls=$url >"$work/log" 2>&1 &
forced=$!
cd /etc/kubernetes/pki/etcd
until curl --silent --fail --max-time 5 --noproxy '*' --cacert ca.crt --cert peer.crt --key peer.key $url/health; do
    if ((SECONDS > 120)) || ! kill -0 "$forced"; then
        tail -n 3 "$work/log" >&2
        exit 1
    fi
    sleep 0.2
done
