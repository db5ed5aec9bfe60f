import pytest

from orchestrate.agents.history import encode
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.endpoints import Endpoint
from orchestrate.models.messages import Message, Request, Text
from orchestrate.models.provider import Progress
from orchestrate.models.providers.switchboard import Switchboard
from tests.support.dialects import Canned, Front


@pytest.fixture
def front(scripted):
    with Front("openai", scripted) as front:
        yield front


@pytest.fixture
async def ask(front, scripted):
    """The providers `openai` and `responses` are both the front, which gives `answers` and then follows the script."""

    async def ask(answers, *messages, model="openai:some-model", tools=(), system=(), streams=True):
        front.canned += [each if isinstance(each, Canned) else Canned(each) for each in answers]
        messages = [encode(each) for each in messages or [Message("user", (Text("Hello"),))]]
        request = Request(model, system, encode(tools), messages, 100, thinks=True, streams=streams)
        return await switchboard.stream(request, Progress(lambda _: None))

    named = {"responses": Endpoint("openai", front.url, "OPENAI_API_KEY", "responses")}
    catalogue = Catalogue.load({}).serving("anthropic", "sonnet", named)
    async with Switchboard(catalogue, front.environment | scripted.environment, None, 30) as switchboard:
        yield ask
