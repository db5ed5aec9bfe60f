import anthropic
import pytest

from orchestrate.testing import ScriptedServer


@pytest.fixture
def server():
    with ScriptedServer(lambda request: "Done.") as server:
        yield server


@pytest.fixture
def client(server):
    with anthropic.Anthropic(base_url=server.url, api_key=server.api_key, max_retries=0) as client:
        yield client
