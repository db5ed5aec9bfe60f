"""Words, redirects and heredocs, read by bash's rules.

tree-sitter's own words cannot be trusted. Without reporting an error, it misses substitutions in heredocs and in
`${…}`, splits a word at an escaped newline, and takes the arguments after a redirect for its targets.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import replace

from orchestrate.policy.commands.shell.syntax import (
    Computed,
    Piece,
    Redirect,
    Simple,
    Statement,
    Text,
    Variable,
    Word,
    quoted,
)

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_WORD_ENDS = " \t\n;&|()<>"
_ORDINARY = re.compile(r"""[^ \t\n;&|()<>\\'"`$]+""")
_ORDINARY_IN_QUOTES = re.compile(r'[^\\"`$]+')
_ASSIGNMENT = re.compile(rf"({_NAME})(\+?)=")
_REDIRECT = re.compile(r"([0-9]*)(<<<|<<-|<<|<>|<&|>>|>&|>\||<(?!\()|>(?!\())|()(&>>|&>)")
_VARIABLE = re.compile(rf"\$({_NAME}|[0-9?$!#@*-])")
_BRACED_VARIABLE = re.compile(
    rf"""\$\{{(\#?)
    ({_NAME}(?:\[(?:[0-9]+|[@*])\])?|[0-9]+|[?$!\#@*])
    ((?::?[-+?]|[\#%/^,])[^\\'"`$(){{}}\n]*|:[0-9]+(?::[0-9]+)?)?  # A default, a pattern or a slice, all plain.
    \}}""",
    re.VERBOSE,
)
_SUM = re.compile(r"\$\(\((?:[-+*/% 0-9]|\([-+*/% 0-9]*\))*\)\)")
_BACKTICKS = re.compile(r"`((?>[^`\\]|\\.)*+)`", re.DOTALL)
_C_STRING = re.compile(r"\$'((?>[^'\\]|\\.)*+)'", re.DOTALL)
_C_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|[0-7]{1,3}|.)", re.DOTALL)
_C_LETTERS = dict(zip("abefnrtv\\'\"", "\a\b\x1b\f\n\r\t\v\\'\"", strict=True))
_DELIMITER = re.compile(r"""\\?([\w.-]+)|'([\w. -]+)'|"([\w. -]+)\"""", re.ASCII)
_LINE = re.compile(r"[^\n]*")
_CONTINUED_LINE = re.compile(r"(?>[^\\\n]|\\.)*+", re.DOTALL)
_TEST_OPERATOR = re.compile(r"(?<= )(&&|\|\||[<>])(?= )")


class UnreadableError(Exception):
    """The text is not what the parser took it for."""


class RepairedError(Exception):
    """The parse must start again from `source`, which means the same to bash."""

    def __init__(self, source: str) -> None:
        self.source = source


class Lexer(ABC):
    def __init__(self, source: str) -> None:
        self.source = source
        self.position = 0
        self.doubts: list[str] = []
        self.open_heredocs: list[Redirect] = []

    @abstractmethod
    def parenthesised(self) -> Statement:
        """Read the script that the `(` at the position opens, and its `)`."""

    @abstractmethod
    def script(self, source: str) -> Statement: ...

    @abstractmethod
    def for_text(self, source: str) -> "Lexer":
        """A lexer for the body of a heredoc."""

    def unreadable(self) -> UnreadableError:
        rest = self.source[self.position :].strip()
        return UnreadableError(f"its syntax is wrong or unusual {f'at {quoted(rest)}' if rest else 'at its end'}")

    def at(self, *texts: str) -> bool:
        return self.source.startswith(texts, self.position)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.source, self.position):
            self.position = match.end()
        return match

    def at_word(self) -> bool:
        return self.source[self.position : self.position + 1] not in _WORD_ENDS or self.at("<(", ">(")

    def skip_blanks(self) -> None:
        """Comments are blanks too."""
        while self.at(" ", "\t", "\\\n"):
            if self.at("\\\n"):
                self._skip_continuation()
            else:
                self.position += 1
        if self.at("#"):
            self.take(_LINE)

    def skip_lines(self) -> bool:
        """Skip blanks and newlines, reading the heredocs that follow them. Say whether there was a newline."""
        self.skip_blanks()
        found = self.at("\n")
        while self.at("\n"):
            self.position += 1
            while self.open_heredocs:
                self._read_heredoc(self.open_heredocs.pop(0))
            self.skip_blanks()
        return found

    def _skip_continuation(self) -> None:
        # bash drops it before anything else, so it can stand in the middle of a name, of `$(` or of `&&`.
        start, end = self.position, self.position + 2
        if self.source[start - 1 : start] not in " \t\n" and self.source[end : end + 1] not in " \t":
            raise RepairedError(self.source[:start] + self.source[end:])
        self.position = end

    def simple(self, command: Simple) -> Simple:
        """Read into `command`, which keeps what came before an error. The position ends right after its last word."""
        start = end = self.position
        while True:
            if redirect := self.redirect():
                command.redirects.append(redirect)
            elif not command.words and (assignment := self.take(_ASSIGNMENT)):
                command.assignments.append((assignment[1], self._value(assignment)))
            elif self.at_word():
                command.words.append(self.word())
            else:
                break
            end = self.position
            command.written = self.source[start:end]
            self.skip_blanks()
        if end == start:
            raise self.unreadable()
        self.position = end
        return command

    def _value(self, assignment: re.Match[str]) -> Word:
        value = self.word() if self.at_word() else Word("", ())
        earlier = (Variable(assignment[1], is_quoted=True),) if assignment[2] else ()
        return replace(value, pieces=(*earlier, *value.pieces))

    def double_brackets(self) -> Simple:
        """Without parentheses, or operators that touch a word: in a pattern, bash takes those for part of the word."""
        command, start = Simple(), self.position
        while not command.words or command.words[-1].written != "]]":
            self.skip_blanks()
            if operator := self.take(_TEST_OPERATOR):
                command.words.append(Word(operator[0], (Text(operator[0], is_quoted=True),)))
            else:
                command.words.append(self.word())
        command.written = self.source[start : self.position]
        return command

    def redirect(self) -> Redirect | None:
        if not (match := self.take(_REDIRECT)):
            return None
        self.skip_blanks()
        redirect = Redirect(match[1] or "", match[2] or match[4], self.word())
        if redirect.operator in ("<<", "<<-"):
            self.open_heredocs.append(redirect)
        return redirect

    def _read_heredoc(self, redirect: Redirect) -> None:
        if not (match := _DELIMITER.fullmatch(redirect.target.written)):
            raise UnreadableError(f"the heredoc's delimiter, {quoted(redirect.target.written)}, is unusual")
        delimiter = match[1] or match[2] or match[3]
        is_quoted = delimiter != match[0]
        body = "".join(self._lines_until(delimiter, is_quoted, "\t" if redirect.operator == "<<-" else ""))
        if is_quoted:
            redirect.target = Word(body, (Text(body, is_quoted=True),))
            return
        lexer = self.for_text(body)
        redirect.target = Word(body, tuple(lexer.in_quotes(closer="")))
        self.doubts += lexer.doubts
        if "`" in re.sub(r"\\.", "", body):
            self.doubts.append(f"backticks in an unquoted heredoc run commands; write <<'{delimiter}' for plain text")

    def _lines_until(self, delimiter: str, is_quoted: bool, indent: str) -> list[str]:
        lines: list[str] = []
        while self.position < len(self.source) and (match := self.take(_LINE if is_quoted else _CONTINUED_LINE)):
            line = match[0].replace("\\\n", "").lstrip(indent)
            self.position = min(self.position + 1, len(self.source))
            if line == delimiter:
                return lines
            if line.startswith(delimiter) and ")" in line:  # Inside `$(…)`, bash takes this for the end.
                break
            lines.append(line + "\n")
        raise UnreadableError(f"its heredoc does not end with {quoted(delimiter)} on a line of its own")

    def word(self) -> Word:
        start = self.position
        pieces: list[Piece] = []
        while self.at_word():
            pieces += self._unquoted()
        written = self.source[start : self.position]
        if not written:
            raise self.unreadable()
        is_descriptor = written.startswith("{") and written.endswith("}") and self.at("<", ">")  # `{name}>file`
        if is_descriptor or ("{" in written and Text("$", is_quoted=False) in pieces):  # `{$,}x` becomes `$x`.
            self.doubts.append(f"the braces in {quoted(written)} are unusual")
        return Word(written, tuple(pieces))

    def _unquoted(self) -> list[Piece]:
        if match := self.take(_ORDINARY):
            return [Text(match[0], is_quoted=False)]
        if self.at("'") and (end := self.source.find("'", self.position + 1)) > 0:
            text, self.position = self.source[self.position + 1 : end], end + 1
            return [Text(text, is_quoted=True)]
        if self.at('"', '$"'):
            self.position = self.source.index('"', self.position) + 1
            return self.in_quotes(closer='"')
        if match := self.take(_C_STRING):
            return [Text(_C_ESCAPE.sub(self._c_character, match[1]), is_quoted=True)]
        if self.at("<(", ">("):
            self.position += 1
            return [Computed(self.parenthesised(), is_quoted=True, is_pipe=True)]
        return self._special(is_quoted=False, escapable=None)

    def in_quotes(self, closer: str) -> list[Piece]:
        """Read up to and including a double quote or, with no `closer`, to the end."""
        pieces: list[Piece] = [Text("", is_quoted=True)]
        while (character := self.source[self.position : self.position + 1]) != closer:
            if match := self.take(_ORDINARY_IN_QUOTES):
                pieces.append(Text(match[0], is_quoted=True))
            elif character == '"':
                self.position += 1
                pieces.append(Text(character, is_quoted=True))
            else:
                pieces += self._special(is_quoted=True, escapable="$`\\" + closer)
        self.position += len(closer)
        return pieces

    def _special(self, is_quoted: bool, escapable: str | None) -> list[Piece]:
        if self.at("\\\n"):
            self._skip_continuation()
            return []
        if self.at("\\") and (escaped := self.source[self.position + 1 : self.position + 2]):
            self.position += 2
            return [Text(escaped if escapable is None or escaped in escapable else f"\\{escaped}", is_quoted=True)]
        if match := self.take(_BACKTICKS):
            source = re.sub(r"\\(.)", lambda pair: pair[1] if pair[1] in (escapable or "$`\\") else pair[0], match[1])
            if "\\\n" in match[1]:
                self.doubts.append("a line is continued inside backticks")
            return [Computed(self.script(source), is_quoted)]
        if self.at("$"):
            return [self._dollar(is_quoted)]
        raise self.unreadable()

    def _dollar(self, is_quoted: bool) -> Piece:
        if match := self.take(_VARIABLE):
            return Variable(match[1], is_quoted)
        if match := self.take(_BRACED_VARIABLE):
            keeps_value = not match[1] and (match[3] or "?").startswith(("?", ":?"))
            return Variable(match[2], is_quoted, is_edited=not keeps_value)
        if self.take(_SUM):
            return Computed(None, is_quoted)
        if self.at("$((", "$[", "${"):
            # These can run what a variable holds, as in `x='a[$(command)]'; echo $((x))`.
            raise UnreadableError(f"the expansion at {quoted(self.source[self.position :])} could run commands")
        self.position += 1
        return Computed(self.parenthesised(), is_quoted) if self.at("(") else Text("$", is_quoted)

    def _c_character(self, escape: re.Match[str]) -> str:
        code = escape[1]
        if code in _C_LETTERS:
            return _C_LETTERS[code]
        number = int(code, 8) if code[0] in "01234567" else int(code[1:] or "0", 16) if code[0] == "x" else 0
        if 1 < number < 127:
            return chr(number)
        self.doubts.append(f"the escape {quoted(escape[0])} is unusual")
        return escape[0]
