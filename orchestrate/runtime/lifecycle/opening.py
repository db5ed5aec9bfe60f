"""Making a run in the store, or opening a stored one again, as the one process that drives it."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from msgspec.structs import replace

from orchestrate.config.home import prepare_home
from orchestrate.config.names import MAIN, RUNTIME
from orchestrate.config.options import Options
from orchestrate.errors import UsageError
from orchestrate.events import Warned
from orchestrate.mailbox.mail import Clear, Mail, Message, SetEffort, SetMode, SetModel, as_typed
from orchestrate.runs.full_disk import free_what_a_kill_left
from orchestrate.runs.home import ID_BYTES, Home
from orchestrate.runs.location import first_driver_location, settle_in
from orchestrate.runs.record import FORMAT_VERSION, RunKind, RunRecord
from orchestrate.runs.relocation import Project
from orchestrate.runs.repair.repair import repair
from orchestrate.runs.repair.worktrees import Worktrees
from orchestrate.runs.storage import holds_run
from orchestrate.runs.store import RunStore
from orchestrate.runs.store_failure import StoppedByStoreError, stopping_on_store_failure
from orchestrate.runs.takeover import driving
from orchestrate.store.files import StoreError, finish_discarding, is_nearly_full, remove_tree, writing
from orchestrate.text import one_line, well_formed

_SIGNS_OF_WORK = ("repo.git", "transcripts")
Fill = Callable[[RunStore], Awaitable[None]]


@asynccontextmanager
async def new_run(
    home: Home, kind: RunKind, prompt: str | None, options: Options, directory: Path, fill: Fill, *, can_ask: bool
) -> AsyncIterator[RunStore]:
    """The run counts as alive inside the block. One that a `UsageError` ends never started, and is removed.

    Its record is written after what `fill` writes, so a run that can be found is whole.
    """
    prepare_home(home.path)
    project = await Project.around(directory)
    record = RunRecord(
        format=FORMAT_VERSION,
        id=secrets.token_hex(ID_BYTES),
        kind=kind,
        prompt=prompt,
        options=options,
        has_old_defaults=False,
        directory=str(directory),
        project=str(project.path),
        location=project.location,
        can_ask=can_ask,
    )
    if well_formed(record.directory + str(home.path)) != record.directory + str(home.path):
        raise UsageError(f"The path {directory} or {home.path} is not valid UTF-8. Rename it.")
    await home.connect()
    folder = home.runs / record.id
    with writing(folder):
        folder.mkdir(mode=0o700)
    store, is_findable = None, False
    try:
        store = RunStore(folder, record, home.storage(options.lease))
        store.make_folder()
        async with driving(store):
            driven_from = await first_driver_location(store, directory) if store.postgres else None
            store.record = store.namespace.document("run", replace(record, driven_from=driven_from))
            await fill(store)
            await store.amend_record()
            is_findable = True
            async with _removed_if_blank(home, store), stopping_on_store_failure(store):
                yield store
    except (UsageError, StoreError) as error:
        if isinstance(error, StoreError) and (is_findable if home.store_url else _has_work(folder)):
            raise
        await _remove(home, folder, store)
        if isinstance(error, StoppedByStoreError):  # There is nothing to resume: even its plan may be unwritten.
            raise StoreError(str(error.__cause__)) from error
        raise


@asynccontextmanager
async def reopen_run(home: Home, record: RunRecord, kind: RunKind, *, can_ask: bool) -> AsyncIterator[RunStore]:
    """The run counts as alive again inside the block, with the options and paths of `record`.

    Any damaged file is repaired. A `UsageError` puts its options and its state back as they were.
    """

    prepare_home(home.path)
    options = record.options
    store = RunStore(home.runs / record.id, record, home.storage(options.lease))
    store.make_folder()
    async with driving(store), _with_room(store, record), stopping_on_store_failure(store):
        if store.postgres:
            await settle_in(store, record)
        await repair(store, options.hard_budget)
        before = await store.record.read()
        for name in (RUNTIME, *(await store.roster.read()).members):  # It was meant for an earlier execution.
            control = [mail for mail in await store.mailbox.unread(name) if mail.is_control]
            if stale := [mail for mail in control if not (kind == "chat" and _still_holds(mail, before, options))]:
                await _drop(store, name, stale)
        await store.amend_record(
            kind=kind,
            options=options,
            can_ask=can_ask,
            state="running",
            reason=None,
            cause=None,
            ended_at=None,
            ending=None,
        )
        try:
            yield store
        except UsageError:
            with trio.CancelScope(shield=True):
                await store.record.update(lambda _: before)
            raise


@asynccontextmanager
async def _removed_if_blank(home: Home, store: RunStore) -> AsyncIterator[None]:
    is_chat = (await store.record.read()).kind == "chat"
    try:
        yield
    finally:
        with trio.CancelScope(shield=True), suppress(StoreError):
            if is_chat and await _is_blank(store):
                await _remove(home, store.folder, store)


async def _remove(home: Home, folder: Path, store: RunStore | None) -> None:
    with trio.CancelScope(shield=True):
        if store and store.postgres:
            store.patience.hurry()
            with suppress(StoreError):  # It must not hide why the run could not start.
                await store.postgres.remove()
        await trio.to_thread.run_sync(lambda: remove_tree(folder, within=home.runs))


@asynccontextmanager
async def _with_room(store: RunStore, record: RunRecord) -> AsyncIterator[None]:

    await trio.to_thread.run_sync(finish_discarding, store.folder)
    if is_nearly_full(store.folder) and (worktrees := await Worktrees.of(store, record)):
        await free_what_a_kill_left(store, worktrees.repository)
    yield


async def _is_blank(chat: RunStore) -> bool:
    """If the user spoke but left before the model heard, the chat gets its first words here."""
    record, unread = await chat.record.read(), await chat.mailbox.unread(MAIN)
    if not record.prompt and (said := [mail.body.text for mail in unread if isinstance(mail.body, Message)]):
        record = await chat.amend_record(prompt=said[0][:4000])
    return not record.prompt


async def _drop(store: RunStore, name: str, controls: list[Mail]) -> None:
    for typed in filter(None, (as_typed(mail.body) for mail in controls)):
        await store.events.append(Warned(f"The chat ended before this was done, so it is dropped: {one_line(typed)}"))
    await store.mailbox.acknowledge(name, [mail.id for mail in controls])


def _still_holds(control: Mail, before: RunRecord, options: Options) -> bool:
    """Messages that wait behind it count on it. But an option that is given anew is the user's later word."""
    match control.body:
        case SetMode():
            return options.permission_mode == before.options.permission_mode
        case SetModel():
            return options.model == before.options.model
        case SetEffort():
            return options.effort == before.options.effort
    return isinstance(control.body, Clear)


def _has_work(folder: Path) -> bool:
    return holds_run(folder) and any((folder / name).exists() for name in _SIGNS_OF_WORK)
