_orchestrate() {
    local found line
    COMPREPLY=()
    if ! found=$(orchestrate complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null); then
        compopt -o default 2>/dev/null  # The name of a file comes next.
        return
    fi
    while IFS= read -r line; do
        [[ -n $line ]] && COMPREPLY+=("${line%%$'\t'*}")
    done <<<"$found"
    return 0
}
complete -F _orchestrate orchestrate
