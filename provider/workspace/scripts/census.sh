# shellcheck shell=sh
# Looks for live work, without forking. Usage: census PRIVATE_DIR [stop]
#
# Exits with 3 if there is a process that is not sbxfs's own, else with 4 if a mount is connected,
# else with 0. With `stop`, an empty container then saves /tmp and ends, this script with it; 5
# means that /tmp could not be saved. The last look and the end are a moment apart, which is less
# than another mount needs to connect and start anything.
dir=$1

is_marked() {
    while IFS= read -r text || [ -n "$text" ]; do
        case $text in *SBXFS_OWN=1*) return 0 ;; esac
    done <"$1/environ"
    return 1
}

# A process whose first thread has ended looks like a zombie.
is_dead() {
    [ "$state" = Z ] && set -- "$1"/task/* && [ $# -eq 1 ]
}

# One that ends during the look may have left a child that is not in the list, so it counts too.
look_once() {
    verdict=0
    for process in /proc/[0-9]*; do
        case ${process#/proc/} in 1 | "$$") continue ;; esac
        read -r stat <"$process/stat" || return 3
        name=${stat#*\(} fields=${stat##*\) }
        state=${fields%% *} fields=${fields#* }
        is_dead "$process" && continue
        case $name in
        'sbxfs-waiter) '*) continue ;;
        sbxfs*) ;;
        *) is_marked "$process" || return 3 ;;
        esac
        [ "${fields%% *}" != 0 ] || verdict=4
    done 2>/dev/null
    return $verdict
}

# One of sbxfs's own may be caught as it starts or ends.
look() {
    look_once || look_once || look_once
}

discard() {
    [ ! -e "$1" ] || { chmod -R u+rwx "$1" && rm -rf "$1"; }
}

save_tmp() {
    cd /tmp || return
    set --
    for entry in * .[!.]* ..?*; do
        if [ -e "$entry" ] || [ -h "$entry" ]; then set -- "$@" "$entry"; fi
    done
    [ $# -gt 0 ] || return 0
    discard "$dir/tmp.new" && mkdir -p "$dir/tmp.new" && cp -a -- "$@" "$dir/tmp.new"
}

look
verdict=$?
[ "$2" = stop ] || exit $verdict

# This mount has only just hung up, and its processes may still be leaving.
if [ $verdict -eq 4 ]; then
    sleep 0.3 2>/dev/null || sleep 1
    look
    verdict=$?
fi
[ $verdict -eq 0 ] || exit $verdict

if save_tmp; then look; else (exit 5); fi
verdict=$?
if [ $verdict -ne 0 ]; then
    discard "$dir/tmp.new"
    exit $verdict
fi
[ ! -d "$dir/tmp.new" ] || mv "$dir/tmp.new" "$dir/tmp" || exit 5
kill 1
sleep 5
kill -s WINCH 1
exit 3
