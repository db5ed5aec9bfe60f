from functools import partial

import msgspec
import pytest
import trio

from orchestrate.models.catalogue import Catalogue
from orchestrate.models.errors import classify
from orchestrate.models.messages import Request, Usage
from orchestrate.models.provider import Fault, ModelError
from orchestrate.models.retry import Model
from orchestrate.models.throttle import Throttle
from tests.support.health import HealthInMemory


class Failing:
    """A provider that raises each error in turn, and then answers."""

    def __init__(self, *errors):
        self.errors, self.times, self.models = list(errors), [], []

    async def stream(self, request, _progress):
        self.models.append(request.model)
        self.times.append(trio.current_time())
        if self.errors:
            raise self.errors.pop(0)
        return "reply"


async def ask(provider, throttle=None, fallback=None, **settings):
    async def on_retry(_error, _seconds):
        pass

    model = Model(provider, throttle or Throttle(HealthInMemory(), clock=trio.current_time), fallback, **settings)
    return await model.ask(Request("first", (), msgspec.Raw(), (), 1), print, on_retry)


async def test_retries_back_off_and_end_after_six_hours(autojump_clock):
    provider = Failing(*[ModelError(Fault.OVERLOADED, "Busy.")] * 200)

    with pytest.raises(ModelError):
        await ask(provider)

    assert provider.times[1] <= 0.5 < provider.times[3] - provider.times[2]
    assert 6 * 3600 - 300 <= provider.times[-1] <= 6 * 3600


async def test_however_many_agents_wait_the_user_is_told_four_times_an_hour(autojump_clock):
    throttle, told = Throttle(HealthInMemory(), clock=lambda: 1e9 + trio.current_time()), []

    async def warn(text):
        told.append(text)

    with trio.move_on_after(3600):
        async with trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(partial(ask, Failing(*[classify(503, {}, "m")] * 200), throttle, warn=warn))

    assert len(told) == 4
    assert told[0].startswith("The model service has been failing for 1 min. The work waits for it, for up to 6 hours.")


async def test_one_rate_limit_holds_back_every_agent_for_as_long_as_it_says(autojump_clock):
    throttle, limited, bystander = (
        Throttle(HealthInMemory(), clock=trio.current_time),
        Failing(classify(429, {}, "m", {"retry-after": "20"})),
        Failing(),
    )

    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask, limited, throttle)
        await trio.sleep(1)
        await ask(bystander, throttle)

    assert 20 <= limited.times[1] < 21
    assert 20 <= bystander.times[0] < 21


async def test_lasting_overload_moves_everyone_to_the_fallback_for_a_while(autojump_clock):
    throttle, overload = Throttle(HealthInMemory(), clock=trio.current_time), ModelError(Fault.OVERLOADED, "Busy.")
    unlucky, bystander = Failing(*[overload] * 9), Failing()

    await ask(unlucky, throttle, "second")
    await ask(bystander, throttle, "second")
    await trio.sleep(300)
    await ask(bystander, throttle, "second")

    assert unlucky.models == ["first"] * 3 + ["second"] * 3 + ["first"] * 3 + ["second"]
    assert bystander.models == ["second", "first"]


@pytest.mark.parametrize(
    ("on_worker", "answers", "gives_up_early"),
    [(False, 1, False), (False, 99, False), (True, 1, False), (True, 99, True)],
)
async def test_only_a_worker_gives_up_early_and_only_while_others_get_answers(
    autojump_clock, on_worker, answers, gives_up_early
):
    throttle = Throttle(HealthInMemory(), clock=trio.current_time)

    async def bystander():
        for _ in range(answers):
            await trio.sleep(10)
            await ask(Failing(), throttle)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(bystander)
        with pytest.raises(ModelError) as caught:
            await ask(provider := Failing(*[classify(503, {}, "m")] * 200), throttle, can_hand_over=on_worker)

    assert caught.value.is_outage
    assert (provider.times[-1] < 700) == gives_up_early


@pytest.mark.parametrize(
    ("status", "error", "fault"),
    [
        (429, {"details": {"error_code": "ramp_limit_exceeded"}}, Fault.RATE_LIMITED),
        (429, {"details": {"error_code": "contract_spend_limit_reached"}}, Fault.SPEND_LIMIT),
        (400, {"message": "You have reached your specified API usage limits."}, Fault.SPEND_LIMIT),
        (402, {}, Fault.SPEND_LIMIT),
        (403, {}, Fault.CREDENTIALS),
        (400, {"type": "exceed_context_size_error"}, Fault.PROMPT_TOO_LONG),
        (None, {"type": "overloaded_error"}, Fault.OVERLOADED),
        (502, "<html>Bad gateway</html>", Fault.TRANSIENT),
        (400, None, Fault.INVALID),
    ],
)
def test_errors_are_told_apart(status, error, fault):
    assert classify(status, {"error": error}, "m").fault is fault


@pytest.mark.parametrize(
    ("model", "usage", "cost"),
    [
        ("claude-sonnet-5-6", Usage(1_000_000, 1_000_000, 1_000_000, 1_000_000), 2 + 10 + 0.1 + 2.5),
        ("claude-haiku-5-5", Usage(input_tokens=100_000), 0.01),
        ("claude-haiku-5-5", Usage(input_tokens=100_000, cache_read_input_tokens=100_000), 5 * 0.011),
        ("unheard-of", Usage(input_tokens=1), None),
    ],
)
def test_cost(model, usage, cost):
    assert Catalogue.load({}).cost(model, usage) == pytest.approx(cost)
