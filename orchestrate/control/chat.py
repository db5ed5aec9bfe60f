"""What a terminal or an editor can do to a chat, and ask about it. All of it goes through the store."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from orchestrate.agents.conversation import Conversation
from orchestrate.agents.window import Window
from orchestrate.config.names import MAIN, RUNTIME, USER
from orchestrate.config.settings_file import load_catalogue
from orchestrate.errors import UsageError
from orchestrate.extensions.skills.skill import find_skill
from orchestrate.mailbox import mail
from orchestrate.models.catalogue import ModelFacts
from orchestrate.policy.modes import MODES, Mode, read_mode
from orchestrate.runs.chat_mode import users_mode
from orchestrate.runs.store import OF_SERVERS, RunStore, SlashCommand
from orchestrate.store.log import LogReader
from orchestrate.text import MB, listing, well_formed

MODE_SUMMARIES = {
    "default": "Asks before edits, and before commands that no rule or sandbox covers",
    "acceptEdits": "Edits files in this project without asking",
    "plan": "Changes nothing until you approve a plan",
    "auto": "A model answers for you",
    "dontAsk": "Denies whatever would be asked",
    "bypassPermissions": "Asks nothing; only deny rules hold",
}
_MOST_ATTACHED_MB = 20


@dataclass(frozen=True)
class ChatSettings:
    model: str
    mode: Mode
    is_coordinator: bool


@dataclass(frozen=True)
class Queued:
    id: str
    text: str
    """As it was typed."""
    is_control: bool


@dataclass(frozen=True)
class ContextUse:
    """In tokens. The service counts only the whole, which is shared out by size."""

    window: int
    system: int
    tools: int
    messages: int
    compacts_at: int

    @property
    def used(self) -> int:
        return self.system + self.tools + self.messages

    @property
    def free(self) -> int:
        return max(0, self.window - self.used)


class ChatControls:
    """Each method that sends mail returns its id, which `PromptTaken` or `ControlDone` will name.

    Mail waits until the chat has started. Interrupting, backgrounding and the mode act at once. The rest keeps its
    place among the user's messages, and acts before the next model call.
    """

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._catalogue = load_catalogue(store.home_path)
        self._conversation = Conversation()
        self._transcript = LogReader(store.transcript(MAIN))

    async def say(self, text: str, attachments: Sequence[mail.Attachment] = ()) -> str:
        """Raises `MailRefusedError` for a text that is too long."""
        if not text.strip():
            raise UsageError("The message is empty.")
        if sum(len(each.content) for each in attachments) > _MOST_ATTACHED_MB * MB:
            raise UsageError(f"A message can bring {_MOST_ATTACHED_MB} MB of files. Send fewer, or smaller ones.")
        return await self._send(mail.Message(well_formed(text), attachments=tuple(attachments)))

    async def interrupt(self) -> str:
        return await self._send(mail.Interrupt())

    async def to_background(self) -> str:
        return await self._send(mail.ToBackground())

    async def run_shell(self, command: str) -> str:
        if not command.strip() or "\0" in command:
            raise UsageError("Put a command after the !, such as: !git status")
        return await self._send(mail.RunShell(well_formed(command)))

    async def clear(self) -> str:
        return await self._send(mail.Clear())

    async def compact(self, instructions: str = "") -> str:
        return await self._send(mail.Compact(well_formed(instructions.strip())))

    async def set_model(self, model: str) -> str:
        return await self._send(mail.SetModel(well_formed(model)))

    async def set_effort(self, effort: str) -> str:
        return await self._send(mail.SetEffort(well_formed(effort)))

    async def set_mode(self, mode: str) -> str:
        if not (known := read_mode(mode)):
            raise UsageError(f"There is no mode {mode!r}. The modes are: {listing(MODES, len(MODES))}.")
        return await self._send(mail.SetMode(known))

    async def set_coordinator(self, is_on: bool) -> str:
        return await self._send(mail.SetCoordinator(is_on))

    async def rewind(self, checkpoint: int, *, conversation: bool = True, files: bool = True) -> str:
        return await self._send(mail.Rewind(checkpoint, conversation, files))

    async def leave(self) -> None:
        """End the execution. Whatever still runs is stopped, as at the end of any run."""
        await self._store.post(USER, RUNTIME, "leave", mail.ShutdownRequest("The user left.", is_finished=True))

    async def queued(self) -> list[Queued]:
        """The messages that the model has yet to see, and the controls that are not done, in their order."""
        unread = (each for each in await self._store.mailbox.unread(MAIN) if each.sender == USER)
        return [Queued(each.id, text, each.is_control) for each in unread if (text := mail.as_typed(each.body))]

    async def is_part_of_turn(self, agent: str) -> bool:
        """True of the main agent, and of each agent that it waits for."""
        *children, first = (await self._store.roster.read()).lineage(agent)
        return first.name == MAIN and all(child.foreground for child in children)

    async def settings(self) -> ChatSettings:
        record, assignment = await self._store.record.read(), await self._store.assignment(MAIN).read()
        is_planning = assignment.must_plan and assignment.plan_approved_for is None
        mode = "plan" if is_planning else users_mode(record, assignment, await self._store.policy.read())
        return ChatSettings(record.options.model, mode, record.options.coordinator)

    async def models(self) -> dict[str, ModelFacts]:
        """Those with a price, by the names that `set_model` takes."""
        options = (await self._store.record.read()).options
        return self._catalogue.serving(options.provider, options.model, options.providers).choices

    async def commands(self) -> dict[str, SlashCommand]:
        """The skills that the user can start, and the other commands that the run has offered."""
        skills = sorted((await self._store.policy.read()).extensions.skills.items())
        listed = {each.name: SlashCommand(each.description, each.hint) for _, each in skills if each.is_for_user}
        return listed | (await self._store.slash_commands.read()).by_name

    async def is_command(self, name: str) -> bool:
        """Whether it names a skill or an MCP prompt. A server may not have listed its prompts yet."""
        skills = (await self._store.policy.read()).extensions.skills
        return find_skill(skills, name) is not None or name.startswith(OF_SERVERS)

    async def context(self) -> ContextUse:
        """It reads only what is new in the transcript, so a status line may ask often."""
        stored, conversation = await self._store.record.read(), await self._caught_up()
        options = stored.options
        catalogue = self._catalogue.serving(options.provider, options.model, options.providers)
        catalogue = replace(catalogue, real_windows=stored.real_windows)
        tokens = catalogue.context_window(options.model, options.context_window)
        threshold = Window(tokens, catalogue.max_output(options.model)).threshold
        used, size = conversation.tokens if conversation.has_begun else 0, conversation.size
        system = used * sum(len(part.encode()) for part in conversation.opening.system) // size
        overhead = used * conversation.overhead // size
        return ContextUse(tokens, system, overhead - system, used - overhead, threshold)

    async def todo_list(self) -> str:
        return (await self._caught_up()).todo_list

    async def _caught_up(self) -> Conversation:
        for record in await self._transcript.read_new():
            self._conversation.apply(record)
        return self._conversation

    async def _send(self, body: mail.Body) -> str:
        mail_id = f"user/{secrets.token_hex(8)}"
        await self._store.post(USER, MAIN, mail_id, body)
        return mail_id
