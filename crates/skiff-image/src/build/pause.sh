#!/lib/busybox sh
# shellcheck shell=sh
# Answers -v as upstream's pause does, which kubeadm's health check before an upgrade relies on.
if [ "$1" = -v ]; then
    echo "pause, as catatonit -P"
    exit
fi
exec /lib/pause -P
