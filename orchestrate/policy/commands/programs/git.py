"""The git commands that only read, and those that change only the files and the repository where they run."""

import re
from collections.abc import Sequence

from orchestrate.policy.commands.programs.options import NotReadOnlyError, Options, ParsedOptions, Reading

_GLOBAL = Options("C:P", "no-pager no-optional-locks literal-pathspecs")
_GLOBAL_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")

_HISTORY = Options(
    "#n:puswbzRrtmcaiEFgqU::M::C::S:G:L:",
    """oneline graph all branches:: tags:: remotes:: decorate:: no-decorate format:: pretty:: abbrev:: abbrev-commit
    date: relative-date author: committer: grep: all-match invert-grep regexp-ignore-case since: after: until: before:
    max-count: skip: reverse first-parent merges no-merges follow topo-order date-order left-right cherry-pick not
    ancestry-path simplify-by-decoration full-history parents count no-walk:: source root no-commit-id patch no-patch
    stat:: shortstat numstat dirstat:: summary compact-summary name-only name-status raw cached staged merge-base
    unified:: word-diff:: color-words:: color:: no-color color-moved:: diff-filter: find-renames:: no-renames check
    exit-code quiet ignore-all-space ignore-space-change ignore-space-at-eol ignore-blank-lines function-context
    minimal patience histogram relative:: no-prefix no-ext-diff no-textconv binary full-index""",
)
_REFS = "list contains:: no-contains:: merged:: no-merged:: points-at: sort: format: color:: no-color"
_BRANCH = Options("alrv", f"{_REFS} all remotes verbose show-current")
_TAG = Options("ln::", _REFS)
_GREP = Options(
    "#e:EFGPivwclLnhHoqIpWzA:B:C:",
    """cached untracked extended-regexp fixed-strings perl-regexp ignore-case invert-match word-regexp count line-number
    files-with-matches files-without-match name-only only-matching heading break full-name color:: and or not""",
)
_ALWAYS_READ = {
    "blame": Options("L:wsleptfnM::C::", "porcelain line-porcelain date: show-email"),
    "cat-file": Options("ptse"),
    "check-ignore": Options("vqn", "verbose quiet no-index"),
    "count-objects": Options("vH"),
    "describe": Options("", "tags always all long abbrev:: exact-match contains match: first-parent"),
    "diff": _HISTORY,
    "diff-tree": _HISTORY,
    "for-each-ref": Options("", f"{_REFS} count:"),
    "log": _HISTORY,
    "ls-files": Options(
        "cdmoisutvz",
        "cached deleted modified others ignored stage unmerged exclude-standard directory error-unmatch eol",
    ),
    "ls-tree": Options("rdtlz", "name-only long full-tree full-name"),
    "merge-base": Options("a", "all is-ancestor fork-point"),
    "rev-list": _HISTORY,
    "rev-parse": Options(
        "q",
        """abbrev-ref:: short:: verify quiet show-toplevel show-prefix show-cdup git-dir git-common-dir
        absolute-git-dir is-inside-work-tree is-bare-repository is-shallow-repository symbolic-full-name""",
    ),
    "shortlog": Options("#sne", "summary numbered email all no-merges since: until:"),
    "show": _HISTORY,
    "show-ref": Options("dq", "heads tags head verify quiet hash::"),
    "status": Options("sbvzu::", "short branch long porcelain:: verbose untracked-files:: ignored:: show-stash"),
}
_READ_WITH_VERB = {
    ("reflog", "show"): _HISTORY,
    ("stash", "list"): _HISTORY,
    ("stash", "show"): _HISTORY,
    ("worktree", "list"): Options("v", "porcelain"),
    ("remote", "get-url"): Options("", "push all"),
}
_READ_WITHOUT_OPERANDS = {"reflog": _HISTORY, "remote": Options("v", "verbose")}
_LOCAL = {
    "add": Options("AuNfnv", "all update intent-to-add force dry-run verbose renormalize"),
    "checkout": Options("qfb:", "quiet force ours theirs detach"),
    "commit": Options("aqm:n", "all quiet message: amend no-edit allow-empty no-verify"),
    "mv": Options("fkv", "force verbose"),
    "reset": Options("q", "quiet soft mixed hard"),
    "restore": Options("SWqs:", "staged worktree quiet source: ours theirs"),
    "rm": Options("rfq", "force quiet cached ignore-unmatch"),
    "stash": Options("ukqm:", "include-untracked keep-index quiet message: index staged"),
    "switch": Options("qdc:", "quiet detach create:"),
}
_CHECKS_SIGNATURES = re.compile(r"%[-+ ]?G|%\(\*?signature")  # That runs gpg.
_PUBLIC_SETTING = re.compile(r"(user|core|branch|init)\.[\w./-]+")  # Others can hold tokens.


def without_global_options(words: Sequence[str]) -> Sequence[str]:
    index = 0
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in _GLOBAL_WITH_VALUE else 1
    return words[index:]


def local_operands(words: Sequence[str]) -> Sequence[str]:
    """Those of a command that changes only its own checkout. Raises `NotReadOnlyError` for any other."""
    if not words or words[0] not in _LOCAL:
        raise NotReadOnlyError
    return _LOCAL[words[0]].read(words[1:]).operands


def reading(words: Sequence[str]) -> tuple[list[str], Reading]:
    """The folders that `-C` leads through, and what is read from there."""
    start = _GLOBAL.read(words, stop_at_operand=True)
    if not start.operands or any(map(_CHECKS_SIGNATURES.search, words)):
        raise NotReadOnlyError
    command, *rest = start.operands
    given = _read(command, rest)
    operands = given.operands[1:] if command == "grep" and not given.has("e") else given.operands
    # `HEAD:file` and `-L1,5:file` show a file too.
    named = [text.rpartition(":")[2] for text in (*operands, *given.values("L")) if ":" in text]
    if command == "grep" and any(operand.startswith(":") for operand in operands):  # `:/` is the whole repository.
        raise NotReadOnlyError
    return start.values("C"), Reading([".", *operands, *named], [".", *operands] if command == "grep" else [])


def _read(command: str, words: Sequence[str]) -> ParsedOptions:
    if command in _ALWAYS_READ:
        return _ALWAYS_READ[command].read(words)
    if command == "grep":
        return _GREP.read(words)
    if words and (options := _READ_WITH_VERB.get((command, words[0]))):
        return options.read(words[1:])
    if command in _READ_WITHOUT_OPERANDS and not _READ_WITHOUT_OPERANDS[command].read(words).operands:
        return ParsedOptions()
    if command in ("branch", "tag"):
        given = (_BRANCH if command == "branch" else _TAG).read(words)
        # With an operand, they create it unless one of these asks for a list.
        if not given.operands or given.has("l", "list", "contains", "no-contains", "merged", "no-merged"):
            return ParsedOptions()
    if command == "config":
        names = Options("", "get local global").read(words, stop_at_operand=True).operands
        if len(names) == 1 and _PUBLIC_SETTING.fullmatch(names[0]):
            return ParsedOptions()
    raise NotReadOnlyError
