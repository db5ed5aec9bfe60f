"""What the settings files add up to, where managed ones limit the others."""

from collections.abc import Iterator, Sequence
from functools import reduce

from orchestrate.config.settings_file import SettingsFile
from orchestrate.config.sources import Settings
from orchestrate.policy.hooks import Hook
from orchestrate.policy.hooks.hook import HttpLimits
from orchestrate.policy.permissions import Bounds
from orchestrate.policy.rules import Rule
from orchestrate.policy.sandbox import SandboxSettings
from orchestrate.tools.mcp.server import ServerList


def managed_server_lists(managed: Sequence[SettingsFile]) -> Iterator[ServerList]:
    """Managed files are one policy, so their lists of allowed servers add up."""
    lists = [each for file in managed for each in file.server_lists]
    yield from (each for each in lists if not each.allows)
    if allowing := [each for each in lists if each.allows]:
        yield ServerList(
            " and ".join(each.source for each in allowing),
            allows=True,
            names=[name for each in allowing for name in each.names],
            commands=[command for each in allowing for command in each.commands],
            addresses=[address for each in allowing for address in each.addresses],
        )


def hooks_that_count(
    managed: Sequence[SettingsFile], others: Sequence[SettingsFile], warnings: list[str]
) -> Iterator[Hook]:
    """No other file widens a managed list of addresses or variables, or narrows what managed hooks may do."""

    def joined(name: str, files: Sequence[SettingsFile]) -> tuple[list[str] | None, str]:
        lists = {str(file.path): each for file in files if (each := getattr(file.restrictions, name)) is not None}
        return [entry for each in lists.values() for entry in each] if lists else None, " and ".join(lists)

    def limits(*levels: Sequence[SettingsFile]) -> HttpLimits:
        (urls, source), (variables, _) = (
            next((found for level in levels if (found := joined(name, level))[0] is not None), (None, ""))
            for name in ("hook_urls", "hook_variables")
        )
        return HttpLimits(urls, variables, source)

    if not any(file.disables_hooks for file in managed):
        yield from limits(managed).applied_to((hook for file in managed for hook in file.hooks), warnings)
    yield from limits(managed, others).applied_to((hook for file in others for hook in file.hooks), warnings)


def rules_that_count(rules: list[Rule], managed: Sequence[SettingsFile], warnings: list[str]) -> list[Rule]:
    own = {rule for file in managed for rule in file.rules}
    if any(file.only_its_rules for file in managed):
        warnings.append("Managed settings let only their own allow rules count.")
        return [rule for rule in rules if rule.restricts or rule in own]
    if sandbox_of(managed).only_managed_domains:
        warnings.append("Managed settings let only their own allowed domains count.")
        return [rule for rule in rules if rule.restricts or rule in own or rule.tool != "WebFetch"]
    return rules


def bounds_of(settings: Settings) -> Bounds:
    users = [file.restrictions for file in (*settings.managed, *settings.user)]
    every = [*users, *(file.restrictions for file in settings.repository)]
    return Bounds(
        no_outside_reads=any(each.blocks_outside_reads for each in every),
        no_outside_writes=any(each.blocks_outside_writes for each in every),
        no_questions=any(each.never_asks for each in users),
        no_new_rules=any(file.only_its_rules for file in settings.managed),
    )


def sandbox_of(files: Sequence[SettingsFile], *above: SandboxSettings) -> SandboxSettings:
    return reduce(SandboxSettings.merged_with, (*above, *(file.sandbox for file in files)), SandboxSettings())
