"""The structure of a command, from tree-sitter, checked against the text.

The tree says which construct comes next, and the lexer must find just that at its position, so no character goes
unaccounted for. The check is needed: tree-sitter can take a whole line for more arguments of the line before.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice, pairwise
from typing import TYPE_CHECKING

from orchestrate.policy.commands.shell.lexing import Lexer, RepairedError, UnreadableError
from orchestrate.policy.commands.shell.limits import MAX_LENGTH, MAX_SALVAGED, StepBudget, TooComplexError
from orchestrate.policy.commands.shell.syntax import (
    Branches,
    Chain,
    Loop,
    Redirected,
    Simple,
    Statement,
    Subshell,
    Word,
    in_turn,
    quoted,
)

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_SIMPLE = {"command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments"}
_REDIRECTS = {"file_redirect", "herestring_redirect", "heredoc_redirect"}
# tree-sitter nests these with the wrong precedence, so they are flattened and grouped again.
_CHAINS = {"program", "list", "pipeline", "negated_command", "redirected_statement", "do_group"}
_CLAUSES = {"elif_clause", "else_clause"}
_JOINERS = {";", "&", "&&", "||", "|", "|&"}
_BRACKETS = {"(", ")", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"}
_CASE_ENDS = {";;", ";&", ";;&"}
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|&>|\(\(|[;&|()]")
_RESERVED = re.compile(r"[!{}]|\[\[|\]\]|case|coproc|do|done|elif|else|esac|fi|for|function|if|select|then|until|while")
_NOT_PLAIN_ASCII = re.compile(r"[^\t\n -~]")
_CHUNK = 256


def parse(source: str, budget: StepBudget) -> tuple[Statement, list[str]]:
    """The script and the doubts about it. Of a script that cannot be read, the simple commands that can be found."""
    try:
        if re.search("[\0\1\x7f]", source):  # bash keeps the last two for marks of its own.
            raise UnreadableError("it holds a control character")
        if len(source) > MAX_LENGTH:
            raise UnreadableError(f"it is longer than {MAX_LENGTH:,} characters")
        return _parse(source, budget)
    except (UnreadableError, TooComplexError, RecursionError) as error:
        doubt = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        return in_turn(*_Parser(source[:MAX_SALVAGED].replace("\0", ""), StepBudget()).salvage()), [doubt]


def _parse(source: str, budget: StepBudget, *, is_subshell: bool = False) -> tuple[Statement, list[str]]:
    while True:
        parser = _Parser(source, budget)
        try:
            return parser.subshell() if is_subshell else parser.program(), parser.doubts
        except RepairedError as mended:
            source = mended.source
        except UnreadableError:
            if not parser.line_ends:
                raise
            # With a `;` at their ends, tree-sitter no longer runs lines together.
            cuts = [0, *parser.line_ends, len(source)]
            source = ";".join(source[start:end] for start, end in pairwise(cuts))


def _flatten(nodes: "Iterable[Node]") -> "Iterator[Node]":
    """Commands, keywords and operators in order. Redirects are left out, as the lexer reads them with their command."""
    for node in nodes:
        if node.type == "redirected_statement" and node.children[0].type in _REDIRECTS:
            yield node
        elif node.type in _CHAINS or node.type in _CLAUSES:
            yield from _flatten(node.children)
        elif node.type == "heredoc_redirect":  # The rest of the line hangs under it.
            rest = (child for index, child in enumerate(node.children) if _continues_line(node, index))
            yield from _flatten(rest)
        elif node.type not in _REDIRECTS and node.type not in ("comment", "\n"):
            yield node


def _continues_line(heredoc: "Node", index: int) -> bool:
    return heredoc.children[index].type == "pipeline" or heredoc.field_name_for_child(index) in ("operator", "right")


def _group(steps: list[tuple[str, Statement]], last_joiner: str) -> Statement:
    """Give bash's precedence to statements, each with the joiner before it, and a `!` after that if it is negated."""
    lists: list[list[tuple[str, list[Statement]]]] = []
    for joiner, statement in steps:
        if joiner.startswith("|") and not joiner.startswith("||"):
            lists[-1][-1][1].append(statement)
        elif joiner.startswith(("&&", "||")):
            lists[-1].append((joiner, [statement]))
        else:
            lists.append([(joiner, [statement])])
    ends = [*(pipelines[0][0] for pipelines in lists[1:]), last_joiner]
    chains = (Chain(tuple(_pipeline(*pipeline) for pipeline in pipelines)) for pipelines in lists)
    return in_turn(*(Subshell(chain) if "&" in end else chain for chain, end in zip(chains, ends, strict=False)))


def _pipeline(joiner: str, stages: list[Statement]) -> tuple[str, Statement]:
    pipeline = stages[0] if len(stages) == 1 else in_turn(*map(Subshell, stages))
    return joiner[:2] if joiner[:2] in ("&&", "||") else ";", Branches((pipeline,)) if "!" in joiner else pipeline


class _Parser(Lexer):
    def __init__(self, source: str, budget: StepBudget) -> None:
        super().__init__(source)
        self.budget = budget
        self.command_count = 0
        self.line_ends: list[int] = []
        """Where simple commands were ended by a newline alone."""

    @cached_property
    def root(self) -> "Node":
        return _tree_of(self.source, self.budget)

    def for_text(self, source: str) -> Lexer:
        return _Parser(source, self.budget)

    def script(self, source: str) -> Statement:
        statement, doubts = _parse(source, self.budget)
        self.doubts += doubts
        return statement

    def parenthesised(self) -> Statement:
        # Text that reads as one subshell ends where bash ends it, so the tree's opinion is only the first guess.
        start = self.position
        if self.open_heredocs and "\n" in self.source[start : self._node_end(start)]:
            raise self.unreadable()
        closers = (match.end() for match in re.compile(r"\)").finditer(self.source, start))
        errors = []
        for end in dict.fromkeys([self._node_end(start), *islice(closers, 8)]):
            inside = self.source[start + 1 : end - 1]
            try:
                statement, doubts = _parse(f"( {inside})" if inside.strip() else "( :)", self.budget, is_subshell=True)
            except UnreadableError as error:
                errors.append(error)
                continue
            if self.source[end - 1 : end] == ")":
                self.position = end
                self.doubts += doubts
                return statement
        raise errors[0] if errors else self.unreadable()

    def _node_end(self, opener: int) -> int:
        token = self.root.descendant_for_byte_range(opener, opener + 1)
        if token and token.parent and token.parent.type in ("command_substitution", "process_substitution"):
            return token.parent.end_byte
        return self.source.find(")", opener) + 1 or len(self.source)

    def program(self) -> Statement:
        statement = self._chain(list(_flatten([self.root])))
        self.skip_lines()
        if self.position < len(self.source) or self.open_heredocs or self.root.has_error:
            raise self.unreadable()
        return statement

    def subshell(self) -> Statement:
        """The inside of a substitution, in parentheses. The whole text must be one subshell."""
        if self.root.has_error or self.root.children[0].type != "subshell":
            self.program()  # For the lines to repair, or the better message.
            raise self.unreadable()
        statement = self._compound(self.root.children[0])
        if self.position < len(self.source) or self.open_heredocs:
            raise self.unreadable()
        # bash 5.2 runs a substitution from its own printout of it, which loses the first `;` after a heredoc.
        if self.command_count > 1 and re.search(r"(?<!<)<<(?!<)", self.source.replace("\\<", "")):
            self.doubts.append("a substitution holds both a heredoc and other commands")
        return statement

    def salvage(self) -> list[Statement]:
        """Whatever looks like a simple command, so that deny rules have something to go by."""
        found: list[Statement] = []
        with suppress(TooComplexError):
            for start in sorted(set(self._command_starts())):
                self.position, self.open_heredocs, command = start, [], Simple()
                with suppress(UnreadableError, RepairedError, RecursionError):
                    self.skip_lines()
                    self.simple(command)
                found += [Branches((command,))] if command.written else []
                self.budget.spend(20 + (self.position - start) // 10)
            for inside in self.source.split("`")[1::2]:
                found += _Parser(inside, self.budget).salvage()
        return found

    def _command_starts(self) -> Iterator[int]:
        yield from (match.end() for match in re.finditer(r"^|\$\(", self.source))
        nodes = [self.root]
        while nodes:
            node = nodes.pop()
            nodes += node.children
            if node.type in _SIMPLE or node.type in _REDIRECTS or node.type == "ERROR":
                yield node.start_byte
            elif node.type in _JOINERS:
                yield node.end_byte
            if node.type in ("command", "ERROR"):
                yield from (m.end() for m in re.compile("\n").finditer(self.source, node.start_byte, node.end_byte))

    def _expect(self, token: str) -> None:
        self.skip_lines()
        start = self.position
        operator = self.take(_OPERATOR)
        if (operator[0] if operator else self.word().written) != token:
            self.position = start
            raise self.unreadable()

    def _chain(self, nodes: "list[Node]") -> Statement:
        steps: list[tuple[str, Statement]] = []
        joiner = ";"
        for node in nodes:
            if node.type in _JOINERS:
                self.skip_blanks()
                if joiner or self.at("\n"):
                    raise self.unreadable()
                self._expect(joiner := node.type)
                continue
            if self.skip_lines():
                joiner = joiner or ";"
            if not joiner:
                raise self.unreadable()
            if node.type == "!":
                self._expect("!")
                joiner += "!"
            else:
                steps.append((joiner, self._command(node)))
                joiner = ""
        return _group(steps, joiner)

    def _command(self, node: "Node") -> Statement:
        self.budget.spend(1)
        self.command_count += 1
        if self.source[node.start_byte : self.position].strip() or node.start_byte > self.position:
            raise self.unreadable()
        if node.type in _SIMPLE or node.type == "redirected_statement" or (node.children[:1] and self.at("[ ")):
            return self._simple_command()
        body = self._compound(node)
        redirects = []
        self.skip_blanks()
        while redirect := self.redirect():
            redirects.append(redirect)
            self.skip_blanks()
        return Redirected(body, tuple(redirects)) if redirects else body

    def _simple_command(self) -> Simple:
        start = self.position
        command = self.simple(Simple())
        # After `time`, bash reads a whole new command. After `name[`, it reads on to the `]`, whatever is between.
        first = next((word.written for word in command.words if word.written not in ("time", "-p", "--")), "")
        if _RESERVED.fullmatch(first) or re.match(r"\w+\[", first):
            self.position = start
            raise self.unreadable()
        end = self.position
        self.skip_blanks()
        if self.at("\n") and not self.open_heredocs:
            self.line_ends.append(end)
        return command

    def _compound(self, node: "Node") -> Statement:
        nodes = list(_flatten(node.children))
        match node.type, nodes[0].type if nodes else "":
            case "subshell", "(":
                return Subshell(*self._sections(nodes))
            case "compound_statement", "{":
                return in_turn(*self._sections(nodes))
            case "if_statement", "if":
                condition, *rest = self._sections(nodes)
                return in_turn(condition, Branches(tuple(rest)))
            case "while_statement", "while" | "until":
                condition, *rest = self._sections(nodes)
                return Loop(in_turn(condition, Branches(tuple(rest))))
            case "for_statement", "for":
                return self._for(node.children[-1])
            case "case_statement", "case":
                return self._case([child for child in nodes if child.type == "case_item"])
            case "test_command", "[[":
                return self.double_brackets()
            case "function_definition", _:
                raise UnreadableError(f"it defines a function, at {quoted(self.source[self.position :])}")
        raise self.unreadable()

    def _sections(self, nodes: "list[Node]") -> list[Statement]:
        """The chains between the keywords or brackets of a compound command."""
        marks = [i for i, node in enumerate(nodes) if node.type in _BRACKETS]
        if len(marks) < 2 or marks[0] != 0 or marks[-1] != len(nodes) - 1:
            raise self.unreadable()
        sections = []
        for start, end in pairwise(marks):
            self._expect(nodes[start].type)
            sections.append(self._chain(nodes[start + 1 : end]))
        self._expect(nodes[-1].type)
        return sections

    def _next_word(self) -> Word:
        self.skip_blanks()
        return self.word()

    def _for(self, body: "Node") -> Statement:
        self._expect("for")
        variable = self._next_word().written
        self._expect("in")
        words = []
        self.skip_blanks()
        while self.at_word():
            words.append(self.word())
            self.skip_blanks()
        if self.at(";"):
            self._expect(";")
        return Loop(in_turn(*self._sections(list(_flatten([body])))), variable, tuple(words))

    def _case(self, items: "list[Node]") -> Statement:
        self._expect("case")
        words, bodies = [self._next_word()], []
        self._expect("in")
        for item in items:
            self.skip_lines()
            if self.at("("):
                self._expect("(")
            words.append(self._next_word())
            self.skip_blanks()
            while self.at("|"):
                self._expect("|")
                words.append(self._next_word())
                self.skip_blanks()
            self._expect(")")
            nodes = list(_flatten(item.children))
            nodes = nodes[next((i + 1 for i, node in enumerate(nodes) if node.type == ")"), 0) :]
            bodies.append(self._chain([node for node in nodes if node.type not in _CASE_ENDS]))
            if nodes and nodes[-1].type in _CASE_ENDS:
                self._expect(nodes[-1].type)
        self._expect("esac")
        return Branches(tuple(bodies), tuple(words))


def _tree_of(source: str, budget: StepBudget) -> "Node":
    """tree-sitter is loaded on first use. The budget bounds it, since on some input it takes quadratic time."""
    from tree_sitter import Parser

    budget.spend(20 + len(source) // 200)
    # One byte for each character keeps the offsets alike, and hides what only tree-sitter takes for a space.
    data = _NOT_PLAIN_ASCII.sub("_", source).encode()

    def read(offset: int, _: object) -> bytes:
        return data[offset : offset + _CHUNK] if budget.affords(1) else b""

    def should_stop(*_: object) -> bool:
        return not budget.affords(30)

    with suppress(ValueError):  # It was stopped.
        tree = Parser(_bash()).parse(read, progress_callback=should_stop)
        if budget.affords(0):
            return tree.root_node
    raise TooComplexError


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())
