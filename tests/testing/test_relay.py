import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from orchestrate.testing import ScriptedServer
from orchestrate.testing.relay import Relay
from tests.support.user import eventually, finish


def text_of(path):
    eventually(path.exists)
    return path.read_text()


@pytest.mark.slow
def test_a_player_answers_a_job_through_files(user, tmp_path):
    folder = tmp_path / "relay"
    job = user.spawn("exec", "Look around", "--json", script=Relay(folder))

    first = text_of(folder / "0001-main.request.txt")
    assert all(part in first for part in ("=== System prompt ===", "=== Tool Read ===", "Look around"))
    reply = json.dumps({"calls": [{"name": "Read", "input": {"file_path": "README.md"}}]})
    (folder / "0001-main.reply.json").write_text(reply[:20])
    assert "0001-main.reply.json cannot be used" in text_of(folder / "0001-main.error.txt")
    (folder / "0001-main.reply.json").write_text('{"txet": "Hello"}')
    eventually(lambda: "txet" in text_of(folder / "0001-main.error.txt"))
    (folder / "0001-main.reply.json").write_text(reply, "utf-8-sig")

    second = text_of(folder / "0002-main.request.txt")
    assert "--- Result of call 1, Read ---" in second
    assert not any(part in second for part in ("System prompt", "=== Tool", "Look around"))
    (folder / "0002-main.reply.json").write_text('{"text": "Two\nlines."}')

    result = finish(job).json
    assert result["result"] == "Two\nlines."
    assert result["total_cost_usd"] == pytest.approx(user.server.bill)
    assert not list(folder.glob("*.error.txt"))


def test_pings_keep_a_client_waiting_and_a_retry_is_asked_and_billed_once(tmp_path):
    question = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}
    with (
        ScriptedServer(Relay(tmp_path)) as server,
        anthropic.Anthropic(base_url=server.url, api_key=server.api_key) as client,
        ThreadPoolExecutor() as pool,
    ):
        with client.messages.with_streaming_response.create(**question, stream=True) as abandoned:
            assert next(abandoned.iter_lines()) == "event: ping"
        retry = pool.submit(client.messages.create, **question)
        eventually(lambda: len(server.requests) == 2)
        (tmp_path / "0001-unnamed.reply.json").write_text('{"text": "Hi."}')

        assert retry.result().content[-1].text == "Hi."
        assert [path.name for path in tmp_path.glob("*.request.txt")] == ["0001-unnamed.request.txt"]
        assert [bool(request.usage) for request in server.requests] == [False, True]


@pytest.mark.slow
def test_the_command_says_how_to_reach_it_and_what_it_cost(tmp_path):
    command = [sys.executable, "-m", "orchestrate.testing.relay", tmp_path / "new"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as relay:
        greeting = relay.stdout.readline()
        relay.terminate()
        assert relay.communicate()[0] == "Replies: 0. Cost: $0.0000.\n"
    assert f"ANTHROPIC_BASE_URL={greeting.split()[2].rstrip('.')}\n" in (tmp_path / "new/env").read_text()
