"""`--json-schema`: the main agent's result as data that fits the user's schema."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from orchestrate.agents.agent import Agent
from orchestrate.agents.framing import notice
from orchestrate.runs.run import Run
from orchestrate.text import one_line
from orchestrate.tools.contract import AnyTool, Call, Tool, ToolError, touches_nothing

MAX_TRIES = 5

_DESCRIPTION = "Give your final result, in the form that the user's program needs. Call it once, when all work is done."
_REMINDER = notice("The user's program needs your result as data. Give it by calling StructuredOutput.")
_COMPOSITIONS = ("oneOf", "anyOf", "allOf")


class StructuredOutput:
    """A tool and not a forced format, since the agent needs its other tools until the end."""

    def __init__(self, run: Run, agent: Agent, schema: dict[str, Any]) -> None:
        from jsonschema import validators
        from referencing import Registry

        self._run, self._agent = run, agent
        self._validator = validators.validator_for(schema)(schema, registry=Registry())
        # The service takes only a plain object at the root of a tool's schema.
        self._is_wrapped = schema.get("type") != "object" or any(key in schema for key in _COMPOSITIONS)
        shared: dict[str, Any] = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        wrapper: dict[str, Any] = {"type": "object", "properties": {"result": schema}, "required": ["result"], **shared}
        self.tool: AnyTool = Tool(
            name="StructuredOutput",
            description=_DESCRIPTION,
            arguments=dict,
            schema=wrapper if self._is_wrapped else schema,
            run=self._take,
            access=touches_nothing,
            summary=lambda _: "",
            replayable=True,
        )
        self.start_over()

    def start_over(self) -> None:
        self._tries = 0
        self._is_given = False

    async def is_settled(self) -> bool:
        """Whether a valid result was given: by the tool or, as some models will, as plain JSON."""
        agent, run = self._agent, self._run
        if not (self._is_given or agent.has_replied or run.record.structured_output is None):
            with suppress(ToolError):  # An earlier execution may have had another schema.
                await self._accept(run.record.structured_output)
        if not self._is_given:
            text = re.sub(r"\A```\w*\n|\n```\Z", "", agent.conversation.last_words)
            try:
                await self._accept(msgspec.json.decode(text))
            except (msgspec.DecodeError, ToolError):
                await run.amend(structured_output=None)
        return self._is_given

    async def ask_again(self) -> bool:
        self._tries += 1
        if self._tries < MAX_TRIES:
            await self._agent.tell(_REMINDER)
        return self._tries < MAX_TRIES

    async def _take(self, arguments: dict[str, Any], _call: Call) -> str:
        try:
            await self._accept(arguments.get("result") if self._is_wrapped else arguments)
        except ToolError:
            self._tries += 1
            if self._tries >= MAX_TRIES:
                self._agent.wrap_up(replies=0)
            raise
        self._agent.wrap_up(replies=0)
        return "The result is recorded."

    async def _accept(self, value: Any) -> None:
        from referencing.exceptions import Unresolvable

        try:
            errors = [
                f"{error.json_path}: {one_line(error.message, 300)}" for error in self._validator.iter_errors(value)
            ]
        except Unresolvable as error:
            errors = [f"the schema has a reference that leads nowhere: {error}"]
        if errors:
            raise ToolError("The result does not fit the schema:\n" + "\n".join(errors[:10]))
        self._is_given = True
        await self._run.amend(structured_output=value)
