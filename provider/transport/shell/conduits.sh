# shellcheck shell=sh disable=SC2154 # variables are shared with the other files
# shellcheck disable=SC2015 # `A && B || C` is meant: C runs if either fails
# shellcheck disable=SC2094 # both ends of a FIFO are opened on purpose
#
# The operations on conduits. Each has a directory in memory, and `attend` of supervise.sh:
#
#   input, 0, 1, 2   FIFOs: the program's standard input, and the outlets by their numbers
#   bell             a FIFO to `attend`, whose end is the hang-up
#   holder           the pid of the holder that keeps the outlets and the bell open
#   group, ended     the program's process group; and a mark that it has exited

# op_spawn DIR ERRORS PROGRAM ARGUMENT... ERRORS is the outlet for stderr.
op_spawn() {
    dir=$1 errors=$2
    shift 2
    mkdir -m 700 "$dir" || exit
    mkfifo "$dir/input" "$dir/0" "$dir/1" "$dir/2" "$dir/bell" || exit
    # Opening one end of a FIFO waits until the other is open.
    exec 6<>"$dir/bell" 7<>"$dir/0" 8<>"$dir/1" 9<>"$dir/2"
    # After `&` a shell would ignore SIGINT. The second setsid forks, since the first made it lead.
    # shellcheck disable=SC2016 # text for another shell
    (
        exec 3<>"$dir/input" <"$dir/input" 9>"$dir/input" 3<&- 5<&- 6<"$dir/bell"
        exec 4<>"$dir/2" 4>"$dir/2" 7>"$dir/0" 8>"$dir/$errors" >/dev/null 2>&1
        export SBXFS_SUPERVISE="$supervise_sh"
        exec setsid setsid sh -c 'eval "$SBXFS_SUPERVISE"; attend "$@"' sbxfs "$dir" "$@"
    ) || { rm -rf "$dir" && refuse EAGAIN; }
    exec 7<"$dir/0" 8<"$dir/1" 9<"$dir/2"
    trap 'echo $! >"$dir/holder"' EXIT
    hold
}

# conduit DIR
conduit() {
    cd "$1" 2>/dev/null && read -r holder <./holder && is_holder "$holder" || refuse EBADF
}

# op_send SIZE
op_send() {
    exec 8<>input 9>input 8<&-
    errand "$1" pour
}

# op_receive OUTLET LENGTH
op_receive() {
    exec 8<>"./$1" 9<"./$1" 8<&-
    errand 0 scoop "$2"
}

scoop() {
    exec dd bs="$1" count=1 status=none <&9
}

# ring WORD
ring() {
    echo "$1" 1<>bell
}

op_hang_up() {
    release "$holder"
}
