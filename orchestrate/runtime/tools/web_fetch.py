"""The WebFetch tool. A page's text is kept in a file, which is the run's cache and lets the model read on."""

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import trio
from msgspec import Meta

from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import defused, from_web
from orchestrate.models.messages import Content, Image, Text
from orchestrate.models.provider import ModelError
from orchestrate.runtime.execution.side_request import ask_cheaply
from orchestrate.store.files import write_atomically
from orchestrate.text import packaged_text, plural
from orchestrate.tools.contract import WORKING_AGENTS, AnyTool, Arguments, Call, Tool, ToolError
from orchestrate.tools.pictures import is_picture, picture_of
from orchestrate.tools.web.url import Url

_MOST_SECONDS = 60
_FRESH_SECONDS = 15 * 60
_SHORT_CHARACTERS = 20_000
_FOLDER = "+web"
"""Beside the agents' outputs. No agent can have this name."""


class WebFetchArguments(Arguments, kw_only=True):
    url: str
    prompt: Annotated[str, Meta(description="What you want from the page")]


@dataclass(frozen=True)
class _Page:
    url: str
    """After redirects."""
    text: str
    age: float = 0.0


def fetch_tool(agent: Agent, outputs: Path, environment: Mapping[str, str]) -> AnyTool:
    return Tool(
        name="WebFetch",
        offered_to=(*WORKING_AGENTS, "lead"),
        description=packaged_text(__package__, "web_fetch.md"),
        arguments=WebFetchArguments,
        run=partial(_run, agent, outputs / _FOLDER, environment),
        access=lambda arguments, _: [Url.parse(arguments.url).access],
        summary=lambda arguments: arguments.url,
        read_only=True,
        deferred=True,
    )


async def _run(
    agent: Agent, folder: Path, environment: Mapping[str, str], arguments: WebFetchArguments, _call: Call
) -> Content:
    url = Url.parse(arguments.url)
    file = folder / f"{hashlib.sha256(str(url).encode()).hexdigest()[:32]}.md"
    try:
        with trio.fail_after(_MOST_SECONDS):
            found = await trio.to_thread.run_sync(_recall, file) or await _fetch(agent, environment, url, file)
    except trio.TooSlowError:
        raise ToolError(f"{url} took over {_MOST_SECONDS} s.") from None
    except ToolError as error:  # It may quote the server.
        raise ToolError(defused(str(error))) from error
    if isinstance(found, Url):
        return f"{url} redirects to another site, which was not fetched. If you want it, call WebFetch with:\n{found}"
    if isinstance(found, Image):
        return Text(from_web(f"An image at {url}.", found.placeholder)), found
    return await _shown(found, arguments.prompt, file, agent)


async def _fetch(agent: Agent, environment: Mapping[str, str], url: Url, file: Path) -> _Page | Image | Url:
    from orchestrate.tools.web.download import download
    from orchestrate.tools.web.markup import text_of

    found = await download(url, agent.toolbox.gate.permissions.domains(), environment)
    if isinstance(found, Url):
        return found
    if is_picture(found.body):
        return (await trio.to_thread.run_sync(picture_of, found.body, str(url), abandon_on_cancel=True))[0]
    page = _Page(str(found.url), defused(await trio.to_thread.run_sync(text_of, found, abandon_on_cancel=True)))
    await trio.to_thread.run_sync(_keep, page, file)
    return page


def _keep(page: _Page, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, f"{page.url}\n{page.text}".encode(), durable=False)


def _recall(file: Path) -> _Page | None:
    with suppress(OSError, ValueError):
        if 0 <= (age := time.time() - file.stat().st_mtime) < _FRESH_SECONDS:
            url, text = file.read_bytes().decode().split("\n", 1)
            return _Page(url, text, age)
    return None


async def _shown(page: _Page, prompt: str, file: Path, agent: Agent) -> str:
    window = agent.compactor.window
    source = page.url + (f", as it was {plural(round(page.age), 'second')} ago" if page.age else "")
    if len(page.text) <= (short := window.scaled(_SHORT_CHARACTERS)):
        return from_web(f"The page at {source}.", page.text or "(It has no text. It may need JavaScript.)")
    head = page.text[: window.message_characters]
    rest = f"All {len(page.text):,} characters of its text are in {file}."
    try:
        reply = await ask_cheaply(agent, packaged_text(__package__, "web_reader.md"), {"page": head, "request": prompt})
    except ModelError as error:
        problem = str(error)
    else:
        if reply.text and reply.stop_reason != "refusal":
            part = "" if head == page.text else f"the first {len(head):,} characters of "
            return from_web(f"What a model took, for your prompt, from {part}the page at {source}. {rest}", reply.text)
        problem = "The model gave no answer."
    return from_web(f"The start of the page at {source}. {rest} Your prompt was not applied. {problem}", head[:short])
