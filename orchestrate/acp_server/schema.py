"""The methods of ACP that we answer and never call."""

from orchestrate.acp.rpc import Method
from orchestrate.acp.schema import Empty, Wire


class ListRequest(Wire, frozen=True):
    cwd: str | None = None


class SessionInfo(Wire, frozen=True):
    session_id: str
    cwd: str
    title: str
    updated_at: str


class ListResponse(Wire, frozen=True):
    sessions: list[SessionInfo]


class CloseRequest(Wire, frozen=True):
    session_id: str


LIST_SESSIONS = Method("session/list", ListRequest, ListResponse)
CLOSE_SESSION = Method("session/close", CloseRequest, Empty)
