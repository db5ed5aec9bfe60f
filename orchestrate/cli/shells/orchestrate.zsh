_orchestrate() {
    local found line
    local -a described
    if ! found=$(orchestrate complete -- "${(@Q)words[2,CURRENT]}" 2>/dev/null); then
        compset -P '--*='
        _files
        return
    fi
    for line in ${(f)found}; do
        described+=("${${${line//:/\\:}%$'\t'}/$'\t'/:}")
    done
    _describe -V orchestrate described
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _orchestrate orchestrate
