# shellcheck shell=sh
# The container's command. Usage: waiter PRIVATE_DIR SECONDS
#
# Exits, and so stops the container, at the Unix time in PRIVATE_DIR/deadline, or after SECONDS
# if there is none. SIGWINCH, which init passes on and which kills nobody, says that a mount has
# just written that file. Until it comes the file may be an old one, so it gets ten seconds.
dir=$1 patience=$2 stop='' floor='' nap='' poked='' fresh=''
echo sbxfs-waiter >/proc/$$/comm
export SBXFS_OWN=1
trap 'exit 0' TERM INT
trap 'poked=1 fresh=1; [ -z "$nap" ] || kill -9 "$nap"' WINCH

restore_tmp() {
    set --
    for entry in "$dir"/tmp/* "$dir"/tmp/.[!.]* "$dir"/tmp/..?*; do
        if [ -e "$entry" ] || [ -h "$entry" ]; then set -- "$@" "${entry#"$dir"/tmp/}"; fi
    done
    rm -rf "$dir/tmp.old"
    if (cd "$dir/tmp" && cp -a -- "$@" /tmp); then
        mv "$dir/tmp" "$dir/tmp.old" && chmod -R u+rwx "$dir/tmp.old" && rm -rf "$dir/tmp.old"
    else
        mv "$dir/tmp" "$dir/tmp.old"
    fi
}

turn() {
    poked=''
    [ ! -d "$dir/tmp" ] || restore_tmp
    now=$(date +%s) || return
    : "${floor:=$((now + 10))}" "${stop:=$((now + patience))}"
    if [ -f "$dir/deadline" ] && read -r copy <"$dir/deadline"; then
        case $copy in '' | 0* | *[!0-9]*) ;; *) stop=$copy ;; esac
    fi

    left=$((stop - now))
    [ -n "$fresh" ] || [ "$stop" -ge "$floor" ] || left=$((floor - now))
    [ "$left" -gt 0 ] || [ -n "$poked" ] || exit 0

    # sleep does not count the time for which the machine is suspended.
    sleep $((left > 3600 ? 3600 : left)) &
    nap=$!
    [ -z "$poked" ] || kill -9 "$nap"
    wait "$nap"
    status=$?
    nap=''
    [ -z "$poked" ] || return 0
    return "$status"
}

# `command eval` keeps the shell alive when the workspace has used up its processes.
while :; do
    command eval turn 2>/dev/null
    [ $? -ne 127 ] || exit 1
done
