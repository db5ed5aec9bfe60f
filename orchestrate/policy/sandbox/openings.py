"""Which paths, hosts and ports the user may be asked to open. A model can forge the output that suggests them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from orchestrate.mailbox.blocks import Block
from orchestrate.policy.agent_paths import has_protected_name
from orchestrate.policy.domains import AllowList, Endpoint, as_address
from orchestrate.policy.sandbox import places, toolchains
from orchestrate.policy.sandbox.settings import SandboxSettings
from orchestrate.policy.sandbox.view import Layout, matches, secret_by_default
from orchestrate.store.files import real_path
from orchestrate.store.location import store_url

_OF_KERNEL = ("/proc", "/sys", "/dev")
_OF_SYSTEM = ("/etc", "/usr", "/boot")


@dataclass(frozen=True)
class Openings:
    layout: Layout
    settings: SandboxSettings
    environment: Mapping[str, str]
    """The user's own."""

    def admits(self, block: Block) -> bool:
        """It looks at the disk, so it blocks."""
        match block.kind:
            case "host":
                return self._admits_host(Endpoint.parse(block.target))
            case "port":
                return self._admits_host(Endpoint("127.0.0.1", int(block.target)))
            case "read" | "write":
                return self._admits_path(Path(block.target), writes=block.kind == "write")
        return True

    def is_too_wide(self, path: Path) -> bool:
        """Whether it holds a home, or all of the user's projects."""
        personal = places.personal_folders(self.environment, self.layout.project or self.layout.root)
        shared: tuple[str | Path, ...] = (
            *places.TEMPORARY_FOLDERS,
            *places.caches(self.environment),
            *places.config_folders(self.environment),
        )
        return any(each.is_relative_to(path) for each in (*personal, *map(real_path, shared)))

    def _admits_host(self, host: Endpoint) -> bool:
        address = as_address(host.host)
        if self.settings.only_managed_domains or AllowList((), self.settings.denied_domains).denies(host):
            return False
        # A cloud's machines get their credentials from a link-local address.
        return not (address and (address.is_link_local or address.is_unspecified)) and not self._is_store(host)

    def _is_store(self, host: Endpoint) -> bool:
        if not (url := store_url(self.environment)):
            return False
        with suppress(ValueError):
            store = Endpoint.parse((parts := urlsplit(url)).hostname or "localhost")
            is_same_host = store.host == host.host or (store.is_loopback and host.is_loopback)
            return is_same_host and host.port == (parts.port or 5432)
        return host.is_loopback

    def _admits_path(self, path: Path, *, writes: bool) -> bool:
        # A settings file would read the last two as something else.
        if real_path(path) != path or not str(path).isprintable() or "*" in str(path) or str(path).endswith(" "):
            return False
        if self.settings.only_managed_reads or self.is_too_wide(path) or (writes and has_protected_name(path)):
            return False
        closed = self._never_read | (self._never_written if writes else set())
        return not any(
            path.is_relative_to(each) or (each.is_relative_to(path) and places.exists(each)) for each in closed
        )

    @cached_property
    def _never_read(self) -> set[Path]:
        layout, environment = self.layout, self.environment
        paths = [*layout.hidden, *matches(self.settings.deny_read, layout), *layout.with_logins]
        paths += [*places.credentials(environment, []), *secret_by_default(self.settings, environment)]
        paths += [*toolchains.settings_files(environment), *places.runtime_folders(environment), *map(Path, _OF_KERNEL)]
        return set(map(real_path, paths))

    @cached_property
    def _never_written(self) -> set[Path]:
        layout, environment = self.layout, self.environment
        paths = [layout.root, *filter(None, (layout.project, layout.original)), *layout.needed, *layout.read_only]
        paths += [*matches(self.settings.deny_write, layout), *places.named_by(environment, "ORCHESTRATE_MANAGED_DIR")]
        paths += [*places.programs_we_run(environment), *places.start_up_files(environment), *map(Path, _OF_SYSTEM)]
        return set(map(real_path, paths))
