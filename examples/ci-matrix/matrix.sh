#!/bin/bash
# Runs a command on a copy of the current directory in several images at once.
#
#     matrix.sh ~/sbx 'npm test' node:20 node:22 node:24
set -euo pipefail
mount=${1:?usage: matrix.sh MOUNT COMMAND IMAGE...} command=${2:?give a command}
images=("${@:3}")
: "${images[0]:?give an image}"
run=ci-$$-$RANDOM

# If this script is killed before it can release them, the deadline removes the workspaces.
trap 'echo "release $run" >"$mount/.ctl"' EXIT

check() {
    local name=$1 image=$2
    echo "create $name image=${image@Q} run=$run expires=1h grace=0" >"$mount/.ctl"
    cp -a . "$mount/$name/workspace/"
    printf '%s\n' "$command" >"$mount/$name/exec"
}

pids=()
for i in "${!images[@]}"; do
    check "$run-$i" "${images[i]}" &
    pids[i]=$!
done

status=0
for i in "${!images[@]}"; do
    if wait "${pids[i]}"; then result=passed; else result=FAILED status=1; fi
    echo "== ${images[i]}: $result"
    cat "$mount/$run-$i/output" 2>/dev/null || true
    [[ $result == passed ]] || grep -F " $run-$i: " "$mount/.log" || true
done
exit "$status"
