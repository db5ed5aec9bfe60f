"""`/diff`: what the chat's agents have changed."""

from collections.abc import Iterator
from pathlib import Path

import trio
from rich.text import Text

from orchestrate.analysis.delivery import Delivery
from orchestrate.cli.chat.execution import ChatExecution
from orchestrate.cli.output.diffs import coloured_patch, diff_lines
from orchestrate.cli.output.terminal import plain
from orchestrate.control.rewind import name_of
from orchestrate.runs.advice import with_store_flag
from orchestrate.text import plural
from orchestrate.tools.checkpoints.journal import Changed, Content, Journal, by_file, changes_in, look_at
from orchestrate.tools.diffs import diff_of

_MOST_LINES = 2000
_LINES_PER_FILE, _WIDTH, _CHARACTERS_PER_FILE = 500, 500, 50_000
_LARGEST_FILE = 2_000_000


async def show(execution: ChatExecution, _arguments: str) -> None:
    store, record = execution.store, await execution.store.record.read()
    await store.recorder(record.directory).catch_up()
    firsts = [history[0] for history in by_file(changes_in(await store.journal.entries()))]
    lines = await trio.to_thread.run_sync(lambda: list(_files(store.journal, firsts, Path(record.directory))))
    execution.view.tell(*lines or [plain("No file of yours differs from before this chat's agents changed it.", "dim")])
    if record.branch and record.tip != record.base:
        result = await (await Delivery.of(store, execution.directory)).result()
        landed = coloured_patch(await result.patch(to_read=True))
        execution.view.tell(plain(f"Landed on {result.branch.name}:", "bold"), *landed[:_MOST_LINES])
        if len(landed) > _MOST_LINES:
            execution.view.tell(with_store_flag(f"There is more: orchestrate diff {store.id}"), style="yellow")


def _files(journal: Journal, firsts: list[Changed], root: Path) -> Iterator[Text]:
    """Each file as it is now, against how it was before its first change. It blocks."""
    room = _MOST_LINES
    for number, first in enumerate(firsts):
        if room <= 0:
            yield plain(f"… and up to {plural(len(firsts) - number, 'more file')}", "yellow")
            return
        version, content = look_at(first.file)
        if version == first.before or all(each.is_folder for each in (version, first.before) if each):
            continue
        old = _text(journal.copy_of(first.before)) if first.before else ""
        new = _text(content) if version else ""
        state = "new" if not first.before else "deleted" if not version else "changed"
        if old is None or new is None:
            state, body = f"{state}; binary, or too large to show", []
        else:
            diff = diff_of(old, new)
            state += f", +{diff.count('+'):,} -{diff.count('-'):,}"
            body = diff_lines(diff.text(_LINES_PER_FILE, _WIDTH, _CHARACTERS_PER_FILE))
        yield from (plain(name_of(first.file, root), "bold") + plain(f"  {state}", "dim"), *body)
        room -= 1 + len(body)


def _text(content: Content | None) -> str | None:
    if content and isinstance(data := content.data, bytes) and len(data) <= _LARGEST_FILE and b"\0" not in data:
        return data.decode(errors="replace")
    return None
