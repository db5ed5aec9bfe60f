"""Answers the editor's requests. Each of its sessions is a chat, and has that run's id."""

import os
import signal
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import trio

from orchestrate import __version__
from orchestrate.acp import schema
from orchestrate.acp.rpc import INTERNAL_ERROR, INVALID_PARAMS, Connection, Handlers, RpcError
from orchestrate.acp_server.schema import (
    CLOSE_SESSION,
    LIST_SESSIONS,
    CloseRequest,
    ListRequest,
    ListResponse,
    SessionInfo,
)
from orchestrate.acp_server.session import Session
from orchestrate.analysis.chats import conversations
from orchestrate.concurrency import race, task_group
from orchestrate.config.options import Chosen
from orchestrate.errors import OrchestrateError, UsageError
from orchestrate.runs.home import Home
from orchestrate.text import well_formed

_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities={"image": True, "embeddedContext": True},
    mcp_capabilities={"http": True, "sse": True},
    session_capabilities={"list": {}, "resume": {}, "close": {}},
)


async def serve_stdio(environment: Mapping[str, str], options: Chosen) -> None:
    """Until the editor closes its end, or sends a signal. Its chats are then left, and can be loaded again."""
    incoming, outgoing = _take_stdio()
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with incoming, outgoing, task_group() as chats:
            server = Server(incoming, outgoing, environment, options, chats)
            await race(server.connection.serve, partial(anext, signals))
            for session in server.sessions.values():
                chats.start_soon(session.close)


def _take_stdio() -> tuple[trio.lowlevel.FdStream, trio.lowlevel.FdStream]:
    """From here on, whatever we or a child process print goes to stderr, and nothing else can read a request."""
    incoming, outgoing = os.dup(0), os.dup(1)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return trio.lowlevel.FdStream(incoming), trio.lowlevel.FdStream(outgoing)


class Server:
    def __init__(
        self,
        incoming: trio.abc.ReceiveStream,
        outgoing: trio.abc.SendStream,
        environment: Mapping[str, str],
        options: Chosen,
        chats: trio.Nursery,
    ) -> None:
        self._environment, self._options, self._chats = environment, options, chats
        self.sessions: dict[str, Session] = {}
        handlers: Handlers = {
            schema.INITIALIZE: self._initialize,
            schema.NEW_SESSION: self._new,
            schema.LOAD_SESSION: partial(self._load, replays=True),
            schema.RESUME_SESSION: partial(self._load, replays=False),
            schema.SET_MODE: self._set_mode,
            schema.PROMPT: self._prompt,
            schema.CANCEL: self._cancel,
            LIST_SESSIONS: self._list,
            CLOSE_SESSION: self._close,
        }
        self.connection = Connection(
            incoming, outgoing, {method: partial(_answer, handler) for method, handler in handlers.items()}
        )

    async def _initialize(self, _request: schema.InitializeRequest) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            schema.VERSION, _CAPABILITIES, schema.Implementation("orchestrate", __version__)
        )

    async def _new(self, request: schema.NewSessionRequest) -> schema.NewSessionResponse:
        session = await self._open(request.cwd, request.mcp_servers)
        return schema.NewSessionResponse(session.id, await session.attach())

    async def _load(self, request: schema.LoadSessionRequest, *, replays: bool) -> schema.LoadSessionResponse:
        if not request.session_id:
            raise UsageError("The session's id is empty.")
        if earlier := self.sessions.get(request.session_id):
            await earlier.close()  # The editor may name other servers now.
        session = await self._open(request.cwd, request.mcp_servers or [], request.session_id)
        return schema.LoadSessionResponse(await session.attach(replays=replays))

    async def _open(self, cwd: str, servers: list[schema.McpServer], session_id: str = "") -> Session:
        session = Session(
            self.connection, self._chats, _folder(cwd), self._environment, self._options, servers, session_id
        )
        await session.start()
        self.sessions[session.id] = session
        return session

    async def _set_mode(self, request: schema.SetModeRequest) -> schema.Empty:
        await self._session(request.session_id).set_mode(request.mode_id)
        return schema.Empty()

    async def _prompt(self, request: schema.PromptRequest) -> schema.PromptResponse:
        return schema.PromptResponse(await self._session(request.session_id).prompt(request.prompt))

    async def _cancel(self, notification: schema.CancelNotification) -> None:
        for _ in range(2):  # A prompt that came just before has a task that has yet to take its first step.
            await trio.lowlevel.checkpoint()
        await self._session(notification.session_id).cancel()

    async def _list(self, request: ListRequest) -> ListResponse:
        directory = _folder(request.cwd) if request.cwd else Path.cwd()
        sessions = [
            SessionInfo(
                each.id, str(directory), each.first_words, datetime.fromtimestamp(each.active_at, UTC).isoformat()
            )
            for each in await conversations(Home.locate(self._environment), directory)
        ]
        return ListResponse(sessions)

    async def _close(self, request: CloseRequest) -> schema.Empty:
        await self._session(request.session_id).close()
        self.sessions.pop(request.session_id, None)
        return schema.Empty()

    def _session(self, session_id: str) -> Session:
        if session_id not in self.sessions:
            raise UsageError(f"The session {session_id!r} is not open. Load it, or start a new one.")
        return self.sessions[session_id]


async def _answer(handler: Callable[[Any], Awaitable[object]], request: object) -> object:
    try:
        return await handler(request)
    except (OrchestrateError, OSError) as error:
        code = INVALID_PARAMS if isinstance(error, UsageError) else INTERNAL_ERROR
        raise RpcError(code, well_formed(str(error))) from error


def _folder(cwd: str) -> Path:
    if not ((path := Path(cwd)).is_absolute() and path.is_dir()):
        raise UsageError(f"cwd must be the absolute path of a folder, and {cwd!r} is not.")
    return path
