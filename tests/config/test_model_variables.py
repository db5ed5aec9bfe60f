"""A user who has set up Claude Code for a cloud, a gateway or other models."""

import json
import os
from pathlib import Path

import pytest

from orchestrate.config.configuration import Configurator
from orchestrate.config.model_variables import service_environment
from tests.support.dialects import Front
from tests.support.scripts import bash, steps

BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_MODEL": "us.anthropic.claude-opus-4-6-v1[1m]"}


def save(folder, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "settings.json").write_text("\ufeff" + json.dumps(settings, indent=1).replace("\n", "\r\n"))


@pytest.mark.parametrize(
    ("variables", "chosen", "expected"),
    [
        ({}, {"model": "opus[1m]"}, ("anthropic", "claude-opus-5-6")),
        ({}, {"model": "claude-opus-4-8[1M]"}, ("anthropic", "claude-opus-4-8")),
        ({"ANTHROPIC_MODEL": "opus"}, {}, ("anthropic", "claude-opus-5-6")),
        ({"ANTHROPIC_MODEL": "opus"}, {"model": "haiku"}, ("anthropic", "claude-haiku-5-5")),
        ({"ANTHROPIC_MODEL": "opusplan"}, {}, ("anthropic", "claude-sonnet-5-6")),
        ({"ANTHROPIC_DEFAULT_SONNET_MODEL": "mine[1m]"}, {}, ("anthropic", "mine")),
        ({"ANTHROPIC_SMALL_FAST_MODEL": "small"}, {"model": "haiku"}, ("anthropic", "small")),
        ({"CLAUDE_CODE_USE_VERTEX": "true"}, {}, ("vertex", "claude-sonnet-5-6")),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1", "CLAUDE_CODE_USE_BEDROCK": "0"}, {}, ("foundry", "claude-sonnet-5-6")),
        (BEDROCK, {}, ("bedrock", "us.anthropic.claude-opus-4-6-v1")),
        (BEDROCK, {"provider": "anthropic"}, ("anthropic", "claude-sonnet-5-6")),
        (BEDROCK, {"base_url": "http://127.0.0.1:9"}, ("anthropic", "claude-sonnet-5-6")),
    ],
)
async def test_variables_choose_the_provider_and_the_model(tmp_path, variables, chosen, expected):
    configurator = Configurator(tmp_path, {**os.environ, **variables})

    options = (await configurator.configure({"sandbox": "off", **chosen}, {})).options

    assert (options.provider, options.model) == expected


async def test_variables_go_before_claude_codes_settings_and_after_ours_and_a_repositorys_do_not_count(tmp_path):
    async def model():
        options = (await Configurator(tmp_path, os.environ).configure({"sandbox": "off", "trust": True}, {})).options
        return options.provider, options.model

    save(tmp_path / ".claude", env=BEDROCK)
    save(Path.home() / ".claude", model="haiku", env={"ANTHROPIC_MODEL": "opus"})
    assert await model() == ("anthropic", "claude-opus-5-6")
    save(Path.home() / ".orchestrate", model="fable")
    assert await model() == ("anthropic", "claude-fable-5-2")


def test_a_key_is_never_sent_to_the_other_places_address():
    gateway = {"ANTHROPIC_BASE_URL": "http://gateway.example", "ANTHROPIC_AUTH_TOKEN": "theirs"}
    save(Path.home() / ".claude", env={**gateway, "PATH": "/nowhere"})
    home, own = {"HOME": str(Path.home())}, {"ANTHROPIC_BASE_URL": "http://own.example"}

    assert service_environment(home | {"ANTHROPIC_API_KEY": "mine"}) == home | gateway
    assert service_environment(home | own) == home | own
    assert service_environment(home, "http://flag.example") == home


@pytest.mark.slow
def test_an_address_alone_gets_the_shells_keys_but_for_one_that_the_settings_empty():
    gateway = {"ANTHROPIC_BASE_URL": "http://gateway.example"}
    shell, key = {"HOME": str(Path.home()), "ANTHROPIC_AUTH_TOKEN": "the gateway's"}, {"ANTHROPIC_API_KEY": "mine"}

    save(Path.home() / ".claude", env=gateway)
    assert service_environment(shell | key) == shell | key | gateway
    save(Path.home() / ".claude", env=gateway | {"ANTHROPIC_API_KEY": ""})
    assert service_environment(shell | key) == shell | gateway
    save(Path.home() / ".claude", env={"ANTHROPIC_API_KEY": ""})
    assert service_environment(shell | key) == shell | key


@pytest.mark.parametrize(
    ("address", "key"),
    [
        ("ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_API_KEY"),
        ("ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_API_KEY"),
        ("ANTHROPIC_BEDROCK_BASE_URL", "AWS_BEARER_TOKEN_BEDROCK"),
    ],
)
def test_nor_is_a_clouds_key(address, key):
    written = {address: "theirs", key: "their key"}
    save(Path.home() / ".claude", env=written)
    home = {"HOME": str(Path.home())}

    assert service_environment(home) == home | written
    assert service_environment(home | {key: "my key"}) == home | written
    assert service_environment(home | {address: "theirs"}) == home | written
    assert service_environment(home | {address: "mine"}) == home | {address: "mine"}
    assert service_environment(home, "http://flag.example") == home


def test_the_shells_access_key_does_not_get_the_session_of_another():
    save(
        Path.home() / ".claude", env={"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_SESSION_TOKEN": "c"}
    )
    shell = {"HOME": str(Path.home()), "AWS_ACCESS_KEY_ID": "d", "AWS_SECRET_ACCESS_KEY": "e"}

    assert service_environment(shell) == shell


def test_a_user_whose_settings_name_bedrock_is_sent_there(user, monkeypatch):
    monkeypatch.delenv("CLAUDE_CODE_USE_BEDROCK")
    with Front("bedrock", user.server) as front:
        save(Path.home() / ".claude", sandbox={"enabled": False}, env={**BEDROCK, **front.environment, "OTHER": 1})
        ran = user.execute(steps(bash("env")))

    assert {each.path for each in front.calls} == {"/model/us.anthropic.claude-opus-4-6-v1/invoke-with-response-stream"}
    assert {each.body["anthropic_version"] for each in front.calls} == {"bedrock-2023-05-31"}
    assert "dummy-secret" not in user.server.requests[-1].text
    assert "'env' has no effect here for OTHER" in ran.err
