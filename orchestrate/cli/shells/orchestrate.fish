function __orchestrate_complete
    set -l words (commandline -opc)
    set -e words[1]
    set -l typed (commandline -ct)
    orchestrate complete -- $words "$typed" 2>/dev/null
    or __fish_complete_path "$typed"
end
complete --command orchestrate --no-files --keep-order --arguments '(__orchestrate_complete)'
