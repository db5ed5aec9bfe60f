"""An MCP server on the official package, over streamable HTTP and SSE. Its argument is a listening socket."""

import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel
from starlette.responses import Response

server = MCPServer("greeter")


class Name(BaseModel):
    name: str


def ask_name() -> Elicit[Name]:
    return Elicit("Who is there?", Name)


@server.tool()
async def greet(who: Annotated[Name, Resolve(ask_name)]) -> str:
    return f"Hello, {who.name}"


over_http, over_sse = server.streamable_http_app(streamable_http_path="/http"), server.sse_app()


async def application(scope, receive, send):
    if scope["type"] == "http" and (b"authorization", b"Bearer s3cret") not in scope["headers"]:
        await Response(status_code=401)(scope, receive, send)
    else:
        await (over_http if scope.get("path", "/http") == "/http" else over_sse)(scope, receive, send)


uvicorn.Server(uvicorn.Config(application, log_level="critical", ws="none")).run(
    [socket.socket(fileno=int(sys.argv[1]))]
)
