"""One agent's skills: those that it may use, and the rules, hooks and model of those that it has used."""

import hashlib
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

from orchestrate.agents.agent import Agent
from orchestrate.agents.asides import Aside, matches
from orchestrate.agents.framing import reminder
from orchestrate.agents.interfaces import Feature
from orchestrate.agents.transcript import Told, UsedSkill
from orchestrate.config.model_choice import check_user_brought_in
from orchestrate.config.validation import price_is_missing
from orchestrate.errors import UsageError
from orchestrate.extensions.definitions import Definition
from orchestrate.extensions.skills.skill import Skill, find_skill, listing_of
from orchestrate.models.catalogue import Effort
from orchestrate.runs.run import Run
from orchestrate.runtime.actor.membership import Membership
from orchestrate.runtime.actor.permissions import AgentPermissions
from orchestrate.runtime.actor.skill_expansion import Expanded, Expansion
from orchestrate.runtime.hooks.agent import AgentHooks

_MOST_RESTORED = 5
_RESTORED_CHARACTERS = 15_000
_LISTING = "You can load these skills with Skill."
_BY_PATH = "These skills are about files that you have used. You can load them with Skill."


class SkillSet(Feature):
    def __init__(
        self, run: Run, me: Membership, permissions: AgentPermissions, agent: Agent, hooks: AgentHooks
    ) -> None:
        self._run = run
        self._me = me
        self._permissions = permissions
        self._agent = agent
        self._hooks = hooks
        self.all = run.policy.extensions.skills
        self.in_force: list[Skill] = []
        """Those whose rules hold: its parent's at the time of spawning, and its own of this turn."""
        self._usual_effort: Effort | None = None
        self._hooked: list[Skill] = []
        self._by_path: dict[str, list[Skill]] = {}
        self._listing: Aside | None = None
        self._switch: tuple[str, str] | None = None
        """From which model a skill has switched, and to which."""

    def take_role(self, role: Definition | None) -> None:
        self._usual_effort = self._agent.effort
        self._choose_effort()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Its callbacks are added only now, so that they run after the one that expands a typed `/name`."""
        if self.all:
            self._agent.before_step.append(self._prepare)
            self._agent.asides.sources += [self._listings, self._restored]
            self._enforce()
        yield

    def usable(self) -> list[Skill]:
        """By the model. One with `paths` is among them once it has been announced."""
        in_view = self._agent.conversation.asides
        return [each for each in self.all.values() if self._is_open(each) and (not each.paths or _key(each) in in_view)]

    async def expand(self, skill: Skill, arguments: str, use_id: str) -> Expanded:
        """The skill's own rules hold meanwhile."""
        delegates = self._me.member.kind in ("lead", "coordinator")
        may_borrow_bash = delegates and "Bash" in (self._run.options.tools or ["Bash"])
        self._review_rules(skill)
        try:
            return await Expansion(self._agent, self._run.store, may_borrow_bash, skill, arguments, use_id).expand()
        finally:
            self._review_rules()

    async def model_of(self, skill: Skill) -> str | None:
        """A model chooses its skills, so one cannot take a conversation to a provider that the user has not named."""
        run = self._run
        if skill.model is None:
            return None
        try:
            model = run.catalogue.resolve(skill.model)
            check_user_brought_in(model, run.options, run.catalogue, [self._agent.conversation.opening.model])
            if run.options.hard_budget and run.catalogue.facts(model) is None:
                raise UsageError(price_is_missing(model))
        except UsageError as error:
            await run.store.warn_once(f"The skill {skill.name} goes on without its model, {skill.model}. {error}")
            return None
        return model

    async def note_use(self, use: UsedSkill) -> None:
        await self._agent.record(use)
        self._review_rules()

    async def show(self, use: UsedSkill, files: Told | None, heard: Sequence[str] = ()) -> None:
        """For a use that no call has asked for."""
        agent = self._agent
        await self.note_use(use)
        text = await agent.toolbox.workspace.shorten(use.text, agent.compactor.window.message_characters // 2)
        await agent.record(Told(reminder(text), tuple(heard), key=_key_of_text(use.text)))
        if files:
            await agent.record(files)

    async def _prepare(self) -> None:
        if not self._agent.conversation.is_paused:
            await self._preload()
            await self._choose_model()
        self._enforce()

    def _enforce(self) -> None:
        """Only between calls, since it replaces their hooks."""
        used = [each.name for each in self._agent.conversation.skills.used if not each.is_preloaded]
        hooked = [*self._given(), *self._named(used)]
        if hooked != self._hooked:
            self._hooked = hooked
            # A parent's hooks guard this agent too, but have no say in when it stops.
            every, own = ({skill.hook_scope for skill in each} for each in (hooked, self._own(hooked)))
            hooks = self._run.policy.hooks
            self._hooks.take_skills([each for each in hooks if each.agent in (own if each.event == "Stop" else every)])
        self._review_rules()
        self._choose_effort()

    def _choose_effort(self) -> None:
        of_skill = next((skill.effort for skill in reversed(self._own(self.in_force)) if skill.effort), None)
        self._agent.effort = of_skill or self._usual_effort

    def _review_rules(self, *more: Skill) -> None:
        in_force = [*self._given(), *self._named(self._agent.conversation.skills.in_turn), *more]
        if in_force != self.in_force:
            self.in_force = in_force
            self._permissions.take_skills([rule for skill in in_force for rule in skill.rules])

    def _given(self) -> list[Skill]:
        assignment = self._me.assignment
        return self._named(filter(None, (*assignment.skills, assignment.own_skill)))

    def _own(self, skills: Sequence[Skill]) -> list[Skill]:
        return [skill for skill in skills if skill.name not in self._me.assignment.skills]

    def _named(self, names: Iterable[str]) -> list[Skill]:
        return [self.all[name.lower()] for name in dict.fromkeys(names) if name.lower() in self.all]

    async def _choose_model(self) -> None:
        agent = self._agent
        opening, in_turn = agent.conversation.opening, self._named(agent.conversation.skills.in_turn)
        usual = self._switch[0] if self._switch and self._switch[1] == opening.model else opening.model
        asking = next((skill for skill in reversed(in_turn) if skill.model), None)
        wanted = (asking and await self.model_of(asking)) or usual
        self._switch = (usual, wanted)
        if wanted != opening.model:
            await agent.reconfigure(wanted, opening.system)

    async def _preload(self) -> None:
        role, conversation = self._permissions.role, self._agent.conversation
        for name in role.skills if role else ():
            skill = find_skill(self.all, name)
            if skill and self._is_open(skill) and all(use.name != skill.name for use in conversation.skills.used):
                made = await self.expand(skill, "", f"{self._me.name}/{conversation.replies}/{skill.name}")
                await self.show(UsedSkill(skill.name, made.text, is_preloaded=True), made.files)

    def _is_open(self, skill: Skill) -> bool:
        permissions = self._permissions.gate.permissions
        return skill.is_for_model and not permissions.first("deny", lambda rule: rule.matches_skill(skill.names))

    async def _listings(self, used: Sequence[str]) -> list[Aside]:
        agent = self._agent
        if not agent.toolbox.offers("Skill"):
            return []
        window = agent.compactor.window.tokens
        if self._listing is None:
            always = [skill for skill in self.usable() if not skill.paths]
            text = listing_of(_LISTING, always, window) if always else ""
            self._listing = Aside(_key_of_text(text), text)
        for path in set(used) - self._by_path.keys():
            self._by_path[path] = [each for each in self.all.values() if each.paths and matches(each.paths, [path])]
        due = {_key(skill): skill for path in used for skill in self._by_path[path] if self._is_open(skill)}
        new = {key: skill for key, skill in due.items() if key not in agent.conversation.asides}
        text = listing_of(_BY_PATH, list(new.values()), window)
        return [self._listing, *(Aside(key, "" if number else text) for number, key in enumerate(new))]

    async def _restored(self, _used: Sequence[str]) -> list[Aside]:
        """The text of the skills that making room has taken away."""
        agent = self._agent
        conversation, trail = agent.conversation, agent.conversation.skills
        most, asides = agent.compactor.window.scaled(_RESTORED_CHARACTERS), []
        for use in trail.used:
            is_wanted = use not in trail.fresh and (use.is_preloaded or use in trail.used[-_MOST_RESTORED:])
            key = _key_of_text(use.text)
            if is_wanted and key not in conversation.asides and not conversation.has_result_of(use.call_id):
                text = await agent.toolbox.workspace.shorten(use.text, most)
                asides.append(Aside(key, f"You loaded this earlier. Do not redo what you have done of it.\n{text}"))
        return asides


def _key(skill: Skill) -> str:
    return f"skill/{skill.name}"


def _key_of_text(text: str) -> str:
    return f"skills/{hashlib.sha256(text.encode()).hexdigest()[:16]}"
