"""The budget's rules, and an account that several holders share."""

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from orchestrate.budget.account import Bill, NoRoomError, SharedAccount
from orchestrate.budget.rules import Account, Call, Limit, reserve, settle, write_off
from orchestrate.store.document import FileDocument

LIMIT = Limit(100, "model")


def a_call(agent, tokens=40, number=0, prompt=1):
    facts = {"input_usd": prompt, "usd_per_token": 1, "max_tokens": tokens, "min_tokens": min(tokens, 10)}
    return Call(id=f"{agent}{number}", run="run", agent=agent, **facts)


def test_a_side_request_that_cannot_fit_neither_waits_nor_stops_the_run():
    busy = reserve(Account(), a_call("a"), LIMIT)
    assert reserve(busy, replace(a_call("b", prompt=91), is_dispensable=True), LIMIT) == busy


STEP = st.tuples(st.sampled_from("abcd"), st.sampled_from(["ask", "ask", "answer", "cut", "die"]), st.integers(1, 60))


@given(st.lists(STEP, min_size=20, max_size=80))
def test_whatever_becomes_of_calls_their_worst_bill_is_within_the_limit(history):
    account, worst_bill = Account(), 0
    for number, (agent, action, size) in enumerate(history):
        held = next((call for call in account.open if call.agent == agent), None)
        if action == "ask":  # With a call open, this is the agent's next life.
            call = next((call for call in account.waiting if call.agent == agent), a_call(agent, size, number))
            before, account = account, reserve(account, call, LIMIT)
            if granted := account.reservation(call.id):
                worst_bill += granted.most_usd
                assert call.min_tokens <= granted.max_tokens <= call.max_tokens
                assert before.waiting[:1] in ((), (call,))
                assert granted == call or account.open == (granted,)
            assert not (account.reached and account.open)
        elif held and action == "answer":
            cost = min(size, held.most_usd)
            account, worst_bill = settle(account, held.id, cost, 0), worst_bill - held.most_usd + cost
        elif held:
            account = write_off(account, [held.id]) if action == "die" else settle(account, held.id, 1, held.max_tokens)
        assert worst_bill == account.used_usd + sum(call.most_usd for call in account.open) <= LIMIT.usd


@pytest.fixture
def dead():
    return set()


@pytest.fixture
def open_account(tmp_path, dead):
    async def dead_among(calls):
        return {call.id for call in calls if call.agent in dead}

    return lambda: SharedAccount(FileDocument(tmp_path / "account.json", Account()), dead_among)


async def test_a_small_call_does_not_overtake_a_large_one_that_waits(open_account):
    shared_account, order = open_account(), []

    async def make(call):
        async with open_account().reserved(call, LIMIT, Bill(1)) as granted:
            order.append(granted)

    large, small = a_call("large", 95), a_call("small", 20)
    async with trio.open_nursery() as nursery, shared_account.reserved(a_call("first"), LIMIT, Bill(1)):
        for call in (large, small):
            nursery.start_soon(make, call)
            await shared_account.account.until(lambda account, call=call: call in account.waiting)

    assert order == [large, small]
    assert await shared_account.read() == Account(calls=3, spent_usd=3)


async def test_the_dead_and_the_cancelled_hold_nobody_up(open_account, dead):
    shared_account = open_account()
    for call in (a_call("flying", 60), a_call("queued", 60)):
        await shared_account.account.update(lambda account, call=call: reserve(account, call, LIMIT))

    async def give_up():
        async with shared_account.reserved(a_call("impatient"), LIMIT, Bill()):
            pytest.fail("there was no room")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(give_up)
        await shared_account.account.until(lambda account: len(account.waiting) == 2)
        nursery.cancel_scope.cancel()
    dead.update(["flying", "queued"])

    async with shared_account.reserved(a_call("late"), LIMIT, Bill(35)) as granted:
        assert granted.max_tokens == 100 - 61 - 1
    with pytest.raises(NoRoomError):
        async with shared_account.reserved(a_call("last"), LIMIT, Bill()):
            pass
    assert await shared_account.read() == Account(calls=2, spent_usd=35, lost_calls=1, lost_usd=61, reached=LIMIT)
