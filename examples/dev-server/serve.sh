#!/bin/bash
# Serves site/ from a workspace that has no network, and prints the address and where to edit.
#
#     serve.sh ~/sbx
set -euo pipefail
mount=${1:?usage: serve.sh MOUNT [IMAGE]} image=${2:-busybox}
web=$mount/web

echo "create web image=${image@Q} network=none expires=8h" >"$mount/.ctl"
cp -R "$(dirname "$0")/site/." "$web/workspace/"

mkdir "$web/jobs/server"
echo 'exec httpd -f -v -p 3000' >"$web/jobs/server/exec"
echo 'timeout 20 sh -c "until wget -q --spider http://127.0.0.1:3000; do sleep 0.1; done"' >"$web/exec"

echo 3000 >"$web/ports"
read -r _ address <"$web/ports"

echo "open   http://$address/"
echo "edit   $web/workspace/index.html"
echo "watch  tail -f $web/jobs/server/stderr"
echo "end    rm -r $web"
