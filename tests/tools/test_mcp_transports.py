"""Our client against a server that is built on the official package, over loopback HTTP."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from orchestrate.concurrency import in_background
from orchestrate.tools.mcp.connection import Connection, Elicited, Setting
from orchestrate.tools.mcp.reading import read_servers
from orchestrate.tools.mcp.server import McpError
from tests.support.sizes import IS_FULL

GREETING = (["Hello, Who is there?"], False)


@contextmanager
def serving(port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        program, port = Path(__file__).parents[1] / "support/mcp_web_server.py", listener.getsockname()[1]
        process = subprocess.Popen(
            [sys.executable, "-P", program, str(listener.fileno())], pass_fds=[listener.fileno()]
        )
    try:
        yield port
    finally:
        process.kill()
        process.wait()


async def ignore(_):
    pass


def connection(transport, port, token, folder):
    entry = {
        "type": transport,
        "url": f"http://127.0.0.1:${{P}}/{transport}",
        "headers": {"Authorization": "Bearer ${T}"},
    }
    setting = Setting(folder, {}, {"P": str(port), "T": token}, folder / "log", "1", 60, 60, ignore, ignore)
    return Connection(read_servers({"s": entry}, "file").servers[0], setting)


async def greet(server):
    async def answer(asked):
        return Elicited("accept", {"name": asked.message})

    return await server.request(lambda session: session.call_tool("greet", {}), answer)


async def test_a_remote_server_takes_a_token_asks_a_question_and_is_found_again(tmp_path):
    async with in_background() as nursery:
        with serving() as port:
            let_in, refused = (
                [connection(t, port, key, tmp_path) for t in ("http", "sse")] for key in ("s3cret", "no")
            )
            for each in (*let_in, *refused):
                nursery.start_soon(each.keep)
                await each.settled()
            assert all("refused access (401)" in each.problem for each in refused)
            assert [await greet(each) for each in let_in] == [GREETING] * 2
        for each in let_in:
            with pytest.raises(McpError):
                await greet(each)
        if IS_FULL:
            with serving(port):
                assert [await greet(each) for each in let_in] == [GREETING] * 2
