"""Ollama's real context window. It cuts a longer prompt in silence, and only its own API tells the size."""

from typing import Any

import httpx2
import msgspec

from orchestrate.models.provider import Fault, ModelError

PORT = 11434
SMALLEST_WINDOW = 16_000
"""The system prompt and the tools must leave room to work in."""

_LIST_SECONDS = 15.0
_LOAD_SECONDS = 600.0


class _Loaded(msgspec.Struct):
    name: str
    context_length: int = 0


class _Running(msgspec.Struct):
    models: list[_Loaded]


async def loaded_models(client: Any, root: str) -> dict[str, int] | None:
    """The window of each. None if the server is not Ollama."""
    response = await client.get(f"{root}/api/ps", cast_to=httpx2.Response, options={"timeout": _LIST_SECONDS})
    try:
        running = msgspec.json.decode(response.content, type=_Running)
    except (msgspec.DecodeError, RecursionError):
        return None
    return {_plain(each.name): each.context_length for each in running.models}


async def window_of(client: Any, root: str, model: str) -> int | None:
    """It depends on the model, the server's settings and its memory, so it is known only once the model is loaded.

    None for a model that runs in Ollama's cloud.
    """
    no_prompt = {"model": model, "stream": False}  # This loads it, as our requests would, and generates nothing.
    options = {"timeout": _LOAD_SECONDS}
    await client.post(f"{root}/api/generate", body=no_prompt, cast_to=httpx2.Response, options=options)
    return (await loaded_models(client, root) or {}).get(_plain(model)) or None


def _plain(name: str) -> str:
    return name.lower().removesuffix(":latest")


def too_small(model: str, window: int) -> ModelError:
    return ModelError(
        Fault.UNKNOWN_MODEL,
        f"Ollama runs {model} with a context window of {window:,} tokens, and cuts a longer prompt in silence. "
        f"An agent needs {SMALLEST_WINDOW:,} or more. "
        "Raise the context length in Ollama's settings, or restart it with:\n"
        "  OLLAMA_CONTEXT_LENGTH=64000 ollama serve\n"
        f"If the size stays, it is the model's own limit or its num_ctx: see `ollama show {model}`.",
    )
