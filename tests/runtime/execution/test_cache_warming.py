"""Agents that start together write their shared prefix to the prompt cache once."""

import math
from contextlib import suppress

import msgspec
import pytest
import trio

from orchestrate.models.catalogue import Catalogue, ModelFacts
from orchestrate.models.messages import Request
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.runtime.execution.cache_warming import CacheWarmer
from orchestrate.testing import Reply
from tests.support.scripts import task_of, write
from tests.support.sizes import only_in_full

CATALOGUE = Catalogue.load({"cached": ModelFacts(1, 1), "undiscounted": ModelFacts(1, 1, cache_read=1)})


class Service:
    """A reply begins after 1 s and ends after 30. The first can be made to fail, or to hang."""

    def __init__(self, first):
        self.first, self.arrivals = first, []

    async def stream(self, _request, progress):
        self.arrivals.append(round(trio.current_time()))
        trouble = self.first if len(self.arrivals) == 1 else None
        await trio.sleep(math.inf if trouble == "hangs" else 1)
        if trouble == "fails":
            raise ModelError(Fault.OVERLOADED, "Overloaded")
        progress.on_begin()
        await trio.sleep(29)


@pytest.mark.parametrize(
    ("first", "model", "prompts", "arrivals"),
    [
        (None, "cached", ["a" * 3000] * 3, [0, 1, 1]),
        ("fails", "cached", ["a" * 3000] * 3, [0, 1, 2]),
        ("hangs", "cached", ["a" * 3000] * 3, [0, 10, 10]),
        (None, "cached", ["a" * 3000, "b" * 3000, "a" * 3000], [0, 0, 1]),
        (None, "cached", ["too short to be cached"] * 3, [0, 0, 0]),
        (None, "undiscounted", ["a" * 3000] * 3, [0, 0, 0]),
        (None, "unpriced", ["a" * 3000] * 3, [0, 0, 0]),
    ],
)
async def test_a_request_waits_only_while_another_may_fill_the_cache_for_it(
    tmp_path, autojump_clock, first, model, prompts, arrivals
):
    service, turns = Service(first), {}
    assert autojump_clock.current_time() == 0

    async def ask(prompt):
        warmer = CacheWarmer(service, CATALOGUE, tmp_path, turns, patience=10)
        with trio.move_on_after(50), suppress(ModelError):
            await warmer.stream(Request(model, [prompt], msgspec.Raw(b"[]"), [], 1), Progress(print))

    for _ in ("cold", "warm"):
        async with trio.open_nursery() as nursery:
            for prompt in prompts:
                nursery.start_soon(ask, prompt)

    assert service.arrivals[:3] == arrivals
    assert len(set(service.arrivals[3:])) == 1


@pytest.mark.parametrize("backend", ["task", pytest.param("process", marks=only_in_full)])
def test_teammates_write_their_prefix_once(user, backend):
    def script(request):
        return "Done." if request.turn else Reply("", write(task_of(request)), delay=0.3)

    user.run(["a", "b"], "--backend", backend, "--cache-wait", 60, script=script)

    assert sum(not request.usage["cache_read_input_tokens"] for request in user.requests()) == 1
