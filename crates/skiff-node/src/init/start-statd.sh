#!/bin/sh
# mount.nfs runs this for a mount of version 3. The image's own script leaves rpcbind to systemd.
PATH=/usr/sbin:/usr/bin:/sbin:/bin
exec 9>/run/rpc.statd.lock
flock 9
cd / || exit
install -d -o _rpc /run/rpcbind
rpcinfo -p 127.0.0.1 >/dev/null 2>&1 || rpcbind 9>&-
rpcinfo -T tcp 127.0.0.1 100024 >/dev/null 2>&1 || rpc.statd --no-notify 9>&-
