# shellcheck shell=sh disable=SC2034,SC2154 # variables are shared with the other files
# shellcheck disable=SC2015 # `A && B || C` is meant: C runs if either fails
# shellcheck disable=SC2094 # both ends of a FIFO are opened on purpose
#
# The operations on shells and jobs. A request first enters the shell's directory, which
# supervise.sh describes. A shell's holder has the bell on descriptor 6 and the queue on 7.

# The values of enum process_state and of EXIT_VANISHED.
running=256 new=257 vanished=137

# launch MAX_OUTPUT PROGRAM STDOUT [STDERR], with the commands' input on descriptor 8.
launch() {
    : >./exit && : >supervisor && echo 0 >./done && ln -s /proc/self/fd/8 sh || exit
    exec 6<>bell 9<bell 7<>queue
    rm bell queue
    # After `&` a shell would ignore SIGINT. The second setsid forks, since the first made it lead.
    # shellcheck disable=SC2016 # text for another shell
    complaint=$(
        exec 2>&1 <&8 6<&9 5<&- 8<&- 9<&-
        export SBXFS_SUPERVISE="$supervise_sh"
        exec setsid setsid sh -c 'eval "$SBXFS_SUPERVISE"; supervise "$@"' sbxfs "$@"
    )
    exec 8<&- 9<&-
    [ -s supervisor ] || refuse "$complaint"
}

# op_start_exec DIR MAX_OUTPUT PROGRAM
op_start_exec() {
    require_program "$3"
    make_private && mkdir -p "$private/$1" && cd "$private/$1" || exit
    mkfifo bell output.pipe && : >output || exit
    exec 8</dev/null
    launch "$2" "$3" output
    ln -f output exit supervisor "$private/" || exit
    hold
}

# op_start_job MAX_OUTPUT PROGRAM
op_start_job() {
    [ ! -e exit ] || refuse EBUSY
    mkfifo bell stdout.pipe stderr.pipe input eof && : >stdout && : >stderr || exit
    exec 6<>input 7<>eof 8<input 9>input
    # This keeps the input open for as long as the job lives, with or without a mount.
    (
        exec >/dev/null 2>&1 5<&- 6<&- 8<&-
        read -r _ <&7
    ) &
    launch "$1" "$2" stdout stderr
    hold
}

# A stop of the container leaves the directories of its shells behind.
sweep_shells() {
    for dir in "$private"/shells/*; do
        # shellcheck disable=SC3013 # every sh on Linux has -ef
        read -r pid <"$dir/feeder" && [ ! "/proc/$pid/cwd" -ef "$dir" ] && rm -rf "$dir"
    done 2>/dev/null
}

# enqueue HOLDER QUEUED SIZE
enqueue() {
    is_holder "$1" || refuse EIO
    receive "$3" "/proc/$1/fd/7" $(($2 + $3))
    echo >"/proc/$1/fd/6"
    op_state
}

# has_room HOLDER QUEUED COUNT LIMIT. A full bell, at one byte a command, would block the loop.
has_room() {
    read -r _ taken <"/proc/$1/fdinfo/7" && read -r ended <./done || exit
    [ $(($2 - taken)) -lt "$4" ] && [ $(($3 - ended)) -lt 60000 ] || refuse E2BIG
}

# Sets `state`. The supervisor writes `exit` before it goes, so it is looked for first.
find_state() {
    state=$new
    [ -e exit ] || return 0
    state=$vanished
    ! is_supervised || state=$running
    ! read -r code <./exit || state=$code
}

op_state() {
    find_state
    give "$state"
}

op_wait() {
    find_state
    [ "$state" != $running ] || not_yet
    give "$state"
}

# op_end EXIT_CODE
op_end() {
    find_group || return 0
    (
        exec >/dev/null 2>&1
        condemn "$1"
    ) &
}

# op_progress COUNT MAX_OUTPUT. Answers once COUNT commands have ended, or the shell has.
op_progress() {
    max_output=$2
    find_state
    if [ "$state" = $running ]; then
        read -r ended <./done
        [ "$ended" = "$1" ] && [ ! -s verdict ] && is_drained output || not_yet
        is_too_long output || give $running
        op_end 153
        not_yet
    fi
    [ ! -s verdict ] || [ "$state" != 124 ] || refuse ETIMEDOUT
    [ ! -s verdict ] || [ "$state" != 153 ] || refuse EFBIG
    give "$state"
}

# op_output OFFSET LENGTH
op_output() {
    exec 6<output
    copy_range "$@"
}

op_output_size() {
    size=$(stat -c %s output) && give "$size"
}

op_signal() {
    [ -e exit ] || refuse ESRCH
    ! find_group || kill "-$1" "-$group" 2>/dev/null
    return 0
}

# op_input SIZE CLOSE
op_input() {
    find_state
    [ "$state" != $new ] || refuse ESRCH
    [ "$state" = $running ] || refuse EPIPE
    [ -p input ] || [ "$1" = 0 ] || refuse EPIPE
    [ -p input ] || errand 0 :
    # Opening a FIFO for writing alone would wait for a reader.
    exec 8<>input 9>input 8<&-
    [ "$2" = 0 ] || { rm input && echo 1<>eof; }
    errand "$1" pour
}

pour() {
    trap '' PIPE
    exec cat >&9
}

op_forget() {
    ! find_group || kill -KILL "-$group" 2>/dev/null
    [ ! -p eof ] || echo 1<>eof
    # The supervisor may add a file meanwhile.
    rm -rf "$PWD" 2>/dev/null || rm -rf "$PWD"
}
