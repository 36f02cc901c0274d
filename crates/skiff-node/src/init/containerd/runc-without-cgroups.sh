#!/bin/bash
# Comes before runc on containerd's PATH in a node that may make no cgroups. runc goes without one only for a
# container that names none and has no limits, and containerd 2 always sets both (containerd pull request 10594).
set -euo pipefail
PATH=${PATH#*:}

previous=
for argument; do
    if [[ $previous == --bundle ]]; then
        spec=$argument/config.json
        edited=$(jq -c 'del(.linux.cgroupsPath) | .linux.resources |= {devices}' "$spec")
        printf '%s\n' "$edited" >"$spec"
    elif [[ $previous == update && $argument == --resources* ]]; then
        # There is no limit to change when a pod is resized.
        cat >/dev/null
        exit
    fi
    previous=$argument
done
exec runc "$@"
