# What git runs in place of the hook $hook. $folder has the scripts that `hooks.py` describes.
# Of what the hook does to the repository, only the message and the staged changes are kept.
set -u
result=$(mktemp) || exit
enter=$folder/enter staged=
if [ "${hook##*/}" = pre-commit ]; then
    staged=$(git write-tree) && "$enter" bash "$folder/copy.sh" </dev/null || exit
    enter=$folder/enter-with-copy
fi
"$enter" bash -c "$(<"$folder/hook_inside.sh")" "$hook" "${GIT_INDEX_FILE-}" "$staged" "$@" >"$result" || exit
case ${hook##*/} in
    commit-msg | prepare-commit-msg) cat "$result" >"$1" ;;
    pre-commit)
        if grep -Eq '^(new|index) .*160000$' "$result"; then
            echo "The hook staged a submodule, which it may not do from the sandbox." >&2
            exit 1
        fi
        [ ! -s "$result" ] || git apply --cached --whitespace=nowarn "$result"
        ;;
esac
