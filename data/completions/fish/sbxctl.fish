# Completion for sbxctl(1). Commands, options and settings come from --help.

function __sbxctl_command_is
    set -l words (commandline -opc)
    contains -- "$words[2]" $argv
end

function __sbxctl_workspaces
    set -l words (commandline -opc)
    argparse --ignore-unknown m/mount= -- $words 2>/dev/null
    sbxctl ls --quiet --mount=(string replace -r '^~' $HOME -- $_flag_mount) 2>/dev/null
end

# The argument is a sed command that may end the list early.
function __sbxctl_settings
    sbxfs --help | sed "$argv" | string replace -rf '^  ([a-z_]+=?)\S* +' '$1\t'
end

complete -c sbxctl -n 'not __sbxctl_command_is run cp' -f
complete -c sbxctl -n '__sbxctl_command_is ""' -s h -l help -d 'show help'
complete -c sbxctl -n '__sbxctl_command_is ""' -s V -l version -d 'show the version'
complete -c sbxctl -n '__sbxctl_command_is rm logs' -a '(__sbxctl_workspaces)' -d workspace
complete -c sbxctl -n '__sbxctl_command_is new; and not __fish_is_nth_token 2' \
    -a '(__sbxctl_settings "/-o only/q")'

sbxctl --help | string replace -rf '^  ([a-z]+) +' '$1 ' | while read -l name summary
    complete -c sbxctl -n '__sbxctl_command_is ""' -a $name -d $summary
    sbxctl $name --help | while read -l line
        string match -rq '^  (-(?<short>.), |    )--(?<long>[a-z-]+)\S*( \S+)? *(?<text>[^[]*)' -- $line
        or continue
        set -l value
        switch $long
            case workspace
                set value -x -a '(__sbxctl_workspaces)'
            case mount
                set value -x -a '(__fish_complete_directories)'
            case env
                set value -x -a '(set --names --export)'
            case options
                set value -x -a '(__sbxctl_settings)'
            case job
                set value -x
        end
        complete -c sbxctl -n "__sbxctl_command_is $name" -s(string match -r . -- $short) -l $long -d "$text" $value
    end
end
