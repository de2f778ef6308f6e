# shellcheck shell=sh
# Run on every connection, and whenever the deadline's copy is due.
# Usage: greet PRIVATE_DIR STOP_TIME [PROGRAM...]
#
# Exits with 3, and their names, if programs are missing. Otherwise it tells the waiter when to
# stop, and returns once that has restored /tmp.
dir=$1 stop=$2 missing=''
shift 2
for program; do
    command -v -- "$program" >/dev/null || missing="$missing${missing:+, }$program"
done
if [ -n "$missing" ]; then
    printf %s "$missing"
    exit 3
fi

{ [ -d "$dir" ] || mkdir -p "$dir"; } && echo "$stop" >"$dir/deadline"
status=$?
[ $status -ne 0 ] || kill -s WINCH 1
while [ -d "$dir/tmp" ]; do
    sleep 0.01 2>/dev/null || sleep 1
done
[ $status -eq 0 ]
