# Goes before a filter or a merge driver, with $name for the file's name and $text for a file that holds its text.
# It moves to a temporary folder of links to the user's checkout, which has only copies of what an agent wrote.
# So a launcher such as npx finds the user's programs, and what the command writes to $name is not the user's file.
top=$(mktemp -d) || exit
trap 'rm -rf "$top"' EXIT
here=$top from=$ORCHESTRATE_CHECKOUT rest=$name
while :; do
    find "$from/" -mindepth 1 -maxdepth 1 -exec sh -c 'ln -s "$@" "$0"' "$here" {} + 2>/dev/null
    part=${rest%%/*}
    rm -f "$here/$part" || exit
    [ "$part" = "$rest" ] && break
    here=$here/$part from=$from/$part rest=${rest#*/}
    mkdir "$here" || exit
done
if [ -f "./$text" ] && [ ! -L "./$text" ]; then cp "./$text" "$top/$name" || exit; fi
tree=$PWD
export GIT_WORK_TREE="$top"
cd "$top" || exit
