"""Following a script through its branches and loops, with the folder and the variables that each command would see."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrate.policy.commands.findings import Analysis, Findings, Part
from orchestrate.policy.commands.paths import Place
from orchestrate.policy.commands.programs import find
from orchestrate.policy.commands.programs.options import NotReadOnlyError, Reading
from orchestrate.policy.commands.programs.wrappers import script_of
from orchestrate.policy.commands.shell import variables
from orchestrate.policy.commands.shell.expansion import Argument, Expander, all_values, literal
from orchestrate.policy.commands.shell.limits import MAX_DEPTH, MAX_PARTS, MAX_ROUNDS, StepBudget, TooComplexError
from orchestrate.policy.commands.shell.parsing import parse
from orchestrate.policy.commands.shell.syntax import (
    Branches,
    Chain,
    Computed,
    Loop,
    Redirect,
    Redirected,
    Simple,
    Statement,
    Subshell,
    Word,
)
from orchestrate.policy.commands.simple_command import Judge
from orchestrate.policy.commands.spelling import Layer, peel
from orchestrate.policy.commands.state import Outcome, State, merge


def analyse(command: str, cwd: Path, home: Path, *, root: Path | None = None) -> Analysis:
    """What `command` would do if bash ran it in `cwd`. This never raises. It looks at the disk, within bounds.

    git is read-only only in the repository that holds `root`. That defaults to `cwd`, which is safe only if no agent
    chose it.
    """
    command = command.encode(errors="replace").decode()
    script, doubts = parse(command, StepBudget())
    start = State((cwd,), {"HOME": str(home)})
    analysis = _Flow(root or cwd, trusts_disk=True).analyse(script, doubts, start)
    if analysis.read_only:
        return analysis
    return _Flow(root or cwd, trusts_disk=False).analyse(script, doubts, start)


@dataclass
class _Flow:
    root: Path
    trusts_disk: bool
    findings: Findings = field(default_factory=Findings)
    budget: StepBudget = field(default_factory=StepBudget)
    seen: set[object] = field(default_factory=set)
    """The commands as written, however often a loop runs each."""
    jumps: list[State] = field(default_factory=list)
    """The states at each `break` and `continue`."""
    depth: int = 0

    def analyse(self, script: Statement, doubts: Iterable[str], start: State) -> Analysis:
        self.findings.doubts += doubts
        try:
            self.run(script, start)
        except (TooComplexError, RecursionError):
            self.findings.doubts.append(str(TooComplexError()))
        if len(self.seen) > MAX_PARTS:
            self.findings.doubts.insert(0, f"it has more than {MAX_PARTS} parts")
        return self.findings.analysis()

    def run(self, statement: Statement, state: State) -> Outcome:
        self.budget.spend(1 + len(state.variables) // 20)
        match statement:
            case Simple():
                outcomes = [self._simple(statement, each) for each in _in_each_folder(state)]
                return Outcome(
                    merge(*(each.succeeded for each in outcomes)), merge(*(each.failed for each in outcomes))
                )
            case Chain(steps):
                return self._chain(steps, state)
            case Subshell(body):
                self.run(body, state)
            case Branches(bodies, words):
                self._outside_command(words, (), state)
                for body in bodies:
                    state = merge(state, self.run(body, state).either)
            case Redirected(body, redirects):
                self._outside_command((), redirects, state)
                state = merge(state, self.run(body, state).either)
            case Loop():
                state = self._loop(statement, state)
        return Outcome.always(state)

    def _chain(self, steps: Sequence[tuple[str, Statement]], state: State) -> Outcome:
        last = Outcome.always(state)
        for joiner, step in steps:
            if joiner == "&&":
                this = self.run(step, last.succeeded)
                last = Outcome(this.succeeded, merge(last.failed, this.failed))
            elif joiner == "||":
                this = self.run(step, last.failed)
                last = Outcome(merge(last.succeeded, this.succeeded), this.failed)
            else:
                last = self.run(step, last.either)
        return last

    def _loop(self, loop: Loop, state: State) -> State:
        values = self._loop_values(loop, state)
        if loop.variable and values is not None and len(values) <= MAX_ROUNDS:
            ends = [state]
            for value in values or [None]:
                ends.append(self._round(loop.body, ends[-1].setting({loop.variable: value})))
            return merge(*ends)
        unknown = {loop.variable: None} if loop.variable else {}
        while (after := merge(state, self._round(loop.body, state.setting(unknown)))) != state:
            state = after
        return state

    def _round(self, body: Statement, state: State) -> State:
        first_jump = len(self.jumps)
        return merge(self.run(body, state).either, *self.jumps[first_jump:])

    def _loop_values(self, loop: Loop, state: State) -> Sequence[str | None] | None:
        if loop.variable is None:
            return None
        self._outside_command(loop.words, (), state)
        if not variables.is_local(loop.variable):
            self._note_opaque(f"for {loop.variable} in …")
        lists = []
        for each in _in_each_folder(state):
            arguments = [argument for word in loop.words for argument in self._expander(each).arguments(word)]
            try:
                globs = all_values([argument for argument in arguments if argument.is_glob])
                if globs is None:
                    raise NotReadOnlyError
                self._place(each).note_reading(Reading(globs))
            except NotReadOnlyError:
                self._note_opaque(f"for {loop.variable} in {' '.join(word.written for word in loop.words)}")
            lists.append(all_values(arguments))
        return lists[0] if all(each == lists[0] for each in lists) else None

    def _outside_command(self, words: Sequence[Word], redirects: Sequence[Redirect], state: State) -> None:
        """The words and redirects of a compound command."""
        for each in _in_each_folder(state):
            for word in self._prepare(words, redirects, each):
                self._note_opaque(word.written)

    def _note_opaque(self, text: str) -> None:
        self.findings.parts.append(Part(text, (text,), plain=None, read_only=False))

    def _prepare(self, words: Sequence[Word], redirects: Sequence[Redirect], state: State) -> list[Word]:
        """Follow substitutions and note redirects. Return the words that could show a secret of the environment."""
        words = [*words, *(redirect.target for redirect in redirects)]
        for piece in (piece for word in words for piece in word.pieces):
            if isinstance(piece, Computed) and piece.script:
                self.run(piece.script, state)
        for redirect in redirects:
            self._place(state).note_redirect(redirect, self._expander(state))
        return list(filter(self._expander(state).shows_environment, words))

    def _simple(self, command: Simple, state: State) -> Outcome:
        self.seen.add(command if self.depth == 0 else command.written)
        secrets = self._prepare(command.words, command.redirects, state)
        expander = self._expander(state)
        arguments = [argument for word in command.words for argument in expander.arguments(word)]
        assignments, so_far = [], state
        for name, word in command.assignments:
            secrets += self._prepare([word], (), so_far)
            value = self._expander(so_far).value(word)
            assignments.append(
                Argument(f"{name}={word.written}", None) if value is None else literal(f"{name}={value}")
            )
            so_far = so_far.setting({name: value})
        return self._invoke(command.written, Layer(assignments, arguments), command.redirects, state, not secrets)

    def _invoke(self, text: str, command: Layer, redirects: Sequence[Redirect], state: State, is_open: bool) -> Outcome:
        peeled = peel(command, self.budget)
        judge = Judge(self._place(state), self.root, state.variables.get("HOME"), self.trusts_disk)
        part = judge.part(text, peeled, may_be_read_only=is_open)
        self.findings.parts.append(part)
        outcome = judge.outcome(peeled, part, state, is_redirected=bool(redirects))
        for layer in peeled.layers:
            if layer.name in ("break", "continue"):
                self.jumps.append(state)
            for inner in find.commands(layer.arguments) if layer.name == "find" else ():
                inner_text = " ".join(argument.text for argument in inner)
                self.seen.add(inner_text)
                self._invoke(inner_text, Layer((), inner), (), state, is_open)
            if script := script_of(layer.name, layer.arguments[1:]):
                self.findings.doubts += filter(None, [script.doubt])
                fed = [self._fed_text(each, state) for each in redirects if each.operator.startswith("<<")]
                after = self._nested("\n".join(fed) if script.text is None else script.text, layer, state)
                outcome = Outcome.always(merge(state, after)) if layer.name in ("eval", "trap") else outcome
        return outcome

    def _fed_text(self, redirect: Redirect, state: State) -> str:
        return self._expander(state).value(redirect.target) or redirect.target.written

    def _nested(self, source: str, runner: Layer, state: State) -> State:
        if self.depth >= MAX_DEPTH:
            raise TooComplexError
        script, doubts = parse(source, self.budget)
        self.findings.doubts += doubts
        if runner.name != "eval":  # Another shell has only what was exported, and a trap runs at any later time.
            state = state.forgetting_variables()
        self.depth += 1
        after = self.run(script, state).either
        self.depth -= 1
        return after

    def _place(self, state: State) -> Place:
        return Place(state.folders[0], self.findings, self.budget)

    def _expander(self, state: State) -> Expander:
        return Expander(state.folders[0], state.variables, self.budget, self.findings.doubts)


def _in_each_folder(state: State) -> list[State]:
    return [replace(state, folders=(folder,)) for folder in state.folders]
