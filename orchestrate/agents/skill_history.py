"""What a conversation knows of skills. It follows from the transcript, so it survives a crash and obeys a rewind."""

from dataclasses import dataclass, replace

from orchestrate.agents.transcript import Cleared, Condensed, Record, Replied, Told, UsedSkill
from orchestrate.extensions.skills.skill import COMMAND

ANSWER = "command/"
"""How the news begins that the oldest command in `typed` has been seen to."""


@dataclass(frozen=True)
class Trail:
    typed: tuple[str, ...] = ()
    """Messages of the user's that look like commands, and have not been seen to."""
    used: tuple[UsedSkill, ...] = ()
    """The latest use of each, the most recent last."""
    fresh: tuple[UsedSkill, ...] = ()
    """Those since room was last made in the conversation."""
    in_turn: tuple[str, ...] = ()
    """The names of those since the user's last message, or since the agent was given its present work."""

    def after(self, record: Record) -> "Trail":
        match record:
            case UsedSkill(name=name):
                used = (*(each for each in self.used if each.name != name), record)
                in_turn = self.in_turn if record.is_preloaded else (*self.in_turn, name)
                return replace(self, used=used, fresh=(*self.fresh, record), in_turn=in_turn)
            case Told(prompt=str(prompt)):
                is_command = COMMAND.fullmatch(prompt)
                return replace(self, typed=(*self.typed, prompt) if is_command else self.typed, in_turn=())
            case Told(mark=str()) if self.in_turn:
                return replace(self, in_turn=())
            case Told() if any(news.startswith(ANSWER) for news in record.mail_ids):
                return replace(self, typed=self.typed[1:])
            case Replied() if self.typed:
                return replace(self, typed=())
            case Condensed() | Cleared():
                return replace(self, fresh=())
        return self
