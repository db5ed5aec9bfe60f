"""Settles which agent definitions lead, work and review in a swarm: `--agent`, `--lead-agent`, `--review-agent`."""

from collections.abc import Mapping

from msgspec.structs import replace

from orchestrate.config.home import orchestrate_home
from orchestrate.config.model_variables import service_environment
from orchestrate.config.options import Chosen, Options
from orchestrate.config.policy import Policy
from orchestrate.config.settings_file import catalogue_for
from orchestrate.config.validation import find_definition
from orchestrate.errors import NoServiceError, UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.models.providers.switchboard import Switchboard
from orchestrate.runtime.execution.programs import why_unusable


def check_seats(chosen: Chosen, definitions: Mapping[str, Definition], *, has_goal: bool) -> list[Definition]:
    """Returns those that the user named."""
    team, lead, reviewer = (
        find_definition(definitions, chosen[name]) if chosen.get(name) is not None else None
        for name in ("agent", "lead_agent", "review_agent")
    )
    if lead and not has_goal:
        raise UsageError("--lead-agent needs a goal: a plan alone runs with no lead.")
    if lead and not lead.protocol:
        raise UsageError(f"--lead-agent takes another coding agent, and {lead.name} has no `acp:`. See --lead-model.")
    if reviewer and reviewer.command and not reviewer.protocol:
        raise UsageError(f"--review-agent: {reviewer.name} is a bare `command:`, which cannot give a verdict.")
    if reviewer and chosen.get("review") == "off":
        raise UsageError("--review-agent has no use with --review off. Leave one out.")
    for seat, role in (("lead", lead), ("review", reviewer)):
        if role and role.protocol and chosen.get(f"{seat}_model"):
            raise UsageError(f"{role.name} chooses its own model. Leave out --{seat}-model or --{seat}-agent.")
    return list(filter(None, (team, lead, reviewer)))


async def fill_seats(
    options: Options,
    policy: Policy,
    definitions: Mapping[str, Definition],
    environment: Mapping[str, str],
    *,
    has_goal: bool,
) -> Options:
    """With no key, the teammates' agent leads and reviews too. The run stores that, so a later key changes nothing."""
    if not (options.agent and find_definition(definitions, options.agent).protocol):
        return options
    catalogue = catalogue_for(orchestrate_home(environment), options, environment)
    variables = service_environment(environment, options.base_url)

    async def lacks_key(model: str | None) -> bool:
        async with Switchboard(catalogue, variables, options.base_url, options.idle_timeout) as switchboard:
            try:
                await switchboard.open(catalogue.provider_of(model or options.model))
            except NoServiceError:
                return True
        return False

    if has_goal and not options.lead_agent and await lacks_key(options.lead_model):
        options = replace(options, lead_agent=options.agent)
    usable = (each for each in definitions.values() if each.protocol and not why_unusable(each, policy))
    has_own = any(each.name.lower() == "reviewer" for each in usable)
    if options.review != "off" and not (options.review_agent or has_own) and await lacks_key(options.review_model):
        options = replace(options, review_agent=options.agent)
    return options
