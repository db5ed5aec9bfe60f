from dataclasses import replace

import msgspec
import pytest

from orchestrate.models.catalogue import Catalogue, ModelFacts
from orchestrate.models.ceiling import PreviousCall, highest_prices, most_prompt_tokens
from orchestrate.models.messages import Reply, Request, Usage

OLD, NEW = msgspec.Raw(b"o" * 400_000), msgspec.Raw(b"n" * 1_000)
FIRST = Request("model", ("é" * 500,), msgspec.Raw(b"[]"), [OLD], 100)


def answered(tokens):
    return PreviousCall.of(FIRST, Reply("model", (), "end_turn", Usage(cache_read_input_tokens=tokens)))


@pytest.mark.parametrize(
    ("precedent", "change", "tokens"),
    [
        (None, {}, 402_002),
        (answered(100_000), {}, 101_000),
        (answered(0), {}, 402_002),
        (answered(100_000), {"model": "other"}, 402_002),
        (answered(100_000), {"system": ()}, 401_002),
        (answered(100_000), {"messages": [NEW]}, 2_002),
    ],
)
def test_a_prompt_counts_by_the_byte_except_where_the_service_has_counted_it(precedent, change, tokens):
    request = replace(FIRST, **{"messages": [OLD, NEW], **change})

    assert most_prompt_tokens(request, precedent) == tokens + 2_000


@pytest.mark.parametrize(
    ("facts", "tokens", "prices"),
    [
        (Catalogue.load({}).models["claude-haiku-5-5"], 100_000, (0.0125, 0.5e-6)),
        (Catalogue.load({}).models["claude-haiku-5-5"], 200_000, (0.125, 2.5e-6)),
        (ModelFacts(input=3, output=1, cache_write=0), 1_000_000, (3, 1e-6)),
    ],
)
def test_the_highest_price_and_tier_are_assumed(facts, tokens, prices):
    assert highest_prices(facts, tokens) == pytest.approx(prices)
