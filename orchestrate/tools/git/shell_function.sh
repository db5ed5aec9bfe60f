# Stands in for git in a sandboxed shell. $1 is the folder with the two pipes, and the rest are git's arguments.
orchestrate_git() {
    local pipes=$1 message= has_message= verdict out err
    shift
    while :; do
        until mkdir "$pipes/lock" 2>/dev/null; do sleep 0.1; done
        printf '%s\0' "$#" "$(pwd -P)" "$has_message" "$message" "${GIT_DIR-}" "${GIT_AUTHOR_NAME-}" \
            "${GIT_AUTHOR_EMAIL-}" "${GIT_AUTHOR_DATE-}" "${GIT_COMMITTER_DATE-}" "$@" >"$pipes/request"
        { IFS= read -rd '' verdict; IFS= read -rd '' out; IFS= read -rd '' err; } <"$pipes/reply"
        rmdir "$pipes/lock"
        case $verdict in
            inside) command git "$@"; return ;;
            read) message=$(cat -- "$out") || return 128; has_message=yes ;;
            *) printf %s "$err" >&2; printf %s "$out"; return "$verdict" ;;
        esac
    done
}
