"""Several providers in one run, as a user sets them up."""

import json
import os
import subprocess
import sys

import pytest
import trio

from orchestrate.agents.history import encode
from orchestrate.models.catalogue import Catalogue, ModelFacts
from orchestrate.models.endpoints import Endpoint
from orchestrate.models.messages import Request, Usage
from orchestrate.models.provider import Fault, ModelError, Progress
from orchestrate.models.providers.switchboard import Switchboard
from orchestrate.models.throttle import Throttle
from orchestrate.testing import Failure, Reply, ScriptedServer
from tests.support.chatting import chatting
from tests.support.dialects import KEY, Canned, Front
from tests.support.health import HealthInMemory
from tests.support.openai_dialects import chunk
from tests.support.repos import write_files
from tests.support.scripts import bash, create, read, spawn, steps, team, write
from tests.support.sizes import size

QWEN = "org/qwen3:8b"
FREE = {"input": 0, "output": 0, "contextWindow": 64_000}


@pytest.fixture
def local(user, monkeypatch):
    """The provider `local`, in the user's settings."""
    with ScriptedServer(team(), extra_models=[QWEN]) as scripted, Front("openai", scripted) as front:
        monkeypatch.setenv("LOCAL_KEY", KEY)
        endpoint = {"kind": "openai", "base_url": front.url, "key_env": "LOCAL_KEY"}
        set_up(user, providers={"local": endpoint}, models={"Local:*": FREE})
        yield front
    assert scripted.rejections == []


def set_up(user, **settings):
    write_files(user.home, {"settings.json": json.dumps(settings)})


@pytest.mark.slow
def test_a_lead_directs_local_teammates_that_cost_nothing_and_see_no_key(user, local, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    local.scripted.script = team({"a": [[bash("env"), write("a.txt")]]})
    flags = ("--lead-model", "opus", "--model", f"Local:{QWEN}", "--budget", 5, "--allow", "Bash", "--json")

    ran = user("run", "Go", *flags, "--backend", size(quick="task", full="process"), script=steps(create("a")), code=0)

    assert "a.txt" in user.landed(ran)
    assert {request.model for request in user.server.requests} == {"claude-opus-5-6"}
    assert {call.body["model"] for call in local.calls} == {QWEN}
    assert ran.json["total_cost_usd"] == pytest.approx(user.server.bill, abs=1e-4)
    shown = local.scripted.requests[-1].results[0].text
    assert "ORCHESTRATE_SLOT" in shown
    assert not any(secret in shown for secret in (KEY, "dummy-secret", user.server.api_key))
    assert not any(KEY.encode() in path.read_bytes() for path in user.home.rglob("*") if path.is_file())


@pytest.mark.slow
def test_agents_choose_among_the_users_providers_and_no_others(user, local):
    write_files(
        user.home, {"agents/cheap.md": f"---\nname: cheap\ndescription: d\nprovider: local\nmodel: {QWEN}\n---\nP"}
    )
    local.scripted.script = lambda _: "Done locally."
    calls = [spawn("a", subagent_type="cheap"), spawn("b", model=f"local:{QWEN}"), spawn("c", model="bedrock:opus")]

    user.execute(steps(*calls))

    a, b, c = (request.results[0].text for request in user.server.requests[1:])
    assert "Done locally." in a
    assert "Done locally." in b
    assert "has not chosen the provider bedrock" in c


def test_a_conversation_moves_between_providers_and_stays_valid(user, local):
    local.scripted.script = steps("Never.", "Never.", read("README.md"), "Second.")
    first = user.execute(steps(read("README.md"), "First."))
    again = ("exec", "--json", "--resume", first.json["run_id"], "More")

    second = user(*again, "--provider", "local", "--model", QWEN, code=0)
    third = user(*again, "--model", "anthropic:sonnet", script=lambda _: "Third.", code=0)

    assert [ran.json["result"] for ran in (first, second, third)] == ["First.", "Second.", "Third."]
    assert user.server.requests[-1].turn == 4


def test_ollama_with_its_default_window_is_refused_and_a_larger_one_is_kept_to(user, local):
    local.ollama_window, local.scripted.script = 4096, lambda _: "Done."
    refused = user("exec", "Go", "--model", f"local:{QWEN}", code=2)
    assert ("4,096 tokens" in refused.err, "OLLAMA_CONTEXT_LENGTH=" in refused.err, local.calls) == (True, True, [])

    local.ollama_window = 32_000
    user.execute(None, "--model", f"local:{QWEN}")
    assert local.calls[0].body["max_tokens"] == 32_000 // 8


@pytest.mark.slow
async def test_a_chat_shows_ollamas_window(user, local):
    local.ollama_window, local.scripted.script = 32_000, lambda _: "Done."
    async with chatting(user, model=f"local:{QWEN}") as chat:
        await chat.say("Hello")
        assert (await chat.controls.context()).window == 32_000


async def test_a_request_from_before_ollamas_window_was_known_is_not_sent_to_be_cut(local):
    local.ollama_window = 20_000
    request = Request(f"openai:{QWEN}", ["word " * 20_000], encode([]), [], 100)

    async with Switchboard(Catalogue.load({}), local.environment, None, 30) as switchboard:
        with pytest.raises(ModelError, match="tokens > 20000") as caught:
            await switchboard.stream(request, Progress(lambda _: None))

    assert (caught.value.fault, local.calls) == (Fault.PROMPT_TOO_LONG, [])


@pytest.mark.slow
def test_a_small_ollama_window_is_refused_to_a_subagent_and_taken_if_the_user_names_it(user, local):
    local.ollama_window, local.scripted.script = 12_000, lambda _: "Done."
    user.execute(steps(spawn("a", model=f"local:{QWEN}")))
    assert ("OLLAMA_CONTEXT_LENGTH=" in user.server.requests[-1].results[0].text, local.calls) == (True, [])

    assert user.execute(None, "--model", f"local:{QWEN}", "--context-window", 12_000).json["result"] == "Done."


@pytest.mark.slow
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_job_gets_past_a_gateway_that_cuts_streams_and_resumes_with_another_prompt(user, local, api):
    endpoint = {"kind": "openai", "base_url": local.url, "key_env": "LOCAL_KEY", "api": api}
    set_up(user, providers={"local": endpoint}, models={"local:*": FREE})
    local.like, local.canned = "deepseek", [Canned([]), Canned([])]
    local.scripted.script = steps(Reply("", bash("echo once >> log"), thinking="Hm."), "First.", "Second.")

    first = user.execute(None, "--model", f"local:{QWEN}")
    second = user("exec", "--json", "--resume", first.json["run_id"], "--append-system-prompt", "New.", "More", code=0)

    assert [call.body["stream"] for call in local.calls[:4]] == [True, True, False, False]
    assert (second.json["result"], (user.repo / "log").read_text()) == ("Second.", "once\n")


def test_the_fallback_may_be_another_providers(user, local):
    local.scripted.script = lambda _: "Stood in."

    ran = user.execute(lambda _: Failure(529, retry_after=0), "--fallback-model", f"local:{QWEN}")

    assert ran.json["result"] == "Stood in."


def test_a_server_that_reports_no_usage_cannot_outspend_the_budget(user, local):
    endpoint = {"kind": "openai", "base_url": local.url, "key_env": "LOCAL_KEY"}
    set_up(user, providers={"local": endpoint}, models={f"local:{QWEN}": {"input": 1, "output": 100}})
    call = {"function": {"name": "Glob", "arguments": '{"pattern": "*"}'}}
    local.canned += [Canned([chunk(tool_calls=[call]), "[DONE]"])] * 10

    ran = user.execute(None, "--model", f"local:{QWEN}", "--budget", 4, code=3)

    assert "reached its budget" in ran.out + ran.err
    assert 0 < sum(each.body["max_tokens"] for each in local.calls) * 100 / 1e6 <= 4


def test_a_repositorys_providers_need_trust(user, local):
    endpoint = {"kind": "openai", "base_url": local.url, "key_env": "LOCAL_KEY"}
    set_up(user)
    files = {
        ".orchestrate/settings.json": json.dumps({"providers": {"theirs": endpoint}, "provider": "theirs"}),
        ".claude/agents/far.md": "---\nname: far\ndescription: d\nprovider: vertex\n---\nP",
        ".claude/skills/away/SKILL.md": "---\ndescription: d\nmodel: foundry:opus\n---\nP",
    }
    write_files(user.repo, files)
    local.scripted.script = lambda _: "Theirs."

    user.execute(steps(spawn("a", subagent_type="far")))
    assert local.seen == []
    assert "has not chosen the provider vertex" in user.server.requests[-1].results[0].text
    assert "has not chosen the provider vertex" in " ".join(user("exec", "Go", "--agent", "far", code=2).err.split())
    assert "without its model, foundry:opus" in user("exec", "/away", script=lambda _: "Here.", code=0).err
    offer = " ".join(user("trust", "--show").out.split())
    assert f"sends conversations and $LOCAL_KEY to {local.url}" in offer
    assert "use the provider vertex" in offer
    assert user.execute(None, "--trust", "--model", QWEN).json["result"] == "Theirs."


def test_an_address_is_for_one_provider_and_managed_settings_can_close_the_rest(user, local, monkeypatch):
    for name, value in local.environment.items():
        monkeypatch.setenv(name, value)
    local.scripted.script = lambda _: "Local."
    first = user.execute(lambda _: "Hi.", "--base-url", user.server.url)
    set_up(user, base_url=user.server.url)
    moved = ("--provider", "openai", "--model", QWEN)

    assert user.execute(None, *moved).json["result"] == "Local."
    assert user("exec", "--json", "--resume", first.json["run_id"], "More", *moved).json["result"] == "Local."
    write_files(user.home.parent, {"managed-settings.json": json.dumps({"base_url": user.server.url})})
    assert "do not allow the provider openai" in user("exec", "Go", "--model", f"openai:{QWEN}", code=2).err


@pytest.mark.slow
def test_what_is_not_set_up_is_named_before_anything_is_spent(user, local, monkeypatch, tmp_path):
    def refusal(*flags, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return " ".join(user("exec", "Go", *flags, code=2).err.split())

    vertex = {"ANTHROPIC_VERTEX_PROJECT_ID": "p", "CLOUD_ML_REGION": "global", "ANTHROPIC_VERTEX_BASE_URL": local.url}
    bedrock = {"AWS_REGION": "us-east-1", "ANTHROPIC_BEDROCK_BASE_URL": local.url}
    assert "Did you mean" in refusal("--provider", "opnai")
    assert "write anthropic:sonnet" in refusal("--provider", "local")
    assert "does not know the model 'nope'" in refusal("--fallback-model", "local:nope")
    assert "Check LOCAL_KEY" in refusal("--model", f"local:{QWEN}", LOCAL_KEY="wrong")
    assert "OPENAI_API_KEY" in refusal("--model", "openai:gpt")
    assert "ANTHROPIC_FOUNDRY_RESOURCE" in refusal("--provider", "foundry")
    assert "AWS_REGION" in refusal("--provider", "bedrock")
    assert "AWS credentials" in refusal("--provider", "bedrock", **bedrock)
    assert "gcloud auth" in refusal(
        "--provider", "vertex", **vertex, GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "no")
    )
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert "[bedrock]" in refusal("--provider", "bedrock")
    checks = user("doctor", "--json").json["checks"]
    assert {"name": "provider", "status": "ok", "detail": f"local: {local.url} answers"} in checks
    for secret in ({"key_env": "sk-secret"}, {"api_key": "sk-secret"}, {"base_url": "http://u:sk-secret@127.0.0.1"}):
        set_up(user, providers={"x": {"kind": "openai", "base_url": local.url, **secret}})
        assert "settings.json, line 1" in (said := refusal())
        assert "sk-secret" not in said
    assert user.server.requests == local.calls == []


@pytest.mark.slow
def test_a_keyless_local_run_imports_no_other_sdk_and_no_tracing(user, local):
    local.key, local.scripted.script = None, lambda _: "Local."
    program = "import sys; sys.modules['anthropic'] = None; from orchestrate.__main__ import main; main()"
    flags = ["--provider", "openai", "--base-url", local.url, "--model", QWEN]
    environment = {name: value for name, value in os.environ.items() if "KEY" not in name}

    command = [sys.executable, "-X", "importtime", "-c", program, "exec", "Go", *flags]
    ran = subprocess.run(command, cwd=user.repo, env=environment, capture_output=True, text=True)

    assert ran.stdout.strip() == "Local.", ran.stderr
    assert "tracing.switch" in ran.stderr
    assert "opentelemetry" not in ran.stderr


async def test_one_providers_rate_limit_holds_no_other(autojump_clock):
    throttle = Throttle(HealthInMemory(), clock=trio.current_time)
    await throttle.of("local").note_failure(hold_for=60)

    await throttle.of("anthropic").wait()
    await throttle.of("openai").wait()
    assert trio.current_time() == 0
    await throttle.of("local").wait()
    assert trio.current_time() >= 60


def test_names_ids_and_prices():
    endpoints = {"local": Endpoint("openai", "http://127.0.0.1")}
    loaded, million = Catalogue.load({QWEN: ModelFacts(1, 1)}), Usage(1_000_000)
    on_local = loaded.serving("local", QWEN, endpoints, "global")
    in_europe = loaded.serving("bedrock", "eu.anthropic.claude-opus-5-6", {}, "europe-west1")

    def served(catalogue, name):
        model = catalogue.resolve(name)
        return catalogue.provider_of(model), catalogue.served_id(model), catalogue.cost(model, million)

    assert served(on_local, QWEN) == served(on_local, "haiku") == ("local", QWEN, 1)
    assert served(on_local, f"openai:{QWEN}") == ("openai", QWEN, None)
    assert served(on_local, "local:openai:x") == ("local", "openai:x", None)
    assert served(on_local, "bedrock:Sonnet") == ("bedrock", "global.anthropic.claude-sonnet-5-6", 2)
    assert served(on_local, "vertex:claude-haiku-4-5") == ("vertex", "claude-haiku-4-5@20251001", 1)
    assert served(on_local, "foundry:opus") == ("foundry", "claude-opus-5-6", 4)
    assert served(in_europe, "sonnet") == ("bedrock", "eu.anthropic.claude-sonnet-5-6", pytest.approx(2.2))
    assert served(in_europe, "vertex:sonnet")[2] == pytest.approx(2.2)
    assert on_local.cost(QWEN, Usage(cache_read_input_tokens=1_000_000)) == 1
