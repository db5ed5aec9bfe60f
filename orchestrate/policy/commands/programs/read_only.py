"""The programs that only read, and the options with which that holds."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrate.policy.commands.programs import find, languages
from orchestrate.policy.commands.programs.options import NotReadOnlyError, Options, Reading

Judge = Callable[[Sequence[str]], Reading]
"""Given a program's arguments, says what it reads or raises `NotReadOnlyError`."""


@dataclass(frozen=True)
class _Files:
    """A program whose operands are the paths that it reads."""

    short: str = ""
    long: str = ""
    default: tuple[str, ...] = ()

    def __call__(self, words: Sequence[str]) -> Reading:
        return Reading(Options(self.short, self.long).read(words).operands or self.default)


@dataclass(frozen=True)
class _NoFiles:
    short: str = ""
    long: str = ""
    takes_operands: bool = True

    def __call__(self, words: Sequence[str]) -> Reading:
        if Options(self.short, self.long).read(words).operands and not self.takes_operands:
            raise NotReadOnlyError
        return Reading()


_GREP = Options(
    "#EFGPe:f:ivwxcLlm:oqsbHhnTZzA:B:C:aIrRU",
    """extended-regexp fixed-strings basic-regexp perl-regexp regexp: file: ignore-case invert-match word-regexp
    line-regexp count color:: colour:: files-with-matches files-without-match max-count: only-matching quiet silent
    no-messages byte-offset with-filename no-filename line-number null null-data after-context: before-context:
    context: text binary-files: include: exclude: exclude-dir: recursive dereference-recursive line-buffered""",
)
_RIPGREP = Options(
    "e:f:isSvwxcFPUlm:oqbHInNA:B:C:ag:t:T:uLpr:M:d:j:0.",
    """regexp: file: ignore-case case-sensitive smart-case invert-match word-regexp line-regexp count count-matches
    fixed-strings pcre2 multiline multiline-dotall files files-with-matches files-without-match max-count: only-matching
    quiet with-filename no-filename line-number no-line-number column after-context: before-context: context: text glob:
    iglob: type: type-not: type-add: type-list hidden no-ignore no-ignore-vcs unrestricted follow pretty replace: color:
    heading no-heading json vimgrep max-columns: max-depth: max-filesize: sort: sortr: stats trim null no-messages
    no-config threads: passthru""",
)
_DIFF = Options(
    "qscC:uU:yW:ptTrNx:iEZbwBI:ad",
    """brief report-identical-files context:: unified:: side-by-side width: suppress-common-lines recursive new-file
    exclude: ignore-case ignore-space-change ignore-all-space ignore-blank-lines strip-trailing-cr text color::""",
)
_TREE = Options("adfFhiCnpsDL:I:P:", "dirsfirst noreport gitignore prune du")
_UNIQ = Options("cdDf:is:uw:z", "count repeated skip-fields: ignore-case skip-chars: unique check-chars:")
_DATE = Options("ud:I::R", "utc date: iso-8601:: rfc-3339: rfc-email")


def _grep(words: Sequence[str]) -> Reading:
    given = _GREP.read(words)
    paths = given.operands if given.has("e", "regexp", "f", "file") else given.operands[1:]
    patterns, follows_links = given.values("f", "file"), given.has("R", "dereference-recursive")
    if follows_links or given.has("r", "recursive"):
        return Reading(patterns, paths or ["."], follows_links)
    return Reading([*patterns, *paths])


def _ripgrep(words: Sequence[str]) -> Reading:
    given = _RIPGREP.read(words)
    if given.has("files") and not given.has("L", "follow"):
        return Reading(given.operands or ["."])
    paths = given.operands if given.has("e", "regexp", "f", "file", "files") else given.operands[1:]
    return Reading(given.values("f", "file"), paths or ["."], given.has("L", "follow"))


def _diff(words: Sequence[str]) -> Reading:
    return Reading(searched=_DIFF.read(words).operands, follows_links=True)  # It opens folders without -r too.


def _uniq(words: Sequence[str]) -> Reading:
    operands = _UNIQ.read(words, stop_at_operand=True).operands
    if len(operands) > 1:  # The second is its output.
        raise NotReadOnlyError
    return Reading(operands)


def _tree(words: Sequence[str]) -> Reading:
    if any(re.match(r"-\w*[LIP](?![0-9]*$)", word) for word in words):  # To tree, `-Lo 2 x` is `-L 2 -o x`.
        raise NotReadOnlyError
    return Reading(_TREE.read(words).operands or ["."])


def _date(words: Sequence[str]) -> Reading:
    if not all(operand.startswith("+") for operand in _DATE.read(words).operands):  # Anything else sets the clock.
        raise NotReadOnlyError
    return Reading()


_ENDS = "bytes: lines: quiet silent verbose"
_CHECKSUM = _Files("btz", "binary text tag")

PROGRAMS: dict[str, Judge] = {
    "awk": languages.awk,
    "base64": _Files("dw:", "decode wrap:"),
    "basename": _NoFiles("as:z"),
    "cat": _Files("AbeEnstTuv", "show-all number number-nonblank show-ends show-tabs squeeze-blank"),
    "cksum": _Files(),
    "cmp": _Files("bln:s", "silent quiet verbose"),
    "column": _Files("ts:xc:", "table separator:"),
    "comm": _Files("123z"),
    "cut": _Files("b:c:d:f:nsz", "bytes: characters: delimiter: fields: complement only-delimited output-delimiter:"),
    "date": _date,
    "df": _Files("ahHiklmPT", "human-readable"),
    "diff": _diff,
    "dirname": _NoFiles("z"),
    "du": _Files("abcd:hkmsSx", "all apparent-size total max-depth: human-readable summarize exclude:", (".",)),
    "egrep": _grep,
    "expand": _Files("it:"),
    "expr": lambda words: Reading(),
    "fgrep": _grep,
    "file": _Files("bihL", "brief mime mime-type mime-encoding"),
    "find": find.reading,
    "fold": _Files("bsw:"),
    "gawk": languages.awk,
    "grep": _grep,
    "head": _Files("#c:n:qvz", _ENDS),
    "hexdump": _Files("bcCdn:os:vx"),
    "hostname": _NoFiles("s", takes_operands=False),
    "id": _NoFiles("gGnru"),
    "jq": languages.jq,
    "ls": _Files(
        "1aAbBcCdfFgGhHiklmnNopqQrRsStuUvxX",
        """all almost-all color:: directory classify group-directories-first human-readable inode recursive reverse size
        sort: time: time-style: full-time ignore: hide:""",
        (".",),
    ),
    "mawk": languages.awk,
    "md5sum": _CHECKSUM,
    "nl": _Files("b:i:n:s:v:w:"),
    "nproc": _NoFiles("", "all"),
    "od": _Files("A:abcdj:N:ot:vw::x"),
    "paste": _Files("d:sz"),
    "readlink": _Files("efmn"),
    "realpath": _Files("emsq"),
    "rev": _Files(),
    "rg": _ripgrep,
    "sed": languages.sed,
    "seq": _NoFiles("f:s:w"),
    "sha1sum": _CHECKSUM,
    "sha256sum": _CHECKSUM,
    "sha512sum": _CHECKSUM,
    "shasum": _Files("a:bt"),
    "sleep": _NoFiles(),
    "sort": _Files(
        "bcCdfghik:MnrRst:uVz",
        """check ignore-case general-numeric-sort human-numeric-sort key: numeric-sort reverse stable field-separator:
        unique version-sort zero-terminated""",
    ),
    "stat": _Files("c:fLt", "format: printf: dereference terse"),
    "tac": _Files("brs:"),
    "tail": _Files("#c:n:fFqvz", f"{_ENDS} follow::"),
    "tr": _NoFiles("cCdst", "complement delete squeeze-repeats"),
    "tree": _tree,
    "uname": _NoFiles("amnoprsv", "all"),
    "uniq": _uniq,
    "wc": _Files("clLmw", "bytes chars lines max-line-length words"),
    "which": _NoFiles("as"),
    "whoami": _NoFiles(),
}

NEVER_WRITE = frozenset({"cat", "cut", "diff", "du", "egrep", "fgrep", "grep", "head", "ls", "stat", "tail", "wc"})
"""With any arguments, so it does no harm if a glob matches a new file whose name is an option."""

# Other programs may load code of the project's even for this: a wrapper script, a plug-in or a toolchain file.
_TELL_VERSION = frozenset({*PROGRAMS, "bash", "gcc", "git", "make", "node", "python", "python3"})


def reading(program: str, words: Sequence[str]) -> Reading:
    if program in _TELL_VERSION and list(words) == ["--version"]:
        return Reading()
    if program not in PROGRAMS:
        raise NotReadOnlyError
    return PROGRAMS[program](words)
