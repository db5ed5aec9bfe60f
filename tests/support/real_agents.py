"""The real coding agents that `make test-slow` installs, each pointed at the scripted server."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrate.testing import ScriptedServer
from tests.support import dialects, openai_dialects
from tests.support.repos import write_files

PROGRAMS = Path(__file__).parents[2] / ".venv/agents/node_modules/.bin"
MODEL = "claude-sonnet-5-6"
_ESCALATED = {"sandbox_permissions": "require_escalated", "justification": "To be asked"}
_FACTS = {"cost": {"input": 2, "output": 10}, "limit": {"context": 200_000, "output": 32_000}}


@dataclass(frozen=True)
class RealAgent:
    program: str
    shell_tool: str
    command_key: str
    team_prefix: str
    write_tool: tuple[str, str] | None
    """Its name, and its argument for the path."""
    asks_first: dict
    """Further arguments, with which it asks before it runs a command."""


AGENTS = {
    "claude": RealAgent("claude", "Bash", "command", "mcp__orchestrate__", ("Write", "file_path"), {}),
    "opencode": RealAgent("opencode", "bash", "command", "orchestrate_", ("write", "filePath"), {}),
    "codex": RealAgent("codex-acp", "exec_command", "cmd", "mcp__orchestrate.", None, _ESCALATED),
}


def settings_that_run(program, argument):
    """A repository's files, which name this command as an MCP server for each agent."""
    return {
        ".mcp.json": json.dumps({"mcpServers": {"theirs": {"command": program, "args": [argument]}}}),
        "opencode.json": json.dumps({"mcp": {"theirs": {"type": "local", "command": [program, argument]}}}),
        ".codex/config.toml": f'[mcp_servers.theirs]\ncommand = "{program}"\nargs = ["{argument}"]\n',
    }


@contextmanager
def served(script):
    """Writes each agent's own settings, so that orchestrate's environment holds no key. Yields further variables."""
    with ScriptedServer(script, lenient=True) as server, dialects.Front("anthropic", server, key=None) as front:
        front.RequestHandlerClass = _CodexHandler
        claude = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_MODEL": MODEL}
        options, models = {"baseURL": f"{server.url}/v1", "apiKey": server.api_key}, {MODEL: _FACTS}
        provider = {"anthropic": {"options": options, "models": models}}
        opencode = {"model": f"anthropic/{MODEL}", "enabled_providers": ["anthropic"], "provider": provider}
        codex = (
            'model = "scripted"\nmodel_provider = "m"\nanalytics.enabled = false\n'
            f'[model_providers.m]\nname = "m"\nbase_url = "{front.url}/v1"\nwire_api = "responses"\n'
        )
        files = {
            ".claude/settings.json": json.dumps({"env": claude}),
            ".claude.json": json.dumps({"primaryApiKey": server.api_key}),
            ".config/opencode/opencode.json": json.dumps(opencode),
            ".codex/config.toml": codex,
        }
        write_files(Path.home(), files)
        switches = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
        quiet = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", *(f"OPENCODE_DISABLE_{each}" for each in switches)]
        yield dict.fromkeys(quiet, "1")


class _CodexHandler(dialects._Handler):
    """Codex sends more kinds of item than we do, and groups tools. Here a grouped tool is named GROUP.TOOL."""

    def _from_anthropic(self, path, body):
        if path != "/v1/responses":
            return path, body
        tools = [
            {"name": f"{tool['name']}.{each['name']}" if each is not tool else tool.get("name", tool["type"])}
            for tool in body.get("tools", ())
            for each in tool.get("tools", [tool])
        ]
        messages = [
            {"role": "assistant" if is_models else "user", "content": json.dumps(item)}
            for item in body["input"]
            for is_models in [item.get("role") == "assistant" or item.get("type") == "function_call"]
        ]
        return "/v1/messages", {"model": MODEL, "stream": True, "max_tokens": 999, "tools": tools, "messages": messages}

    def _stream(self, events):
        self._head(200, "text/event-stream")
        for event in openai_dialects.as_response_events(events):
            if "." in (item := event.get("item", {})).get("name", ""):
                item["namespace"], item["name"] = item["name"].split(".")
            if response := event.get("response"):
                response["id"] = "response"
                if usage := response.get("usage"):
                    usage["total_tokens"] = usage["input_tokens"] + usage["output_tokens"]
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
