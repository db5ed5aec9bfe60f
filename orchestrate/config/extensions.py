"""From the skills, plugins and styles on disk to what of them counts in an execution."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from orchestrate.config.settings_file import SettingsFile
from orchestrate.errors import BadSettingError, UsageError
from orchestrate.extensions.origins import Origin
from orchestrate.extensions.plugins import MANIFEST, Plugin, read_object
from orchestrate.extensions.skills.reading import Namespace, load_skills
from orchestrate.extensions.skills.skill import Skill
from orchestrate.extensions.skills.template import commands_in
from orchestrate.extensions.styles import load_styles
from orchestrate.policy.hooks import read_hooks
from orchestrate.policy.hooks.hook import with_variables
from orchestrate.policy.path_patterns import Anchors
from orchestrate.text import did_you_mean, listing, well_formed

_MOST_WARNINGS = 10
_NOT_TRUSTED = "the repository is not trusted. The user can change that with `orchestrate trust`."


class Extensions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    skills: dict[str, Skill] = {}
    """By name in lower case. What needs trust and lacks it has been taken out."""
    folders: tuple[str, ...] = ()
    """Of skills and plugins. Every agent may read them."""
    protected: tuple[str, ...] = ()
    """What settings, skills and plugins are read from."""
    programs: tuple[str, ...] = ()
    """Folders to put on PATH."""
    style: str = ""


@dataclass(frozen=True)
class Found:
    """All that there is, before trust is settled."""

    origins: Sequence[Origin] = ()
    namespace: Namespace = field(default_factory=Namespace)
    repository: list[SettingsFile] = field(default_factory=list)
    user: list[SettingsFile] = field(default_factory=list)
    """These two hold their hooks and wishes, to be trusted or turned off like a settings file beside them."""
    warnings: list[str] = field(default_factory=list)

    @property
    def first_warnings(self) -> list[str]:
        more = len(self.warnings) - _MOST_WARNINGS
        rest = [f"There are {more:,} more warnings about skills. To see them: orchestrate skills"] if more > 0 else []
        return [*self.warnings[:_MOST_WARNINGS], *rest]

    def settle(self, anchors: Anchors, *, is_trusted: bool, may_allow: bool, may_insert: bool) -> Extensions:
        """It makes the plugins' data folders, so it blocks."""
        plugins = [origin.plugin for origin in self.origins if origin.plugin]
        for plugin in plugins:
            with suppress(OSError):  # Whatever writes there will say why it cannot.
                plugin.data.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
                plugin.data.mkdir(parents=True, exist_ok=True)
                plugin.data.chmod(0o700)
        of_plugins = (folder for plugin in plugins for folder in (*_parts(plugin, anchors.project), plugin.data))
        folders = {*self._skill_folders(anchors.project, is_trusted), *of_plugins}
        # A skill that lies at the top of a project, or of the home folder, does not open all of that.
        folders -= {*anchors.project.parents, anchors.project, *anchors.home.parents, anchors.home}
        skills = self.namespace.skills.items()
        return Extensions(
            skills={name: _narrowed(skill, is_trusted, may_allow, may_insert) for name, skill in skills},
            folders=_texts(each for each in sorted(folders) if folders.isdisjoint(each.parents) and each.is_dir()),
            programs=_texts(each.root / "bin" for each in plugins if (each.root / "bin").is_dir()),
        )

    def style(self, name: str | None, *, is_required: bool) -> tuple[str | None, list[str]]:
        """Its text, or None if there is no such style; and warnings. It blocks."""
        if name is None:
            return None, []
        styles, problems = load_styles(self.origins)
        if style := styles.get(name.strip().lower()):
            return style.text, [*problems, *style.warnings]
        names = list(dict.fromkeys(style.name for style in styles.values()))
        missing = f"There is no output style {name!r}.{did_you_mean(name, names)} There are: {listing(names, 30)}."
        if is_required:
            raise UsageError("\n".join([f"--output-style: {missing}", *problems]))
        return None, [*problems, missing]

    def _skill_folders(self, project: Path, is_trusted: bool) -> Iterator[Path]:
        """A whole `skills` folder in place of each one in it keeps the list short."""
        places = {
            place.resolve()
            for origin in self.origins
            for place in origin.places("skills")
            if not origin.is_repository or place.resolve().is_relative_to(project)
        }
        for skill in self.namespace.skills.values():
            folder = Path(skill.variables["CLAUDE_SKILL_DIR"])
            if is_trusted or not skill.is_repository or folder.is_relative_to(project):
                yield folder.parent if folder.parent in places else folder


def find_extensions(origins: Sequence[Origin], anchors: Anchors, tool_names: Collection[str]) -> Found:
    """It blocks."""
    found = Found(origins, namespace := load_skills(origins, anchors, tool_names))
    for plugin in (origin.plugin for origin in origins if origin.plugin):
        found.warnings.extend(plugin.warnings)
        found.user.extend(_hook_files(plugin, found.warnings))
    for name, skill in namespace.skills.items():
        wishes = list(_wishes(skill, anchors.project)) if skill.is_repository else []
        if wishes or namespace.hooks[name]:
            file = SettingsFile(Path(skill.source), hooks=namespace.hooks[name], wishes=wishes)
            (found.repository if skill.is_repository else found.user).append(file)
    found.warnings.extend(namespace.warnings)
    return found


def _wishes(skill: Skill, project: Path) -> Iterator[str]:
    if not (folder := Path(skill.variables["CLAUDE_SKILL_DIR"])).is_relative_to(project):
        yield f"let agents read {folder}"
    yield from (f"allow {' '.join(rule.text.split())} while in use" for rule in skill.rules if not rule.restricts)
    yield from (f"run when used: {command}".replace("\n", "\\n") for command in commands_in(skill.body))


def _narrowed(skill: Skill, is_trusted: bool, may_allow: bool, may_insert: bool) -> Skill:
    if is_doubted := skill.is_repository and not is_trusted:
        skill = replace(skill, no_commands_because=_NOT_TRUSTED)
    if not may_insert:
        skill = replace(skill, no_commands_because="the setting disableSkillShellExecution forbids it.")
    if is_doubted or not may_allow:
        skill = replace(skill, rules=tuple(rule for rule in skill.rules if rule.restricts))
    return skill


def _hook_files(plugin: Plugin, warnings: list[str]) -> Iterator[SettingsFile]:
    inline = {plugin.root / MANIFEST: plugin.inline["hooks"]} if "hooks" in plugin.inline else {}
    for path in (*filter(Path.exists, plugin.places["hooks"]), *inline):
        data = inline[path] if path in inline else read_object(path)
        events = {key: value for key, value in data.items() if key not in ("description", "$schema")}
        try:
            hooks, doubts = read_hooks(events.get("hooks", events), well_formed(str(path)))
        except BadSettingError as error:
            raise UsageError(f"{path}: {'.'.join(map(str, ('hooks', *error.where)))}: {error}") from error
        warnings += doubts
        yield SettingsFile(path, hooks=with_variables(hooks, plugin.variables))


def _parts(plugin: Plugin, project: Path) -> list[Path]:
    """The whole plugin, unless it is the project that agents work on."""
    if not project.is_relative_to(plugin.root):
        return [plugin.root]
    places = {place for places in plugin.places.values() for place in places} - {plugin.root}
    return sorted({*places, (plugin.root / MANIFEST).parent, plugin.root / "hooks"})


def _texts(paths: Iterator[Path]) -> tuple[str, ...]:
    return tuple(well_formed(str(path)) for path in paths)
