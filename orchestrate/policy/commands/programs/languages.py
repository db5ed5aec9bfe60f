"""sed, awk and jq, whose scripts can write, run commands or show the environment."""

import re
from collections.abc import Sequence

from orchestrate.policy.commands.programs.options import NotReadOnlyError, Options, Reading

_SED = Options("nEre:suz", "quiet silent regexp-extended expression: separate unbuffered null-data")
_AWK = Options("F:v:")
_JQ = Options(
    "acCejMnrRsS",
    "compact-output exit-status join-output null-input raw-output raw-input slurp sort-keys tab indent:",
)


def _sed_pattern(delimiter: str) -> str:
    """Versions of sed disagree on whether a delimiter in brackets ends the pattern, so none may stand there."""
    brackets = rf"\[\^?+\]?+(?>\[:[a-z]+:\]|\[(?![:.=])|\\[^][{delimiter}\n]|[^][\\{delimiter}\n])*+\]"
    return rf"(?>{brackets}|\\[^\n]|[^[\\{delimiter}\n])*+"


_ADDRESS = rf"(?:[0-9]+(?:~[0-9]+)?|\$|/{_sed_pattern('/')}/I?)"
_SUBSTITUTE = "|".join(rf"s[{d}]{_sed_pattern(d)}[{d}](?>\\[^\n]|[^\\{d}\n])*+[{d}][gpiI0-9]*" for d in "/|#,@!%")
_SED_COMMAND = re.compile(
    rf"[ \t\n;]*+(?:{_ADDRESS}(?: *, *(?:{_ADDRESS}|\+[0-9]+))?)? *+!? *+"
    rf"(?:\{{|(?:[pPdDnNgGhHxlqQ=}}]|{_SUBSTITUTE}) *+(?=[;\n}}]|\Z))[ \t\n;]*+"
)
# `@` loads code or calls a function by name, and ARGV chooses the files. A `>` can only redirect after a `print`.
_AWK_REACHES_OUT = re.compile(r"system|getline|ENVIRON|ARG[VC]|SYMTAB|extension|@|\\\n|(?<!\|)\|(?!\|)")
_JQ_REACHES_OUT = re.compile(r"(?<![.\w])(env|import|include|modulemeta)\b|\bENV\b")


def sed(words: Sequence[str]) -> Reading:
    given = _SED.read(words)
    scripts = given.values("e", "expression")
    if scripts and not words[0].startswith("-"):  # BSD's sed would take that first word for the script.
        raise NotReadOnlyError
    for script in scripts or given.operands[:1]:
        position = 0
        while position < len(script):
            if not (command := _SED_COMMAND.match(script, position)):
                raise NotReadOnlyError
            position = command.end()
    return Reading(given.operands if scripts else given.operands[1:])


def awk(words: Sequence[str]) -> Reading:
    given = _AWK.read(words, stop_at_operand=True)
    program, *files = given.operands or [""]
    if _AWK_REACHES_OUT.search(program) or ">" in program.partition("print")[2]:
        raise NotReadOnlyError
    if any(file.startswith(("-", "/inet")) for file in files):  # gawk opens /inet/… as a connection.
        raise NotReadOnlyError
    return Reading(files)


def jq(words: Sequence[str]) -> Reading:
    program, *files = _JQ.read(words).operands or [""]
    if _JQ_REACHES_OUT.search(program):
        raise NotReadOnlyError
    return Reading(files)
