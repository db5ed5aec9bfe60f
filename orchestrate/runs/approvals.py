"""Questions for the user. Each is mail to the runtime, so any host can ask it and any terminal answer it."""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace

from orchestrate.concurrency import race
from orchestrate.config.names import RUNTIME, USER
from orchestrate.config.project_settings import add_project_settings
from orchestrate.errors import UsageError
from orchestrate.mailbox.blocks import Block
from orchestrate.mailbox.mail import Mail, PermissionAnswer, PermissionRequest
from orchestrate.mailbox.questions import Question
from orchestrate.policy.path_patterns import Anchors
from orchestrate.policy.rules import parse_rule
from orchestrate.runs.store import RunStore
from orchestrate.text import one_line

_RECHECK_SECONDS = 0.5


@dataclass(frozen=True)
class Answer:
    allowed: bool
    always: bool = False
    """For all that the request suggests and for every agent, until the execution ends. A block is saved as well."""
    for_run: bool = False
    """Like `always`, but nothing is saved."""
    reason: str = ""
    answers: tuple[str, ...] = ()
    """One for each of the request's `questions`: the chosen labels, or the user's own words."""


AskUser = Callable[[str, PermissionRequest], Awaitable[Answer]]


class Pending(msgspec.Struct, frozen=True):
    id: str
    agent: str
    tool: str
    detail: str
    reason: str
    always: tuple[str, ...]
    """The rules that answering "always" would add."""
    preview: str
    """For a change to a file, a diff."""
    questions: tuple[Question, ...] = ()
    """Those of `AskUserQuestion`."""
    block: Block | None = None
    """What the sandbox has kept from the command in `detail`."""
    may_last: bool = False
    """Whether the `block` can be allowed for the run, or always."""


def as_pending(agent: str, request: PermissionRequest, question_id: str = "") -> Pending:
    shown = (request.tool, request.detail, request.reason, request.suggestions, request.preview, request.questions)
    return Pending(question_id, agent, *shown, request.block, request.may_last)


def short_id(call_id: str) -> str:
    return hashlib.sha256(call_id.encode()).hexdigest()[:6]


async def ask(store: RunStore, agent: str, question_id: str, request: PermissionRequest) -> PermissionAnswer:
    """A question whose asker is cancelled is taken back."""

    def answers(mail: Mail) -> bool:
        return isinstance(mail.body, PermissionAnswer) and mail.body.request_id == question_id

    await store.post(agent, RUNTIME, question_id, request)
    try:
        mail, *_ = await store.mailbox.wait(agent, answers)
        await store.mailbox.acknowledge(agent, [mail.id])
    finally:
        with trio.move_on_after(2, shield=True):
            await store.mailbox.acknowledge(RUNTIME, [question_id])
    assert isinstance(mail.body, PermissionAnswer)
    return mail.body


async def pending(store: RunStore) -> list[Pending]:
    return [
        as_pending(mail.sender, body, mail.id)
        for mail in await store.mailbox.unread(RUNTIME)
        if isinstance(body := mail.body, PermissionRequest)
    ]


async def choose(store: RunStore, wanted: str | None) -> Pending:
    """The one open question that has this id or is from this agent."""
    questions = await pending(store) if await store.presence(RUNTIME).is_held() else []
    if not questions:
        raise UsageError(f"Run {store.id} has no open question.")
    fitting = [each for each in questions if wanted is None or wanted.lower() in (each.id, each.agent.lower())]
    if len(fitting) == 1:
        return fitting[0]
    lines = [f"  {each.id}  {each.agent}: {each.tool} {one_line(each.detail)}" for each in questions]
    raise UsageError("\n".join(["Give the id of the question that you mean:", *lines]))


async def answer(store: RunStore, question: Pending, given: Answer) -> None:
    answered = [question]
    lasts = given.allowed and (given.always or given.for_run)
    if lasts and question.block and question.may_last:
        await _allow(store, question.block, saves=given.always)
        answered += [each for each in await pending(store) if each.block == question.block]
    elif lasts and question.always:
        nowhere = Anchors(*[Path("/")] * 4)  # The paths in suggestions are absolute.
        rules = []
        for text in question.always:
            with suppress(UsageError):  # An odd path or command is asked about again.
                rules.append(parse_rule(text, "allow", 'your answer "always"', nowhere))
        grants = await store.grants.update(lambda old: replace(old, rules=(*old.rules, *rules)))
        granted = {rule.text for rule in grants.rules}
        answered += [each for each in await pending(store) if each.always and granted.issuperset(each.always)]
    for each in dict.fromkeys(answered):
        body = PermissionAnswer(each.id, given.allowed, given.reason, given.answers)
        await store.post(USER, each.agent, f"answer/{each.id}", body)
        await store.mailbox.acknowledge(RUNTIME, [each.id])


async def _allow(store: RunStore, block: Block, *, saves: bool) -> None:
    """It is saved first: after a kill in between, the resumed run reads it from the settings."""
    if saves:
        await add_project_settings(store.home_path, Path((await store.policy.read()).project), block.settings)
    await store.grants.update(lambda old: replace(old, allowed=tuple(dict.fromkeys((*old.allowed, block)))))


async def answer_questions(store: RunStore, ask_user: AskUser) -> None:
    """One question at a time, whichever agent it comes from. The others work on meanwhile."""

    async def answered_elsewhere(question: Pending) -> Answer | None:
        while question in await pending(store):  # noqa: ASYNC110 (only while a person is being waited for)
            await trio.sleep(_RECHECK_SECONDS)
        return None

    while True:
        await store.mailbox.wait(RUNTIME, lambda mail: isinstance(mail.body, PermissionRequest))
        for question in (await pending(store))[:1]:
            shown = (question.tool, question.detail, question.reason, question.always, question.preview)
            request = PermissionRequest(*shown, question.questions, question.block, question.may_last)
            if given := await race(partial(ask_user, question.agent, request), partial(answered_elsewhere, question)):
                await answer(store, question, given)
