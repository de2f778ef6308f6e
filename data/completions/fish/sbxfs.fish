# Completion for sbxfs(1). The settings come from its --help.

function __sbxfs_settings
    set -l before (commandline -ct | string match -r '^.*,')
    sbxfs --help | string replace -rf '^  ([a-z_]+=?)\S* +' '$1\t' | while read -l line
        echo "$before$line"
    end
end

complete -c sbxfs -f -a '(__fish_complete_directories)'
complete -c sbxfs -s f -d 'stay in the foreground'
complete -c sbxfs -s d -d 'stay in the foreground, and trace every request'
complete -c sbxfs -s o -x -a '(__sbxfs_settings)' -d settings
complete -c sbxfs -s h -l help -d 'show help'
complete -c sbxfs -s V -l version -d 'show the version'
