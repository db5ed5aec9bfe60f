"""A run's agent definitions on a worker. They give prompts and limits; what they would run or read is the worker's."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from orchestrate.config.policy import Policy
from orchestrate.extensions.definitions import Definition
from orchestrate.extensions.skills.skill import find_skill
from orchestrate.text import listing


@dataclass
class WorkerDefinitions:
    definitions: dict[str, Definition] = field(default_factory=dict)
    own: list[str] = field(default_factory=list)
    """The names of those that the worker has too. Only they get its programs, and MCP servers of their own."""
    warnings: list[str] = field(default_factory=list)


def definitions_for(
    stored: Mapping[str, Definition], own: Mapping[str, Definition], policy: Policy
) -> WorkerDefinitions:
    """`policy` is the worker's."""
    roles = WorkerDefinitions()
    for role in stored.values():
        ours = own.get(role.name)
        if ours and _stands_for(ours, role, policy):
            roles.definitions[role.name] = ours
            roles.own.append(role.name)
            continue
        of_clone = (
            name for name in role.skills if (it := find_skill(policy.extensions.skills, name)) and it.is_repository
        )
        roles.definitions[role.name] = bare = replace(role, memory=None, skills=tuple(of_clone))
        if role.is_ready_made_agent:  # Every run has them, and few use them.
            continue
        if role.command:
            roles.warnings.append(
                f"The agent type {role.name} is a program that the worker does not have, so its tasks fail there. "
                "Define it in the worker's home, or start the worker with --trust if the repository defines it."
            )
        elif lost := [*(["memory"] if role.memory else []), *(s for s in role.skills if s not in bare.skills)]:
            roles.warnings.append(
                f"On the worker, the agent type {role.name} goes without: {listing(lost)}. "
                "To change that, put the same definition in the worker's home."
            )
    return roles


def _stands_for(ours: Definition, stored: Definition, policy: Policy) -> bool:
    """A program's command may well differ from one machine to the next."""
    if stored.command:
        return ours.command in policy.programs
    return ours == replace(stored, source=ours.source, is_repository=ours.is_repository)
