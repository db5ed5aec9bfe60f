"""`allowedHttpHookUrls` and `httpHookAllowedEnvVars`."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from orchestrate.errors import UsageError
from orchestrate.policy.hooks.hook import Hook, Http
from orchestrate.policy.urls import url_fits


@dataclass(frozen=True)
class HttpLimits:
    """None is no limit."""

    urls: Collection[str] | None
    variables: Collection[str] | None
    source: str

    def applied_to(self, hooks: Iterable[Hook], warnings: list[str]) -> Iterator[Hook]:
        """Raises `UsageError` if that would leave out a hook that has to pass."""
        for hook in hooks:
            if not isinstance(http := hook.handler, Http):
                yield hook
            elif self.urls is not None and not any(url_fits(http.url, pattern) for pattern in self.urls):
                problem = f"allowedHttpHookUrls in {self.source} does not allow the {hook.event} hook in {hook.source}"
                if hook.fails_closed:
                    raise UsageError(f"{problem}, which has to pass. List its address, or remove the hook.")
                warnings.append(f"{problem}, so it does not run.")
            else:
                names = tuple(name for name in http.variables if self.variables is None or name in self.variables)
                yield replace(hook, handler=replace(http, variables=names))
