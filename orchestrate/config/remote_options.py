"""The options that spread a run over machines, and what each of them needs."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from orchestrate.config.options import Options
from orchestrate.errors import UsageError
from orchestrate.store.location import STORE_VARIABLE, store_url
from orchestrate.worktrees.remote.remote import resolve_remote

_ADD_STORE = f"Add --store postgresql://USER@HOST/DATABASE, or set {STORE_VARIABLE}."
_ADD_REMOTE = "Add --remote with a git URL that every machine can push to, or a name such as origin."


async def settle_spreading(
    options: Options, directory: Path, environment: Mapping[str, str], stored_remote: str | None = None
) -> Options:
    """Return the options with the remote as every machine will know it, or refuse them."""
    usual, has_store = Options(), store_url(environment) is not None
    if options.backend == "remote":
        fixes = [fix for fix, is_there in ((_ADD_STORE, has_store), (_ADD_REMOTE, options.remote)) if not is_there]
        if fixes:
            raise UsageError(f"--backend remote needs a database and a git remote to share. {' '.join(fixes)}")
    if not has_store and (options.remote is not None or options.lease != usual.lease):
        raise UsageError(f"{'--lease' if options.remote is None else '--remote'} needs a database. {_ADD_STORE}")
    if options.remote is None and options.worker_wait != usual.worker_wait:
        raise UsageError(f"--worker-wait is for a run that workers can join. {_ADD_REMOTE}")
    if options.remote in (None, stored_remote):
        return options
    return replace(options, remote=await resolve_remote(options.remote or "", directory))
