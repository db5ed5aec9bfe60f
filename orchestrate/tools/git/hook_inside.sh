# Runs the hook $0 in the sandbox, and prints what it has made of the message or of the staged changes.
# $1 is the index of the commit, $2 its tree, and the rest are the hook's arguments.
index=$1 staged=$2
shift 2
[ -z "$index" ] || export GIT_INDEX_FILE=$index
case ${0##*/} in
    commit-msg | prepare-commit-msg)
        message=$(mktemp) && cat "$1" >"$message" && "$0" "$message" "${@:2}" >&2 && cat "$message"
        ;;
    pre-commit) "$0" "$@" >&2 && git diff-index --cached --binary --ita-invisible-in-index "$staged" -- ;;
    *) "$0" "$@" >&2 ;;
esac
